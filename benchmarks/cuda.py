"""Run everything that needs a GPU: the kernel's tests, and then both benchmarks."""

import subprocess
import sys

import torch

_COMMANDS = (
    ("pytest", "tests/gradients/backends/test_kernel.py"),
    ("benchmarks.score", "resnext29", "resnet50", "vit_b32"),
    ("benchmarks.methods", "resnext29"),
)

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device. On the CPU, run `python -m benchmarks.score`.")
    statuses = [subprocess.run([sys.executable, "-m", *words]).returncode for words in _COMMANDS]
    sys.exit(any(statuses))
