"""Runs the host's own test_time.py, from its folder, with the model in CUPLOT_TEST_MODEL."""

import os
import runpy
import sys
from itertools import islice
from pathlib import Path

import torch

sys.path[0] = "."
import models.model
from conf import cfg
from datasets import data_loading

from cuplot_plugin.blocks import strong_augment
from cuplot_plugin.config.load import config_of
from cuplot_plugin.experiment.inputs import data_set, method_source
from cuplot_plugin.models.checkpoint import load_weights
from cuplot_plugin.models.user_file import build
from cuplot_plugin.models.weight_files import read_weights

model = build(os.environ["CUPLOT_TEST_MODEL"])
if weights := os.environ.get("CUPLOT_TEST_WEIGHTS"):
    load_weights(model, read_weights(Path(weights)), weights)
models.model.get_model = lambda cfg, classes, device: (model.to(device), None)


class Batches(list):
    batch_size = 0  # which names the host's cache


def source_loader(num_samples, batch_size, **_):
    """Our batches of CUPLOT_TEST_SOURCE. The host would download, and fails as it calls its own."""
    ours = config_of(
        {
            "CORRUPTION.DATASET": cfg.CORRUPTION.DATASET,
            "SOURCE.DIR": os.environ["CUPLOT_TEST_SOURCE"],
            "SOURCE.NUM_SAMPLES": num_samples,
            "SOURCE.NUM_WORKERS": 0,
            "TEST.BATCH_SIZE": batch_size,
        }
    )
    loader = method_source(ours, data_set(ours), 32)
    return None, Batches(islice(loader.batches_from(0), len(loader)))


data_loading.get_source_loader = source_loader
from methods import cmf, cotta, lame, rmt, roid, rotta

# The host's methods draw from the global generator. Give them our draws.
draws, global_rand, warm_up = torch.Generator().manual_seed(1), torch.rand, rmt.RMT.warmup
torch.rand = lambda *size, **options: global_rand(*size, **{"generator": draws} | options)
for module in (cmf, cotta, rmt, roid, rotta):
    module.get_tta_transforms = lambda size, cotta_augs=True, **_: (
        lambda images: strong_augment(images, draws, mild=not cotta_augs)
    )


def redraw_projector_and_warm_up(self):
    for layer in self.projector[::2]:
        for parameter in layer.parameters():
            parameter.data = (2 * torch.rand(parameter.shape) - 1) / layer.in_features**0.5
    warm_up(self)


class SmallBody(torch.nn.Module):
    def forward(self, images):
        return model.body((images - 0.5) / 0.25)


rmt.RMT.warmup = redraw_projector_and_warm_up
rmt.split_up_model = lame.split_up_model = lambda *_: (SmallBody(), model.fc)
# As they stand, its CMF needs a GPU, and its RoTTA passes its own loss an argument too many.
torch.Tensor.cuda = lambda self: self
cfg.TEST.setdefault("DEBUG", False)
rotta_loss = rotta.RoTTA.loss_calculation
rotta.RoTTA.loss_calculation = lambda self, *_: rotta_loss(self)
runpy.run_path("test_time.py", run_name="__main__")
