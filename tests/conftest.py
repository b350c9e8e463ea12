import os

import pytest
import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # must be set before anything imports Triton


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
