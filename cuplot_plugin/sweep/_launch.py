"""Getting a list of jobs done, and saying how each stands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuplot_plugin._errors import InputError
from cuplot_plugin._paths import user_path
from cuplot_plugin._text import printable
from cuplot_plugin.experiment._checks import check_writable
from cuplot_plugin.experiment._log import logging_to
from cuplot_plugin.experiment._resume import locked
from cuplot_plugin.sweep import _slurm
from cuplot_plugin.sweep._jobs import FAILURE, Job, Placed, place
from cuplot_plugin.sweep._local import run_locally


@dataclass(frozen=True)
class Where:
    at_once: int = 0  # on this machine; 0 is one for each GPU
    slurm: dict[str, Any] | None = None
    wait: bool = True  # for Slurm's jobs


def folder_of(jobs: Sequence[Job], name: str) -> Path:
    folders = {job.cfg.SAVE_DIR for job in jobs}
    if len(folders) > 1:
        raise InputError(f"The jobs have {len(folders)} values of SAVE_DIR. Override it with one.")
    return user_path(folders.pop()) / name


def launch(jobs: Sequence[Job], folder: Path, where: Where) -> list[Placed]:
    """Run the jobs that are neither finished nor under way. One that fails stops no other."""
    if where.slurm is not None:
        _slurm.check_slurm()
    check_writable(folder, "SAVE_DIR")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"the study in {folder}"):
        with logging_to(None):
            placed = place(jobs, folder)
        by_folder = {job.folder: job for job in placed if job.folder}
        queued = _slurm.in_queue(list(by_folder))
        states = {run: job.state()[0] for run, job in by_folder.items() if run not in queued}
        to_run = [run for run, state in states.items() if state not in ("finished", "running")]
        finished = [*states.values()].count("finished")
        print(
            f"{len(placed)} jobs in {folder}: {finished} finished, {len(to_run)} to run", flush=True
        )
        for job in placed:
            if job.refusal:
                _show(job, *job.state())
        for run in to_run:
            (run / FAILURE).unlink(missing_ok=True)

        def ended(run: Path) -> None:
            _show(by_folder[run], *by_folder[run].state())

        if where.slurm is None:
            run_locally(to_run, where.at_once, ended)
        else:
            _slurm.submit(to_run, where.slurm, folder)
            if where.wait:
                _slurm.wait([*queued, *to_run], folder, ended)
    return placed


def show_status(placed: Sequence[Placed], every_job: bool) -> Counter[str]:
    """Print the jobs, or those that are not finished, and a summary. Returns the states' counts."""
    queued = _slurm.in_queue([job.folder for job in placed if job.folder])
    counts: Counter[str] = Counter()
    for job in placed:
        state, reason = job.state()
        if job.folder in queued and state in ("waiting", "stopped"):
            state = "queued"
        counts[state] += 1
        if every_job or state != "finished":
            _show(job, state, reason)
    print(", ".join(f"{count} {state}" for state, count in counts.items()))
    return counts


def _show(job: Placed, state: str, reason: str) -> None:
    print(printable(f"{state:<9} {job.name}" + f": {reason}" * bool(reason)), flush=True)
