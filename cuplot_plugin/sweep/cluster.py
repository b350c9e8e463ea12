"""Running jobs on Slurm, through submitit. One that runs out of time is requeued, and continues."""

import getpass
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from cuplot_plugin.base.errors import InputError, explanation, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.config.load import load_config
from cuplot_plugin.experiment.run import run_experiment
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.jobs import CONFIG, FAILURE
from cuplot_plugin.training.train import train

_OPTIONS = {
    **{
        name: Option("", "")
        for name in ("partition", "account", "qos", "constraint", "gres", "mem", "wckey")
    },
    "time": Option(240, "in minutes", least=1),
    "cpus_per_task": Option(4, "", least=1),
    "gpus_per_node": Option(1, "", least=0),
    "array_parallelism": Option(64, "jobs at once", least=1),
    "signal_delay_s": Option(90, "seconds of warning", least=1),
}
_JOB_ID = "slurm_job.txt"  # in a run's folder
_MOST_REQUEUES = 100
_ARRAY = 1000  # Slurm's default limit is one more
_LONGEST_POLL_SECONDS = 30


def parse_slurm(written: Mapping[str, str]) -> dict[str, Any]:
    values = {name: spec.default for name, spec in _OPTIONS.items()}
    for name, text in written.items():
        if name.lower() not in _OPTIONS:
            raise unknown("slurm option", name, _OPTIONS)
        if not re.fullmatch(r"[\w.,:&|*()\[\]-]*", text):  # it goes into a shell script
            raise InputError(f"slurm.{name} is {text!r}. Give one word, as sbatch takes it.")
        spec = _OPTIONS[name.lower()]
        values[name.lower()] = spec.parse(f"slurm.{name}" + f" ({spec.doc})" * bool(spec.doc), text)
    if values["gres"]:  # which then asks for the GPU
        values["gpus_per_node"] = 0
    return {name: value for name, value in values.items() if value}


def check_slurm() -> None:
    if shutil.which("sbatch") is None:
        raise InputError("There is no sbatch here. Log in to the cluster, or leave out --slurm.")


def submit(folders: Sequence[Path], options: dict[str, Any], study: Path, command: str) -> None:
    executor = submitit.SlurmExecutor(study / "slurm", max_num_timeout=_MOST_REQUEUES)
    # submitit sends a wckey of its own unless told not to, and some clusters refuse that.
    fixed = {"job_name": "cuplot", "stderr_to_stdout": True, "wckey": None}
    executor.update_parameters(**fixed | options)
    for start in range(0, len(folders), _ARRAY):
        chunk = folders[start : start + _ARRAY]
        try:
            jobs = executor.map_array(_Requeued(), chunk, [command] * len(chunk))
        except FailedJobError as error:
            raise InputError(
                f"Slurm refused the jobs ({' '.join(str(error).split())[:400]}). Check the slurm "
                f"options, which are {options}."
            ) from error
        for folder, job in zip(chunk, jobs, strict=True):
            write_text(folder / _JOB_ID, job.job_id)


def in_queue(folders: Sequence[Path]) -> set[Path]:
    """From squeue. submitit asks sacct, which never answers on a cluster without accounting."""
    ids = {(f / _JOB_ID).read_text(): f for f in folders if (f / _JOB_ID).exists()}
    if not ids or shutil.which("squeue") is None:
        return set()
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise InputError(
            f"squeue failed ({answer.stderr.strip()}). Submitted jobs go on; run the command again "
            "once Slurm answers."
        )
    return {ids[job] for job in answer.stdout.split() if job in ids}


def wait(
    folders: Sequence[Path],
    study: Path,
    ended: Callable[[Path], None],
    is_finished: Callable[[Path], bool],
) -> None:
    left, pause = list(folders), 1.0
    while left:
        time.sleep(pause)
        queued, pause = in_queue(left), min(pause * 1.1, _LONGEST_POLL_SECONDS)
        for folder in [folder for folder in left if folder not in queued]:
            if not is_finished(folder) and not (folder / FAILURE).exists():
                job = (folder / _JOB_ID).read_text()
                cause = "was cancelled, or ran out of time or memory"
                write_text(folder / FAILURE, f"Slurm job {job} {cause} (see {study / 'slurm'})")
            left.remove(folder)
            ended(folder)


class _Requeued(submitit.helpers.Checkpointable):
    def __call__(self, folder: Path, command: str = "run") -> None:
        try:
            (train if command == "train" else run_experiment)(load_config(folder / CONFIG))
        except Exception as error:
            write_text(folder / FAILURE, explanation(error))
            raise
