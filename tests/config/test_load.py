import pytest
from hypothesis import given
from hypothesis import strategies as st
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.registry import DATA_SETS, METHODS
from cuplot_plugin.config.build import build_method, ignored_keys
from cuplot_plugin.config.load import SHIPPED, load_config, value_of
from cuplot_plugin.config.routine import GENERATED, routine_configs
from cuplot_plugin.config.schema import KEYS
from tests.support import batches, seeded, tiny_net, tiny_vit

TENT = "cfgs/cifar100_c/tent.yaml"
CLEAN = "MODEL:\n  ADAPTATION: tent\n  EPISODIC: true\nOPTIM:\n  LR: 0.0001\nDESC: café\n"


def load(tmp_path, text, *overrides):
    path = tmp_path / "mine.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(path, overrides)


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


@pytest.mark.parametrize(
    "path", sorted(SHIPPED.glob("*/[!_]*.yaml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_every_shipped_config_builds_the_method_that_it_is_named_for(path):
    cfg = load_config(path)
    named = "source" if path.stem.startswith("small_") else path.stem.replace("eta", "eata")
    assert named.startswith(cfg.MODEL.ADAPTATION)
    assert path.parent.name == cfg.CORRUPTION.DATASET
    assert ignored_keys(cfg) == []
    model = tiny_vit("timm").float() if path.stem == "rem" else tiny_net()
    method = build_method(cfg, model, cfg.MODEL.ADAPTATION)
    assert method(batches(1)[0]).isfinite().all()


@pytest.mark.parametrize("dataset", sorted(set(DATA_SETS.shipped) - {"digits_c"}))
def test_every_data_set_has_a_config_for_every_method(dataset):
    assert set(METHODS.shipped) <= {path.stem for path in (SHIPPED / dataset).iterdir()}


def test_the_routine_configs_are_those_of_their_table():
    texts = {path: path.read_text("utf-8") for path in SHIPPED.rglob("*.yaml")}
    generated = {path: text for path, text in texts.items() if GENERATED in text}
    assert generated == routine_configs(), "run `make configs`"


def test_a_base_may_be_a_shipped_config_unless_one_is_beside_the_file(tmp_path):
    assert load(tmp_path, "_BASE_: cifar100_c/tent.yaml") == load_config(TENT)
    assert load(tmp_path, "_base_: cifar100_c/tent.yaml") == load_config(TENT)
    assert load(tmp_path, "_BASE_: cfgs/cifar100_c/tent.yaml") == load_config(TENT)
    (tmp_path / "cifar100_c").mkdir()
    (tmp_path / "cifar100_c" / "tent.yaml").write_text("DESC: mine")
    assert load(tmp_path, "_BASE_: cifar100_c/tent.yaml").DESC == "mine"
    with pytest.raises(InputError, match=r"Did you mean 'cfgs/pacs/tent\.yaml'"):
        load(tmp_path, "_BASE_: pacs/tnet.yaml")


@pytest.mark.parametrize(
    ("config", "words", "ignored"),
    [
        ("sar", "OPTIM.METHOD AdamW", ["OPTIM.METHOD"]),
        ("sar", "OPTIM.METHOD SGD OPTIM.MOMENTUM 0.5 OPTIM.BETA 0", ["OPTIM.BETA"]),
        ("tent", "OPTIM.MOMENTUM 0.5 LAYERS.EARLY 1", ["OPTIM.MOMENTUM", "LAYERS.EARLY"]),
        ("tent", "ROBUST.GATHER 8 DEYO.PLPD 0", ["DEYO.PLPD", "ROBUST.GATHER"]),
        ("deyo", "DEYO.AUG_TYPE occ DEYO.ROW_START 1 DEYO.PATCH_LEN 2", ["DEYO.PATCH_LEN"]),
        ("cuplot_online", "M_TEACHER.MOMENTUM 0.9", ["M_TEACHER.MOMENTUM"]),
        ("cuplot_nm", "CURRICULUM.REVERSE true", ["CURRICULUM.REVERSE"]),
    ],
)
def test_a_key_without_effect_is_named(config, words, ignored):
    assert ignored_keys(load_config(f"cifar100_c/{config}.yaml", words.split())) == ignored


def test_a_shipped_config_is_found_from_anywhere(tmp_path, monkeypatch):
    expected = load_config(SHIPPED / "cifar100_c" / "tent.yaml")
    monkeypatch.chdir(tmp_path)
    assert load_config("cifar100_c/tent.yaml") == load_config(TENT) == expected


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        ("OPTIM.WD 0", "OPTIM.WD", 0.0),
        ("OPTIM.LR 1", "OPTIM.LR", 1.0),
        ("optim.lr=1e-5", "OPTIM.LR", 1e-5),
        ("CORRUPTION.NUM_EX 1e3", "CORRUPTION.NUM_EX", 1000),
        ("MODEL.EPISODIC true", "MODEL.EPISODIC", True),
        ("MODEL.ADAPTATION CUPLOT", "MODEL.ADAPTATION", "cuplot"),
        ("MODEL.ADAPTATION bntest", "MODEL.ADAPTATION", "norm_test"),
        ("OPTIM.METHOD sgd", "OPTIM.METHOD", "SGD"),
        ("CORRUPTION.SEVERITY 5", "CORRUPTION.SEVERITY", [5]),
        ("CORRUPTION.SEVERITY [3,5]", "CORRUPTION.SEVERITY", [3, 5]),
        ("CORRUPTION.TYPE fog", "CORRUPTION.TYPE", ["fog"]),
        ("CORRUPTION.TYPE ['fog','snow']", "CORRUPTION.TYPE", ["fog", "snow"]),
        ("CORRUPTION.TYPE ('fog',)", "CORRUPTION.TYPE", ["fog"]),
        ("SAVE_DIR 2024", "SAVE_DIR", "2024"),
        ("SAVE_DIR lr=1,[a]", "SAVE_DIR", "lr=1,[a]"),
    ],
)
def test_an_override_means_what_it_looks_like(words, key, expected):
    value = value_of(load_config(TENT, words.split()), key)
    assert value == expected
    assert type(value) is type(expected)


@seeded
@given(st.sampled_from(sorted(KEYS)), st.text(max_size=8) | st.floats().map(str))
def test_any_override_is_read_or_refused_clearly(key, text):
    try:
        value = value_of(load_config(TENT, [key, text]), key)
    except InputError as error:
        is_clear = key in str(error) or "method" in str(error)
    else:
        is_clear = isinstance(value, list if KEYS[key].item else type(KEYS[key].default))
    assert is_clear


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0001", "1e-4").replace("true", "yes"),
        CLEAN.replace("0.0001", "'0.0001'").replace("tent", "Tent "),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\t").encode("utf-16"),
        CLEAN.replace("\n", "\t# why\n"),
        CLEAN.replace("\n", "\t\r\n\t# why\r\n\t\r\n") + "\t",
        CLEAN + "CORRUPTION:\n  SEVERITY: [5,\t4,\n\t3, 2, 1]\n",
        CLEAN + "CORRUPTION:\n  SEVERITY:\n" + "".join(f"  -\t{n}\n" for n in (5, 4, 3, 2, 1)),
        CLEAN + "TEST:\nCURRICULUM: {}\n",
        CLEAN + "CORRUPTION:\n  SEVERITY: ['']\n",  # as the host writes a key that does not apply
        CLEAN.replace("OPTIM:\n  LR", "OPTIM.LR"),
        CLEAN.replace("  EPISODIC", "MODEL:\n  CKPT_PATH: null\n  EPISODIC"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", ["OPTIM.LRR", "1"], "Did you mean 'OPTIM.LR'"),
        ("", ["BATCH_SIZE", "1"], "Did you mean 'TEST.BATCH_SIZE'"),
        ("", ["MODEL.ADAPTATION", "tnet"], "Did you mean 'tent'"),
        ("", ["SETTING", "continuous"], "Did you mean 'continual'"),
        ("", ["CORRUPTION.TYPE", "fog", "snow"], "a list as one word"),
        ("", ["CORRUPTION.TYPE", "[]"], "is empty"),
        ("", ["CORRUPTION.SEVERITY", "6"], "at least 1 and at most 5"),
        ("", ["TEST.BATCH_SIZE", "1.5"], "whole number"),
        ("", ["OPTIM.LR", "nan"], "Give a number"),
        ("", ["MODEL.EPISODIC", "maybe"], "true or false"),
        ("OPTIM:\n  LR: [1, 2]", [], "line 2: OPTIM.LR .* single value"),
        ("OPTIM:\n  LR: 1\n  LR: 2", [], "line 3: OPTIM.LR is set twice"),
        ("OPTIN:\n  LR: 1", [], "Did you mean 'OPTIM.LR'"),
        ("# nothing", [], "sets nothing"),
        ("OPTIM: 3", [], "OPTIM must hold"),
        ("OPTIM:\n  LR: {a: 1}", [], "nested too deeply"),
        ("DESC: &a [*a]", [], "nested over 20 deep"),
        ("- a", [], "mine.yaml must hold"),
        ("OPTIM:\n\tLR: 1", [], "not valid YAML"),
        ("OPTIM:\n LR: 1\n\tWD: 1", [], "indent with spaces"),
        ("", ["SOURCE.PERCENTAGE", "0"], "above 0 .* SOURCE.ENABLED false"),
        ("OPTIM:\n  STEPS: 0", [], "line 2: .* MODEL.ADAPTATION source"),
        ("DESC: café".encode("cp1252"), [], "save as UTF-8"),
        ("_BASE_: mine.yaml", [], "its own _BASE_"),
        ("_BASE_: other.yaml", [], "does not exist"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, *overrides)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#" * 256_000, "over 256,000 bytes"),
        ("DESC: " + "[" * 500, "nested over 20 deep"),
        (BOMB, "over 100,000 values"),
    ],
    ids=["size", "depth", "aliases"],
)
def test_a_file_beyond_a_limit_is_refused_before_it_is_expanded(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_tab_inside_a_value_stays(tmp_path):
    assert load(tmp_path, "DESC:\t'a\tb'").DESC == load(tmp_path, "DESC: a\tb").DESC == "a\tb"


def test_a_python_tag_is_only_text(tmp_path):
    assert load(tmp_path, "DESC: !!python/name:os.getcwd x").DESC == "x"
