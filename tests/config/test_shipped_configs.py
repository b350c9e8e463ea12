import pytest
from yacs.config import CfgNode

from cuplot_plugin.base.registry import DATA_SETS, METHODS
from cuplot_plugin.config.build import build_method, ignored_keys, method_values, reference_size
from cuplot_plugin.config.load import SHIPPED, load_config
from tests.support import batches, tiny_model_for


def test_the_main_config_is_the_protocol_of_table_6():
    cfg = load_config("cfgs/cifar100_c/cuplot.yaml")
    assert isinstance(cfg, CfgNode)
    assert cfg.is_frozen()
    assert " ".join(cfg.CORRUPTION.TYPE) == (
        "gaussian_noise shot_noise impulse_noise defocus_blur glass_blur motion_blur zoom_blur "
        "snow frost fog brightness contrast elastic_transform pixelate jpeg_compression"
    )
    assert (cfg.SETTING, cfg.CORRUPTION.SEVERITY, cfg.CORRUPTION.NUM_EX) == ("continual", [5], -1)
    assert (cfg.CORRUPTION.DATASET, cfg.TEST.BATCH_SIZE) == ("cifar100_c", 200)
    assert (cfg.MODEL.ARCH, cfg.MIXED_PRECISION) == ("Hendrycks2020AugMix_ResNeXt", False)
    assert (cfg.MODEL.ADAPTATION, cfg.CUPLOT.TEACHER) == ("cuplot", True)
    assert cfg.M_TEACHER.MOMENTUM == 0.999


@pytest.mark.parametrize("dataset", ["cifar10_c", "imagenet_c", "folder_c"])
def test_every_corruption_benchmark_has_the_main_configs_recipe_and_no_source_data(dataset):
    cfg, main = load_config(f"{dataset}/cuplot.yaml"), load_config("cifar100_c/cuplot.yaml")
    assert method_values(cfg, "cuplot") == method_values(main, "cuplot")
    assert reference_size(cfg, "cuplot") == 0


def test_the_config_with_a_reference_takes_source_images():
    assert reference_size(load_config("cifar100_c/cuplot_reference.yaml"), "cuplot") == 256


@pytest.mark.parametrize(
    "path", sorted(SHIPPED.glob("*/[!_]*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_every_shipped_config_builds_the_method_that_it_is_named_for(path):
    cfg = load_config(path)
    named = "source" if path.stem.startswith("small_") else path.stem.replace("eta", "eata")
    assert named.startswith(cfg.MODEL.ADAPTATION)
    assert path.parent.name == cfg.CORRUPTION.DATASET
    assert ignored_keys(cfg) == []
    if path.stem in ("memo", "tpt"):
        cfg = load_config(path, ["TEST.N_AUGMENTATIONS", "2"])
    method = build_method(cfg, tiny_model_for(path.stem), cfg.MODEL.ADAPTATION)
    assert method(batches(1)[0]).isfinite().all()


@pytest.mark.parametrize("dataset", sorted(set(DATA_SETS.shipped) - {"digits_c"}))
def test_every_data_set_has_a_config_for_every_method(dataset):
    assert set(METHODS.shipped) <= {path.stem for path in (SHIPPED / dataset).iterdir()}
