"""Defaults that have changed rename no stored run, and change no config that a release tuned.

The digests and folder names here are those that release 0.1.0 gave.
"""

import json

import pytest
import torch
from torch import nn

from cuplot_plugin import Method, adapt, blocks
from cuplot_plugin.config.build import changed, is_as_tuned, read_settings
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment.record import run_folder
from tests.support import FIXTURES, assert_same, tiny_net

(RUN,) = (FIXTURES / "study-1").glob("cuplot-*")


@pytest.mark.parametrize(
    ("override", "name"),
    [
        ("LAYERS.EARLY_PATCHES true", "cuplot-cifar10_c-continual-seed1-5a5d3b8da0"),
        ("", "cuplot-cifar10_c-continual-seed1-90cb21a05c"),
    ],
)
def test_a_run_with_early_layers_has_the_name_that_its_settings_had(override, name):
    cfg = load_config(RUN / "config.yaml", f"LAYERS.EARLY_LR 0.001 {override}".split())
    assert run_folder(cfg, json.loads((RUN / "results.json").read_text())).name == name


@pytest.mark.parametrize(
    ("method", "option", "digest", "key", "value"),
    [
        ("tent", "LAYERS: {EARLY_LR: 0.001}", "efb8d70cd774", "LAYERS.EARLY_PATCHES", True),
        ("shot_im", "OPTIM: {BETA: 0.5}", "56e3ecde4e31", "OPTIM.LR", 1e-3),
        ("shot_im", "OPTIM: {LR: 0.0001}", "2c5407f2cbe9", "OPTIM.LR", 1e-4),
    ],
)
def test_a_tuned_config_keeps_its_defaults(method, option, digest, key, value, tmp_path):
    tuning = f"TUNING: {{SELECTION: held_out, DIGEST: '{digest}'}}"
    (tmp_path / "tuned.yaml").write_text(f"MODEL: {{ADAPTATION: {method}}}\n{option}\n{tuning}")
    cfg = load_config(tmp_path / "tuned.yaml")
    assert read_settings(cfg)[key] == value
    assert is_as_tuned(cfg)


def test_any_other_config_has_the_methods_own_defaults_and_is_written_out_with_them(tmp_path):
    (tmp_path / "plain.yaml").write_text("MODEL: {ADAPTATION: shot_im}\nLAYERS: {EARLY_LR: 0.001}")
    cfg = load_config(tmp_path / "plain.yaml")
    assert (cfg.OPTIM.LR, cfg.LAYERS.EARLY_PATCHES) == (1e-4, False)
    common = load_config(tmp_path / "plain.yaml", ["OPTIM.LR", "1e-3"])
    assert changed(read_settings(common))["OPTIM.LR"] == 1e-3


def test_a_users_key_is_not_renamed_for_having_the_name_that_one_of_ours_had():
    class Mine(Method):
        def make_parts(self):
            self._doubts = blocks.LazyBuffer(torch.device("cpu"))
            self._predictor = nn.Module()
            self._predictor.register_buffer("slopes", torch.zeros(2))

    own = {"_doubts.value": torch.ones(3), "_predictor.slopes": torch.ones(2)}
    tta = adapt(tiny_net(), Mine)
    tta.load_state_dict(tta.state_dict() | own | {"format_version": torch.tensor(1)})
    assert_same({key: tta.state_dict()[key] for key in own}, own)


@pytest.mark.parametrize(
    ("options", "is_as_printed"),
    [
        ("{BOTH_WAYS: true, FRESH_NORMS: true, VIEW: false, WEIGH: true, ENTROPY: 2}", False),
        ("{SIMILARITY: l1, SCORE_LABEL: soft, REDUCTION: sum, SHARPEN: 1, ENTROPY: 2}", True),
    ],
)
def test_a_stored_config_with_removed_keys_opens_and_says_so(options, is_as_printed, tmp_path):
    (tmp_path / "old.yaml").write_text(f"CUPLOT: {options}")
    with pytest.warns(UserWarning, match="results may differ from those of 0.1.0"):
        cfg = load_config(tmp_path / "old.yaml", ["MODEL.ADAPTATION", "cuplot"])
    assert (2, is_as_printed) == (cfg.CUPLOT.ENTROPY, cfg.CUPLOT.AS_PRINTED)


def test_a_removed_key_on_the_command_line_says_what_to_do():
    with pytest.raises(ValueError, match=r"removed in 0\.2\.0.* set CUPLOT\.AS_PRINTED"):
        load_config("cifar100_c/cuplot.yaml", ["CUPLOT.SIMILARITY", "l1"])
