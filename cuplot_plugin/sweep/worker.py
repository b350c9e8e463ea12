"""Running one job in its own process, here or on Slurm."""

import sys
from pathlib import Path

from cuplot_plugin.base.errors import explanation
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment.run import run_experiment
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.jobs import CONFIG, FAILURE
from cuplot_plugin.training.train import train


def run_job(folder: Path, command: str) -> None:
    """Do `cuplot run` or `cuplot train` on a folder's config. A failure leaves its reason there."""
    try:
        (train if command == "train" else run_experiment)(load_config(folder / CONFIG))
    except Exception as error:
        write_text(folder / FAILURE, explanation(error))
        raise


if __name__ == "__main__":
    run_job(Path(sys.argv[1]), sys.argv[2])
