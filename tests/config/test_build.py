import pytest

from cuplot_plugin.config.build import ignored_keys
from cuplot_plugin.config.load import load_config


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
