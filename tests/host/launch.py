"""Runs the host's own test_time.py, from its folder, with the model in CUPLOT_TEST_MODEL."""

import os
import runpy
import sys
from pathlib import Path

import torch

sys.path[0] = "."
if arch := os.environ.get("CUPLOT_TEST_MODEL"):
    import models.model

    from cuplot_plugin.models._checkpoint import load_weights, read_weights
    from cuplot_plugin.models._user_file import build

    model = build(arch)
    if weights := os.environ.get("CUPLOT_TEST_WEIGHTS"):
        load_weights(model, read_weights(Path(weights)), weights)
    models.model.get_model = lambda cfg, classes, device: (model.to(device), None)

# The host's DeYO permutes tiles with the global generator. Give it one seeded as ours is.
_rand, _tiles = torch.rand, torch.Generator().manual_seed(1)
torch.rand = lambda *size, **options: _rand(*size, **{"generator": _tiles} | options)
runpy.run_path("test_time.py", run_name="__main__")
