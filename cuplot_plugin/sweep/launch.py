"""Getting a list of jobs done, and saying how each one stands."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import ignored_keys
from cuplot_plugin.experiment.checks import check_writable
from cuplot_plugin.experiment.log import logging_to
from cuplot_plugin.experiment.run import is_finished, set_aside, update_description
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.storage.locks import lock_or_refuse
from cuplot_plugin.storage.results import RESULTS
from cuplot_plugin.storage.versions import DamagedFileError
from cuplot_plugin.sweep import cluster
from cuplot_plugin.sweep.jobs import FAILURE, Job, JobRun, create_runs, write_job
from cuplot_plugin.sweep.local import run_locally, uses_cuda
from cuplot_plugin.sweep.needs import Needs, absent_checkpoint, missing_corruptions, missing_models


def study_folder(jobs: Sequence[Job], name: str) -> Path:
    """Return the folder of this name inside the jobs' SAVE_DIR."""
    folders = {job.cfg.SAVE_DIR for job in jobs}
    if len(folders) > 1:
        raise InputError(f"The jobs have {len(folders)} values of SAVE_DIR. Override it with one.")
    return user_path(folders.pop()) / name


@dataclass(frozen=True)
class LaunchOptions:
    """Where and how jobs are run."""

    at_once: int = 0  # So many run on this machine. 0 means one for each GPU.
    slurm: dict[str, Any] | None = None  # If these options are given, jobs go to Slurm.
    wait: bool = True  # Whether to wait for Slurm's jobs.
    rerun: bool = False  # Whether to start every job again, even a finished one.


def launch(
    jobs: Sequence[Job], folder: Path, options: LaunchOptions, needs: Needs | None = None
) -> list[JobRun]:
    """Run the jobs that are neither finished nor under way. One that fails stops no other."""
    if options.slurm is not None:
        cluster.check_slurm()
    elif not uses_cuda(job.cfg.DEVICE for job in jobs):
        options = replace(options, at_once=options.at_once or 1)
    check_writable(folder, "SAVE_DIR")
    folder.mkdir(parents=True, exist_ok=True)
    with lock_or_refuse(folder / ".lock", f"the study in {folder}"), logging_to(None):
        if needs:
            _build_needs(options, needs, jobs, folder)
        runs = create_runs(jobs, folder)
        _run_unfinished(options, jobs, runs, folder)
    return runs


def _build_needs(options: LaunchOptions, needs: Needs, jobs: Sequence[Job], folder: Path) -> None:
    """Build the missing data and models. A run is named by them, so this waits even on Slurm."""
    corruptions, trainings = missing_corruptions(needs, jobs), missing_models(needs, jobs)
    if corruptions or trainings:
        for job in [*jobs, *trainings.values()]:
            job.check(names=True)  # A typing error must not cost hours.
    for missing in corruptions:
        _say(f"regenerating {missing}")
        missing.write()
    runs = {}
    for checkpoint, job in trainings.items():
        path = folder / "models" / f"{checkpoint.stem}-{job.key[:10]}"
        runs[path] = JobRun(str(checkpoint), path, checkpoint=checkpoint)
        write_job(path, job.values, "For `cuplot train`.")
        logs = path if options.slurm is None else folder / "slurm"
        _say(f"training {checkpoint}, with its log in {logs}")
    # If a training fails, only the jobs that need its checkpoint are refused.
    _execute(replace(options, wait=True), "train", runs, cluster.in_queue(list(runs)), folder)


def _run_unfinished(
    options: LaunchOptions, jobs: Sequence[Job], runs: Sequence[JobRun], folder: Path
) -> None:
    by_folder = {run.folder: run for run in runs if run.folder}
    queued = cluster.in_queue(list(by_folder))
    if options.rerun:
        for path in by_folder.keys() - queued:
            set_aside(path)
    for job, run in zip(jobs, runs, strict=True):
        if run.folder and is_finished(run.folder):
            _refresh_record(run.folder, job.cfg.DESC)
    states = {path: run.status()[0] for path, run in by_folder.items() if path not in queued}
    left = {p: run for p, run in by_folder.items() if states.get(p) not in ("finished", "running")}
    finished = list(states.values()).count("finished")
    _say(f"{len(runs)} jobs in {folder}: {finished} finished, {len(left) - len(queued)} to run")
    for run in runs:
        if run.refusal:
            _show(run, *run.status())
    _execute(options, "run", left, queued, folder)


def _refresh_record(run: Path, description: str) -> None:
    """Give a finished run the job's DESC. If its record is damaged, set it up to run again."""
    try:
        update_description(run, description)
    except DamagedFileError:
        _say(f"{run / RESULTS} is damaged, so its run is repeated")
        set_aside(run, "damaged")
    except InputError:  # The record is a later release's, which the job's status reports.
        pass


def _execute(
    options: LaunchOptions, command: str, runs: dict[Path, JobRun], queued: set[Path], study: Path
) -> None:
    """Start the runs that are not `queued` on Slurm already, and print each one as it ends."""

    def on_end(folder: Path) -> None:
        if runs[folder].status()[0] == "waiting":  # It ended well, but in another folder.
            write_text(folder / FAILURE, "its code or its inputs changed meanwhile; sweep again")
        _show(runs[folder], *runs[folder].status())

    folders = [folder for folder in runs if folder not in queued]
    for folder in folders:
        (folder / FAILURE).unlink(missing_ok=True)
    if options.slurm is None:
        run_locally(folders, options.at_once, on_end, command)
        return
    cluster.submit(folders, options.slurm, study, command)
    if options.wait:
        for folder in cluster.wait(runs, study):
            on_end(folder)


def preview(jobs: Sequence[Job], folder: Path, needs: Needs) -> None:
    """Check the names in the jobs, and print what launching them would do."""
    corruptions, trainings = missing_corruptions(needs, jobs), missing_models(needs, jobs)
    for job in [*jobs, *trainings.values()]:
        job.check(names=True)
    for job in jobs:
        unused = ", ".join(ignored_keys(job.cfg))
        _say(f"{job.name} (does not use {unused})" if unused else job.name)
    for missing in corruptions:
        _say(f"to regenerate: {missing}")
    for path in dict.fromkeys(filter(None, map(absent_checkpoint, jobs))):
        if path in trainings:
            _say(f"to train, by {trainings[path].name}: {path}")
        else:
            _say(f"missing, and not in needs: {path}")
    _say(f"{len(jobs)} jobs, in {folder}")


def show_status(runs: Sequence[JobRun], every_job: bool) -> Counter[str]:
    """Print every job, or the unfinished ones, and return how many are in each state."""
    queued = cluster.in_queue([run.folder for run in runs if run.folder])
    counts: Counter[str] = Counter()
    for run in runs:
        state, reason = run.status()
        if run.folder in queued and state in ("waiting", "stopped"):
            state = "queued"
        counts[state] += 1
        if every_job or state != "finished":
            _show(run, state, reason)
    _say(", ".join(f"{count} {state}" for state, count in counts.items()))
    return counts


def _show(run: JobRun, state: str, reason: str) -> None:
    _say(f"{state:<9} {run.name}: {reason}" if reason else f"{state:<9} {run.name}")


def _say(line: str) -> None:
    print(printable(line), flush=True)
