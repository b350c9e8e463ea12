"""The runner, through its command line."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from cuplot_plugin import adapt
from cuplot_plugin.cli import main
from cuplot_plugin.config.build import build_method
from cuplot_plugin.config.load import load_config
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.curriculum import loop
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.data.sets.cifar_releases import RELEASES
from cuplot_plugin.models import robustbench
from tests.data.sets.test_cifar_c import publish
from tests.support import ROOT, noise, tiny_net, write_arrays


def test_counts_are_those_of_the_model_itself(run, tmp_path):
    record, folder, log = run("source", "CORRUPTION.SEVERITY 5,2")
    expected = []
    for name in ("fog", "snow"):
        array = torch.tensor(np.load(tmp_path / "data" / "CIFAR-10-C" / f"{name}.npy"))
        for severity in (5, 2):
            logits = tiny_net(10)(array.view(5, 20, 32, 32, 3)[severity - 1].movedim(3, 1) / 255)
            wrong = logits.argmax(1) != torch.arange(20) % 10
            errors, by_class = int(wrong.sum()), wrong.view(2, 10).sum(0).tolist()
            expected.append({"name": name, "severity": severity, "samples": 20, "errors": errors})
            expected[-1] |= {"class_samples": [2] * 10, "class_errors": by_class}
            assert f"cifar10_c error % [{name}{severity}][#samples=20]: {5 * errors}.00%\n" in log
    assert record["domains"] == [
        domain | {"non_finite": 0, "collapsed": False} for domain in expected
    ]
    rates = [5 * domain["errors"] for domain in expected]
    assert record["mean_error"] == pytest.approx(np.mean(rates))
    summary = f"mean error: {np.mean(rates):.2f}%, mean error at 5: {np.mean(rates[::2]):.2f}%\n"
    assert log.endswith(summary)
    assert (folder / "log.txt").read_text() == log


def test_the_folder_follows_what_can_change_a_count_and_nothing_else(run, tmp_path):
    record, folder, _ = run("cuplot")
    shutil.copytree(tmp_path / "data", tmp_path / "elsewhere")
    shutil.copy(tmp_path / "net.py", tmp_path / "elsewhere")
    moved = "DATA_DIR elsewhere SAVE_DIR other TEST.NUM_WORKERS 2 MODEL.ARCH elsewhere/net.py:ten"
    same, same_folder, _ = run("cuplot", moved)
    assert (same_folder.name, same["domains"]) == (folder.name, record["domains"])
    torch.save(tiny_net(10, seed=4).state_dict(), tmp_path / "other.pt")
    np.save(tmp_path / "elsewhere" / "CIFAR-10-C" / "labels.npy", np.zeros(20))
    changes = ["OPTIM.LR 0.01", "RNG_SEED 0", "MODEL.CKPT_PATH other.pt", "DATA_DIR elsewhere"]
    assert len({folder, *(run("cuplot", change)[1] for change in changes)}) == 5


@pytest.mark.parametrize("setting", ["continual", "reset_each_shift"])
def test_the_method_gets_images_and_severities_and_is_reset_as_set(run, monkeypatch, setting):
    events, finite_batch = [], Adapter.finite_batch

    def spy(self, images, difficulty=None):
        events.append(None if difficulty is None else difficulty.tolist())
        return finite_batch(self, images, difficulty)

    monkeypatch.setattr(Adapter, "finite_batch", spy)
    monkeypatch.setattr(Adapter, "reset", lambda self: events.append("reset"))
    run("tent", f"SETTING {setting} CORRUPTION.NUM_EX 9 CORRUPTION.SEVERITY 3")
    assert events[:3] == [None, "reset", None]  # The method and the model are tried on noise.
    assert events[3:] == (["reset"] * (setting != "continual") + [[3] * 8, [3]]) * 2


def test_a_config_and_adapt_build_the_same_method():
    images = torch.rand(2, 12, 3, 8, 8)
    for name in ("cuplot", "shot_im", "deyo", "tent_curriculum"):
        folder = "folder" if name == "cuplot" else "cifar10_c"
        cfg = load_config(f"{folder}/{name}.yaml", ["CHANNELS_LAST", "false"])
        options = {"tent_curriculum": {"split_rate": True}, "cuplot": {"teacher": False}}
        options = options.get(name, {})
        ours, theirs = build_method(cfg, tiny_net(), name), adapt(tiny_net(), name, **options)
        assert all(torch.equal(ours(batch), theirs(batch)) for batch in images)


def test_mixed_domains_are_also_counted_apart_and_failed_predictions_are_errors(run):
    words = "SETTING mixed_domains MODEL.ARCH net.py:nan_on_fog PRINT_EVERY 5 OPTIM.LR 1"
    record, _, log = run("source", words)
    (mixed,) = record["domains"]
    fog, snow = mixed["parts"]
    assert (fog["samples"], fog["errors"], fog["non_finite"], snow["non_finite"]) == (20, 20, 20, 0)
    assert (mixed["name"], mixed["samples"], mixed["errors"]) == ("mixed", 40, 20 + snow["errors"])
    for line in ("[mixed5][#samples=40]", "#batches=5 ", "not finite", "does not use OPTIM.LR"):
        assert line in log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("OPTIM.RATE 1", "Unknown config key"),
        ("CORRUPTION.TYPE fog,snwo", "Did you mean 'snow'"),
        ("CORRUPTION.TYPE fog,frost", "lacks frost.npy"),
        ("CORRUPTION.DATASET cifar10", "Did you mean 'cifar10_c'"),
        ("CORRUPTION.NUM_EX 0", "-1 for all"),
        ("DATA_DIR no/such", "not a folder"),
        ("SAVE_DIR net.py/out", "Choose another SAVE_DIR"),
        ("MODEL.CKPT_PATH absent.pt", "no checkpoint file"),
        ("MODEL.CKPT_PATH net.py", "no checkpoint"),
        ("MODEL.ARCH net.py:seven", "7 classes, and 10 are expected"),
        ("MODEL.ARCH net.py:grey", "fails on RGB images"),
        ("MODEL.ARCH net.py:no_backward", "backward pass works"),
        ("MODEL.ARCH net.py:lazy", "lazy layers"),
        ("OPTIM.LR 1e40", "Check the OPTIM keys"),
        ("CUPLOT.BANK_SIZE 1e14", "TEST.BATCH_SIZE is 8"),
        ("MODEL.CKPT_PATH ~no-such-user/x.pt", "no checkpoint file"),
        ("OPTIM.METHOD SGD OPTIM.DAMPENING 0.5", "Nesterov"),
        ("--cfg cfgs/cifar10_c/cuplto.yaml", "Did you mean 'cfgs/cifar10_c/cuplot.yaml'"),
    ],
)
def test_a_mistake_ends_with_status_2_before_any_work(command, capsys, tmp_path, words, message):
    assert main(["run", *command("cuplot", words)]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "output").exists()


def test_the_script_is_the_command_and_shows_no_traceback(command):
    script = [sys.executable, ROOT / "test_time.py", *command("source", "TEST.BATCH_SIZE 0")]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 2
    assert (
        result.stderr == "error: TEST.BATCH_SIZE is '0'. Give a whole number that is at least 1.\n"
    )


def test_the_main_command_downloads_and_runs_the_real_resnext(server, tmp_path, monkeypatch):
    for module in ("robustbench", "timm"):  # The command must need neither.
        monkeypatch.setitem(sys.modules, module, None)
    weights = robustbench.ResNeXt29(100).state_dict()
    released = {f"module.{k}": v for k, v in weights.items() if k not in ("mu", "sigma")}
    assert len(released) == len(weights) - 2
    served = server.root / "1ocnHbvDdOBLvgNr6K7vEYL08hUdkD1Rv"
    torch.save({"state_dict": released}, served, _use_new_zipfile_serialization=False)
    arrays = write_arrays(tmp_path / "arrays", list(CORRUPTIONS)[:15], images=6)
    monkeypatch.setitem(RELEASES, "cifar100_c", publish(RELEASES["cifar100_c"], server, arrays))
    monkeypatch.setattr(robustbench, "_DRIVE", server.url + "/{}")
    monkeypatch.chdir(tmp_path)

    words = "run --cfg cfgs/cifar100_c/cuplot.yaml TEST.BATCH_SIZE 6 CORRUPTION.TYPE fog,snow"
    assert main(words.split()) == 0
    (path,) = tmp_path.glob("output/*/results.json")
    record = json.loads(path.read_text())
    assert [(d["samples"], d["non_finite"]) for d in record["domains"]] == [(6, 0)] * 2
    assert (record["data"]["official"], record["skipped_updates"]) == (True, 0)
    assert "per-sample" not in record["score_backends"]
    assert (tmp_path / "ckpt/cifar100/corruptions/Hendrycks2020AugMix_ResNeXt.pt").exists()
    assert len(server.asked) == 2


def test_cifar10_m35_mixes_two_severities_and_only_cuplot_at_is_told_them(run, monkeypatch):
    told = []
    monkeypatch.setattr(
        loop, "rank_samples", lambda costs, known, _: told.append(known) or costs.argsort()
    )
    record = run("../cifar10_m35/cuplot_at", "MODEL.CKPT_PATH= CURRICULUM.KNOWN_SHARE 0.5")[0]
    fog = record["domains"][0]
    assert (fog["name"], fog["severity"], fog["samples"]) == ("fog", 0, 40)
    assert [(part["severity"], part["samples"]) for part in fog["parts"]] == [(3, 20), (5, 20)]
    assert set(torch.cat(told[1:]).nan_to_num(0).tolist()) == {0, 3, 5}
    assert all(known.isnan().sum() == 4 for known in told[1:])
    told.clear()
    run("../cifar10_m35/cuplot", "MODEL.CKPT_PATH=")
    assert set(told) == {None}


@pytest.mark.parametrize(
    ("config", "words", "samples"),
    [
        ("rmt", "RMT.NUM_SAMPLES_WARM_UP 16", 30),
        ("rmt_curriculum", "RMT.NUM_SAMPLES_WARM_UP 0 SOURCE.PERCENTAGE 0.5", 15),
        ("rmt_source_free", "", None),
        ("eata", "SOURCE.NUM_SAMPLES 9", 9),
        ("eata", "SOURCE.NUM_SAMPLES -1", None),
        ("eta", "", None),
        ("tent", "", None),
    ],
)
def test_the_record_says_whether_source_data_was_used(run, config, words, samples):
    record = run(config, f"SOURCE.DIR source SOURCE.NUM_WORKERS 0 {words}")[0]
    assert record["used_source_data"] == (samples is not None)
    assert (record["source"] or {}).get("samples") == samples


def test_chance_and_collapse_are_warned_of_and_the_record_is_marked(run, tmp_path):
    write_arrays(tmp_path / "many" / "CIFAR-10-C", images=600)
    with pytest.warns(RuntimeWarning, match="collapsed"):
        record, _, log = run("source", "DATA_DIR many CORRUPTION.TYPE fog TEST.BATCH_SIZE 300")
    assert record["domains"][0]["collapsed"]
    assert log.count("looks like chance") == log.count("collapsed to a few") == 1


def test_the_trace_adds_up_to_the_record_and_stages_have_their_own_pseudo_labels(run, tmp_path):
    words = "OPTIM.LR 0 CURRICULUM.CRITERION sequential TEST.KEEP_SAMPLES 9 TEST.BATCH_SIZE 20"
    record, folder, _ = run("tent_curriculum", f"{words} CORRUPTION.TYPE fog")
    trace, order = dict(np.load(folder / "trace.npz")), shuffled(20, 1, -1)
    pixels = np.load(tmp_path / "data" / "CIFAR-10-C" / "fog.npy")[80:][order]
    right = (
        tiny_net(10).train()(torch.tensor(pixels).movedim(3, 1) / 255).argmax(1).numpy()
        == order % 10
    )
    assert trace["batch_errors"].tolist() == [record["domains"][0]["errors"]] == [20 - right.sum()]
    assert trace["stage_right"].tolist() == [right[:10].sum(), right[10:].sum()]
    assert np.array_equal(trace["images_first"], pixels[:8])
    assert np.array_equal(trace["images_last"], pixels[-8:])
    assert trace["features_before"].shape == trace["features_after"].shape == (9, 32)
    assert not np.allclose(trace["features_before"], trace["features_after"])


@pytest.mark.parametrize("stream", ["clean", "fog,clean", "fog,clean DATA_DIR data/CIFAR-10-C"])
def test_the_clean_test_images_are_a_domain(run, tmp_path, stream):
    images = noise(30)
    (tmp_path / "data/cifar-10-batches-py").mkdir()
    content = {"data": images.transpose(0, 3, 1, 2).reshape(30, -1), "labels": [3] * 30}
    (tmp_path / "data/cifar-10-batches-py/test_batch").write_bytes(pickle.dumps(content))
    record, _, _ = run("source", f"CORRUPTION.TYPE {stream}")
    wrong = tiny_net(10)(torch.tensor(images).movedim(3, 1) / 255).argmax(1) != 3
    found = [record["domains"][-1][key] for key in ("name", "severity", "samples", "errors")]
    assert found == ["clean", 0, 30, int(wrong.sum())]
    assert "clean" in record["data"]["sha256"]
