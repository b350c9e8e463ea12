"""Running jobs on Slurm, through submitit. One that runs out of time is requeued, and continues."""

import getpass
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.options import Option
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.sweep.jobs import FAILURE, JobRun
from cuplot_plugin.sweep.worker import run_job

_TEXT_OPTIONS = ("partition", "account", "qos", "constraint", "gres", "mem", "wckey")
_OPTIONS = dict.fromkeys(_TEXT_OPTIONS, Option("", "")) | {
    "time": Option(240, "in minutes", least=1),
    "cpus_per_task": Option(4, "", least=1),
    "gpus_per_node": Option(1, "", least=0),
    "array_parallelism": Option(64, "jobs at once", least=1),
    "signal_delay_s": Option(90, "seconds of warning", least=1),
}
_JOB_ID = "slurm_job.txt"  # A run's folder has this file once it is submitted.
_MAX_REQUEUES = 100
_MAX_ARRAY_SIZE = 1000  # Slurm's default limit is one more.
_MAX_POLL_SECONDS = 30


def parse_slurm(written: Mapping[str, str]) -> dict[str, Any]:
    """Return submitit's parameters, from the options in a study or in `slurm.` overrides."""
    values = {name: spec.default for name, spec in _OPTIONS.items()}
    for name, text in written.items():
        if (spec := _OPTIONS.get(name.lower())) is None:
            raise unknown("slurm option", name, _OPTIONS)
        if not re.fullmatch(r"[\w.,:&|*()\[\]-]*", text):  # The text goes into a shell script.
            raise InputError(f"slurm.{name} is {text!r}. Give one word, as sbatch takes it.")
        label = f"slurm.{name} ({spec.doc})" if spec.doc else f"slurm.{name}"
        values[name.lower()] = spec.parse(label, text)
    if values["gres"]:  # This option then asks for the GPU.
        values["gpus_per_node"] = 0
    return {name: value for name, value in values.items() if value}


def check_slurm() -> None:
    if shutil.which("sbatch") is None:
        raise InputError("There is no sbatch here. Log in to the cluster, or leave out --slurm.")


def submit(folders: Sequence[Path], options: dict[str, Any], study: Path, command: str) -> None:
    """Submit the job in each folder, in job arrays whose logs go in `study`."""
    executor = submitit.SlurmExecutor(study / "slurm", max_num_timeout=_MAX_REQUEUES)
    # submitit sends a wckey of its own unless told not to, and some clusters refuse that.
    fixed = {"job_name": "cuplot", "stderr_to_stdout": True, "wckey": None}
    executor.update_parameters(**fixed | options)
    for start in range(0, len(folders), _MAX_ARRAY_SIZE):
        chunk = folders[start : start + _MAX_ARRAY_SIZE]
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
    """Return the folders whose jobs are queued or running."""
    ids = {(f / _JOB_ID).read_text(): f for f in folders if (f / _JOB_ID).exists()}
    if not ids or shutil.which("squeue") is None:
        return set()
    # submitit would ask sacct, which never answers on a cluster without accounting.
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise InputError(
            f"squeue failed ({answer.stderr.strip()}). Submitted jobs go on; run the command again "
            "once Slurm answers."
        )
    return {ids[job] for job in answer.stdout.split() if job in ids}


def wait(runs: Mapping[Path, JobRun], study: Path) -> Iterator[Path]:
    """Yield each run's folder when its job has left the queue."""
    left, pause = list(runs), 1.0
    while left:
        time.sleep(pause)
        pause = min(pause * 1.1, _MAX_POLL_SECONDS)
        queued = in_queue(left)
        for folder in [folder for folder in left if folder not in queued]:
            if runs[folder].status()[0] in ("waiting", "stopped"):
                job = (folder / _JOB_ID).read_text()
                cause = "was cancelled, or ran out of time or memory"
                write_text(folder / FAILURE, f"Slurm job {job} {cause} (see {study / 'slurm'})")
            left.remove(folder)
            yield folder


class _Requeued(submitit.helpers.Checkpointable):
    """A job that submitit submits again, with the same arguments, when its time is nearly up."""

    def __call__(self, folder: Path, command: str) -> None:
        run_job(folder, command)
