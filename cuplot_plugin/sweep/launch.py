"""Getting a list of jobs done, and saying how each stands."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import ignored_keys
from cuplot_plugin.config.load import config_text
from cuplot_plugin.config.own_keys import portable
from cuplot_plugin.experiment.checks import check_writable
from cuplot_plugin.experiment.log import logging_to
from cuplot_plugin.experiment.resume import locked
from cuplot_plugin.experiment.run import describe_anew, is_finished, set_aside
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.storage.results import RESULTS, DamagedRecordError
from cuplot_plugin.sweep import cluster
from cuplot_plugin.sweep.jobs import CONFIG, FAILURE, Job, Placed, place
from cuplot_plugin.sweep.local import check_devices, run_locally
from cuplot_plugin.sweep.needs import Needs, absent_checkpoint, missing_corruptions, missing_models


@dataclass(frozen=True)
class Where:
    at_once: int = 0  # on this machine; 0 is one for each GPU
    slurm: dict[str, Any] | None = None
    wait: bool = True  # for Slurm's jobs
    rerun: bool = False  # start again, also those that have finished


def folder_of(jobs: Sequence[Job], name: str) -> Path:
    folders = {job.cfg.SAVE_DIR for job in jobs}
    if len(folders) > 1:
        raise InputError(f"The jobs have {len(folders)} values of SAVE_DIR. Override it with one.")
    return user_path(folders.pop()) / name


def launch(
    jobs: Sequence[Job], folder: Path, where: Where, needs: Needs | None = None
) -> list[Placed]:
    """Run the jobs that are neither finished nor under way. One that fails stops no other."""
    if where.slurm is not None:
        cluster.check_slurm()
    elif not check_devices(job.cfg.DEVICE for job in jobs):
        where = replace(where, at_once=where.at_once or 1)
    check_writable(folder, "SAVE_DIR")
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / ".lock", f"the study in {folder}"):
        with logging_to(None):
            _build(needs or Needs(), jobs, folder, where)
            placed = place(jobs, folder)
        by_folder = {job.folder: job for job in placed if job.folder}
        queued = cluster.in_queue(list(by_folder))
        for run in by_folder.keys() - queued if where.rerun else ():
            set_aside(run)
        with logging_to(None):
            for asked, one in zip(jobs, placed, strict=True):
                if one.folder and is_finished(one.folder):
                    _revisit(one.folder, asked.cfg.DESC)
        states = {run: job.state()[0] for run, job in by_folder.items() if run not in queued}
        to_run = [run for run, state in states.items() if state not in ("finished", "running")]
        finished = [*states.values()].count("finished")
        print(
            f"{len(placed)} jobs in {folder}: {finished} finished, {len(to_run)} to run", flush=True
        )
        for job in placed:
            if job.refusal:
                _show(job, *job.state())

        def ended(run: Path) -> None:
            if by_folder[run].state()[0] == "waiting":  # it ended well, in another folder
                write_text(run / FAILURE, "its code or its inputs changed meanwhile; sweep again")
            _show(by_folder[run], *by_folder[run].state())

        _execute("run", to_run, queued, folder, where, ended, is_finished)
    return placed


def preview(jobs: Sequence[Job], folder: Path, needs: Needs) -> None:
    """Check the names in the jobs, and print what `launch` would do."""
    corruptions, models = missing_corruptions(needs, jobs), missing_models(needs, jobs)
    for job in [*jobs, *models.values()]:
        job.check(names=True)
    for job in jobs:
        unused = ", ".join(ignored_keys(job.cfg))
        print(printable(job.name) + f" (does not use {unused})" * bool(unused))
    for lack in corruptions:
        print(printable(f"to regenerate: {lack}"))
    for path in dict.fromkeys(filter(None, map(absent_checkpoint, jobs))):
        fate = (
            f"to train, by {models[path].name}" if path in models else "missing, and not in needs"
        )
        print(printable(f"{fate}: {path}"))
    print(f"{len(jobs)} jobs, in {folder}")


def _revisit(run: Path, description: str) -> None:
    """A run that has a record."""
    try:
        describe_anew(run, description)
    except DamagedRecordError:
        print(printable(f"{run / RESULTS} is damaged, so its run is repeated"), flush=True)
        set_aside(run, "damaged")
    except InputError:  # a later release's, which the job's own state reports
        pass


def _build(needs: Needs, jobs: Sequence[Job], folder: Path, where: Where) -> None:
    """What is missing of the needs. A run's name comes from its data and weights, so this waits."""
    corruptions, models = missing_corruptions(needs, jobs), missing_models(needs, jobs)
    for job in [*jobs, *models.values()] if corruptions or models else ():
        job.check(names=True)  # a slip must not cost hours
    for lack in corruptions:
        print(printable(f"regenerating {lack}"), flush=True)
        lack.write()
    files = {
        folder / "models" / f"{path.stem}-{job.key[:10]}": path for path, job in models.items()
    }
    for own, path in files.items():
        own.mkdir(parents=True, exist_ok=True)
        write_text(own / CONFIG, config_text(portable(models[path].values), "For `cuplot train`."))
        logs = own if where.slurm is None else folder / "slurm"
        print(printable(f"training {path}, with its log in {logs}"), flush=True)

    def ended(own: Path) -> None:
        training = Placed(str(files[own]), own)  # if it failed, only its own jobs are refused
        _show(training, *(("trained", "") if files[own].exists() else training.state()))

    queued = cluster.in_queue(list(files))
    to_train, waiting = [own for own in files if own not in queued], replace(where, wait=True)
    _execute("train", to_train, queued, folder, waiting, ended, lambda own: files[own].exists())


def _execute(
    command: str,
    folders: Sequence[Path],
    queued: Collection[Path],
    study: Path,
    where: Where,
    ended: Callable[[Path], None],
    is_done: Callable[[Path], bool],
) -> None:
    for folder in folders:
        (folder / FAILURE).unlink(missing_ok=True)
    if where.slurm is None:
        run_locally(folders, where.at_once, ended, command)
    else:
        cluster.submit(folders, where.slurm, study, command)
        if where.wait:
            cluster.wait([*queued, *folders], study, ended, is_done)


def show_status(placed: Sequence[Placed], every_job: bool) -> Counter[str]:
    """Print the jobs, or those that are not finished, and a summary. Returns the states' counts."""
    queued = cluster.in_queue([job.folder for job in placed if job.folder])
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
