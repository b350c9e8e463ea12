import os
import subprocess
import sys

import pytest

from tests.cuda.pretend import POSSIBLE
from tests.support import ROOT


@pytest.mark.skipif(not POSSIBLE, reason="needs a recent CUDA build of torch, though no card")
def test_every_method_and_the_main_command_on_a_pretend_card(pytestconfig):
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            *("-m", pytestconfig.getoption("markexpr")),
            "tests/cuda/on_the_card.py",
        ],
        cwd=ROOT,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]
