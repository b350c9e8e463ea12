"""A GPU that cannot be used is named as the cause, before anything is downloaded."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

from cuplot_plugin.cli import main
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.data.sets import cifar_c
from cuplot_plugin.experiment import device, prepare
from tests.support import assert_same

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040). Please update."


def fails(error):
    def call(*_, **__):
        raise error

    return call


@pytest.fixture
def refusal(command, monkeypatch, capsys):
    Path("empty").mkdir()
    monkeypatch.setattr(cifar_c, "fetch_folder", lambda *_: pytest.fail("it downloads"))
    monkeypatch.setattr(device, "_set_deterministic", lambda _: None)

    def refusal(words):
        assert main(["run", *command("cuplot", f"DATA_DIR empty {words}")]) == 2
        return capsys.readouterr().err

    return refusal


@pytest.fixture
def _old_driver(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "is_available", lambda: bool(warnings.warn(OLD_DRIVER, stacklevel=1))
    )
    monkeypatch.setattr(torch.cuda, "init", fails(RuntimeError(OLD_DRIVER)))


@pytest.mark.usefixtures("_old_driver")
def test_an_old_driver_is_an_error_if_cuda_is_demanded(refusal, monkeypatch, capsys):
    monkeypatch.setattr(prepare, "load_model", lambda _: pytest.fail("it gets the model"))
    assert "too old (found version 11040).). Update the driver" in refusal("DEVICE cuda")
    Path("study.yaml").write_text("base: cifar10_c/tent.yaml")
    assert main(["sweep", "study.yaml", "DEVICE", "cuda", "DATA_DIR", "empty"]) == 2
    assert "Update the driver" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:The NVIDIA driver")
@pytest.mark.usefixtures("_old_driver")
def test_otherwise_it_is_a_warning_that_asking_for_the_cpu_silences(caplog):
    assert (device.choose_device("cpu").type, caplog.text) == ("cpu", "")
    assert device.choose_device("auto").type == "cpu"
    assert "many hours" in caplog.text
    assert "driver on your system is too old" in caplog.text


def test_a_machine_without_a_card_gets_no_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", fails(RuntimeError("Found no NVIDIA driver")))
    monkeypatch.setattr(device.shutil, "which", lambda _: None)
    assert (device.choose_device("auto").type, caplog.text) == ("cpu", "")


def test_a_card_that_torch_has_no_code_for_is_named(refusal, monkeypatch):
    answers = {"is_available": True, "get_device_capability": (6, 1), "get_arch_list": ["sm_75"]}
    for name, answer in (answers | {"get_device_name": "GTX 1080"}).items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(torch, "ones", fails(RuntimeError("no kernel image is available")))
    message = refusal("")
    assert "GTX 1080: it is sm_61, and this torch is built for sm_75" in message
    assert "MODEL.ARCH" not in message


def test_a_sweep_tries_the_card_in_another_process(refusal, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that there, nothing computes
    Path("study.yaml").write_text("base: cifar10_c/tent.yaml")
    assert main(["sweep", "study.yaml", "DATA_DIR", "empty"]) == 2
    assert "cannot compute on the GPU" in capsys.readouterr().err


def test_mps_can_be_demanded(refusal, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert "no Apple GPU" in refusal("DEVICE mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(device, "HAS_MPS_AUTOCAST", True)
    assert device.choose_device("mps").type == "mps"


def test_the_real_batch_size_is_tried_before_the_data_is_downloaded(refusal, monkeypatch):
    forward = Adapter.forward

    def short_of_memory(self, images, *rest):
        if len(images) > 100:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
        return forward(self, images, *rest)

    monkeypatch.setattr(Adapter, "forward", short_of_memory)
    assert "TEST.BATCH_SIZE" in refusal("TEST.BATCH_SIZE 200")


@pytest.mark.parametrize("method", ["cuplot", "roid", "cotta"])
def test_that_trial_changes_no_count(run, monkeypatch, method):
    words = "MODEL.ARCH net.py:noisy OPTIM.LR 0.1 TEST.KEEP_SAMPLES 20 SAVE_DIR "
    record, folder, _ = run(method, words + "a")
    monkeypatch.setattr(cifar_c.CifarC, "must_download", True)
    again, other, _ = run(method, words + "b")
    assert again["domains"] == record["domains"]
    assert_same(*(dict(np.load(one / "trace.npz"), batch_seconds=0) for one in (folder, other)))
