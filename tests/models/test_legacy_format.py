"""Checkpoints from before torch 1.6, which torch 2.16 cannot load safely itself."""

import argparse
import io
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.weight_files import read_weights
from cuplot_plugin.storage.versions import DamagedFileError
from tests.support import assert_same, tiny_net


@pytest.fixture
def save(tmp_path):
    def save(content):
        torch.save(content, tmp_path / "old.th", _use_new_zipfile_serialization=False)
        return tmp_path / "old.th"

    return save


def test_every_kind_of_tensor_comes_back_beside_a_trainers_other_objects(save):
    shared = torch.randn(4, 6)
    dtypes = torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint8, torch.bool
    weights = {str(dtype): torch.arange(5).to(dtype) for dtype in dtypes}
    weights |= {"whole": shared, "view": shared.T[1::2, 2:], "empty": torch.ones(0, 3)}
    weights |= {"parameter": torch.nn.Parameter(torch.randn(3)), **tiny_net().state_dict()}
    others = [argparse.Namespace(lr=1), Counter([60, 120]), np.float64(0.5), {Path("a"): {1}}]
    loaded = read_weights(save({"others": others, "state_dict": weights}))
    assert_same(loaded, weights)


def test_no_code_runs(save, tmp_path):
    class CreatesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    assert list(read_weights(save({"weight": torch.ones(2), "x": CreatesAFile()}))) == ["weight"]
    assert not (tmp_path / "ran").exists()


def test_a_whole_model_is_refused_with_the_remedy(save):
    with pytest.raises(InputError, match="Save the weights alone") as refusal:
        read_weights(save(tiny_net()))
    assert not isinstance(refusal.value, DamagedFileError)


def test_a_file_that_is_cut_anywhere_is_called_damaged(save):
    path = save(torch.nn.Linear(3, 2).state_dict())
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(DamagedFileError):
            read_weights(path)


def test_the_tar_format_of_torch_0_1_is_refused_with_its_true_cause(tmp_path):
    with tarfile.open(tmp_path / "old.pth", "w") as tar:
        tar.addfile(tarfile.TarInfo("storages"), io.BytesIO())
    with pytest.raises(InputError, match=r"torch 0\.1.*weights_only=False") as refusal:
        read_weights(tmp_path / "old.pth")
    assert not isinstance(refusal.value, DamagedFileError)
