"""Against the released code of TSD, which has T3A, PL and SHOT-IM too. See docs/baselines.md."""

import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from cuplot_plugin import adapt
from cuplot_plugin.data.corruptions.registry import corrupt
from tests.support import cifar100_test, needs_shared, small_model

CHECKOUT = os.environ.get("CUPLOT_TSD")
pytestmark = [
    pytest.mark.skipif(not CHECKOUT, reason="set CUPLOT_TSD to a checkout of SakurajimaMaiii/TSD"),
    needs_shared,
]


class Split(nn.Module):
    """The small model, in the parts that the released code expects."""

    def __init__(self):
        super().__init__()
        model = small_model().train()
        self.featurizer, self.classifier = model.body, nn.Sequential()
        self.featurizer.register_forward_pre_hook(lambda _, inputs: (inputs[0] - 0.5) / 0.25)
        self.classifier.add_module("fc", model.fc)

    def predict(self, images):
        return self.classifier(self.featurizer(images))


@pytest.mark.parametrize("name", ["t3a", "tsd", "pl", "shot_im"])
def test_errors_are_those_of_the_released_code(name, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "cuda", lambda self: self)
    code = SimpleNamespace(**runpy.run_path(str(Path(CHECKOUT) / "code" / "adapt_algorithm.py")))
    model = Split()
    learning = model.featurizer if name == "shot_im" else model
    optimizer = torch.optim.Adam(learning.parameters(), 1e-4)
    stepping = {"tsd": code.TSD, "pl": code.PseudoLabel, "shot_im": code.SHOTIM}
    bank = {"filter_K": 5} if name in ("t3a", "tsd") else {}  # small, so that entries are evicted
    theirs = code.T3A(model, **bank) if name == "t3a" else stepping[name](model, optimizer, **bank)
    ours = adapt(small_model(), name, **({"bank_size": 5} if bank else {}))

    images, labels = (array[:1280] for array in cifar100_test())
    stream = torch.from_numpy(corrupt(images, "gaussian_noise", 5, 0)).permute(0, 3, 1, 2) / 255
    predictions = [
        torch.cat([method(batch).argmax(1) for batch in stream.contiguous().split(128)]).numpy()
        for method in (ours, theirs)
    ]
    errors = [(predicted != labels).mean() for predicted in predictions]
    different = (predictions[0] != predictions[1]).sum()
    print(f"{name}: ours {errors[0]:.2%}, theirs {errors[1]:.2%}, {different} predictions differ")
    assert different <= 6  # Adam turns the rounding of a tiny gradient into a whole step
    assert errors[0] < 0.9
