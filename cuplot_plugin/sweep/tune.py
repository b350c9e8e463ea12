"""`cuplot tune`: choose each config's settings away from the test stream, at one budget for all."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import format_value, printable
from cuplot_plugin.config.build import is_as_tuned, read_settings
from cuplot_plugin.config.extra_layers import with_extra_layers
from cuplot_plugin.config.load import config_of, config_text, merge, read_file, resolve
from cuplot_plugin.config.own_keys import tuning_digest
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.experiment.checks import check_writable
from cuplot_plugin.experiment.log import logging_to
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.storage.results import RESULTS, read_results, streamed_names
from cuplot_plugin.sweep.jobs import MACHINE_KEYS, MAX_JOBS, Job, JobRun, read_manifest
from cuplot_plugin.sweep.launch import LaunchOptions, launch, show_status, study_folder
from cuplot_plugin.sweep.search import draw_trials

# Overrides of these keys shape the trials, and stay out of the tuned config.
_FOR_TRIALS_ONLY = {"CORRUPTION.NUM_EX", "RNG_SEED", *MACHINE_KEYS}
_WRITTEN_BY = "Written by `cuplot tune`"
_DATA_NAMES = {
    "held_out": "the held-out corruptions",
    "validation": "the source's validation images",
    "oracle": "the test stream",
}


class OtherTrialsWarning(UserWarning):
    """The folder for trials has some that are not part of this search."""


@dataclass(frozen=True)
class Search:
    """The trials of one config."""

    file_name: str  # The tuned copy has the config's own.
    data: str  # This says in words what the trials run on.
    values: dict[str, Any]  # The tuned config has these, and those of the best trial.
    trials: list[dict[str, Any]]
    jobs: list[Job]  # Each trial has one.


def plan_searches(
    configs: Sequence[str], overrides: dict[str, Any], on: str | None, budget: int, recipe: bool
) -> list[Search]:
    """Return each config's search, with its options checked. Nothing is loaded or written."""
    if budget * len(configs) > MAX_JOBS:
        raise InputError(f"That is {budget * len(configs):,} trials. Ask for 1 to {MAX_JOBS:,}.")
    if len({Path(config).name for config in configs}) < len(configs):
        raise InputError("Two configs would have one name in --out. Tune them apart.")
    files = [read_file(config) for config in configs]
    searches = []
    for path, file in zip(map(Path, configs), files, strict=True):
        values = resolve(merge(file, overrides), files)
        cfg = config_of(values)
        selection, stream = _choose_stream(cfg, on, "CORRUPTION.TYPE" in overrides)
        # Settings that were once chosen on the test stream stay labelled so, when tuned again.
        label = {"TUNING.SELECTION": "oracle" if cfg.TUNING.SELECTION == "oracle" else selection}
        trials = draw_trials(cfg, budget, overrides, recipe)
        jobs = []
        for number, trial in enumerate(trials, start=1):
            settings = merge(values, stream, label, trial)
            name = f"{path.stem} trial {number}"
            jobs.append(Job(with_extra_layers(name, read_settings(config_of(settings))), settings))
            jobs[-1].check()

        left_out = _FOR_TRIALS_ONLY | (stream.keys() & {"CORRUPTION.TYPE"})
        kept = {key: value for key, value in overrides.items() if key not in left_out}
        earlier_trials = cfg.TUNING.TRIALS if is_as_tuned(cfg) else 0
        history = {"TUNING.TRIALS": earlier_trials + len(trials)}
        tuned = resolve(merge(file, kept, label, history), files)
        searches.append(Search(path.name, _DATA_NAMES[selection], tuned, trials, jobs))
    return searches


def _choose_stream(cfg: CfgNode, on: str | None, names_domains: bool) -> tuple[str, dict[str, Any]]:
    """Return the value of --on that applies, and the settings that make the trials stream that."""
    held_out = list(data_set_class(cfg.CORRUPTION.DATASET).held_out)
    on = on or ("held_out" if held_out else "validation")
    if on != "held_out":
        return on, {"TEST.SPLIT": "validation" if on == "validation" else "test"}
    if not held_out:
        raise InputError(
            f"{cfg.CORRUPTION.DATASET} has no held-out corruptions. Use --on validation."
        )
    domains = cfg.CORRUPTION.TYPE if names_domains else held_out
    if tested := [name for name in domains if name not in held_out]:
        raise InputError(
            f"{', '.join(tested)} is not held out. Choose from {', '.join(held_out)}, or use "
            "--on oracle, which labels every result."
        )
    return on, {"TEST.SPLIT": "test", "CORRUPTION.TYPE": domains}


def show_trials(searches: Sequence[Search]) -> None:
    """Check the names of the domains and models, and print each trial's settings."""
    for search in searches:
        search.jobs[0].check(names=True)
        print(printable(f"{search.file_name}, on {search.data}:"))
        for job, trial in zip(search.jobs, search.trials, strict=True):
            print(f"  {_describe_trial(job, trial)}")


def _describe_trial(job: Job, trial: dict[str, Any]) -> str:
    settings = " ".join(f"{key} {format_value(value)}" for key, value in trial.items())
    return printable(f"{job.name}: {settings or 'the method has nothing to tune'}")


def tune(searches: Sequence[Search], out: Path, options: LaunchOptions) -> bool:
    """Run the trials, and write a tuned copy of each config. Return whether all trials finished."""
    check_writable(out, "--out")
    for path in (out / search.file_name for search in searches):
        if path.exists() and _WRITTEN_BY.encode() not in path.read_bytes().partition(b"\n")[0]:
            raise InputError(f"{path} exists, and tuning did not write it. Choose another --out.")
    jobs = [job for search in searches for job in search.jobs]
    folder = study_folder(jobs, "tuning")
    for search in searches:
        _check_inputs(search)
        _mention_other_trials(search, folder)
    runs = launch(jobs, folder, options)
    counts = show_status(runs, every_job=False)
    for search in searches:
        own, runs = runs[: len(search.jobs)], runs[len(search.jobs) :]
        if all(run.status()[0] == "finished" for run in own):
            _write_best(search, own, out / search.file_name)
    return set(counts) == {"finished"}


def _check_inputs(search: Search) -> None:
    """Refuse missing data or weights once, and say that the trials do not use the usual data."""
    try:
        with logging_to(None):
            prepare(search.jobs[0].cfg, to_run=False)
    except InputError as error:
        raise InputError(
            f"The trials of {search.file_name}, on {search.data}, cannot start. {error} "
            "(--on chooses other data to tune on.)"
        ) from error


def _mention_other_trials(search: Search, folder: Path) -> None:
    """Say so if the folder has trials of another search, which a report on it would show too."""
    own, prefix = {job.key for job in search.jobs}, f"{Path(search.file_name).stem} trial "
    others = [
        key
        for key, job in read_manifest(folder).items()
        if key not in own and job["run"] and job["name"].startswith(prefix)
    ]
    if others:
        warnings.warn(
            f"{folder} also has trials of {search.file_name} from another search, with other "
            f"settings or by an earlier release ({len(others)} of them). They are kept, but are "
            "not among this search's candidates, and are not counted in TUNING.TRIALS.",
            OtherTrialsWarning,
            stacklevel=1,
        )


def _write_best(search: Search, runs: Sequence[JobRun], path: Path) -> None:
    """Print every trial's error, and write the config with the best trial's settings."""
    records = [read_results(run.folder / RESULTS) for run in runs if run.folder]
    errors = [record["mean_error"] for record in records]
    best = errors.index(min(errors))  # A tie goes to the config as it stood.
    for index, (job, trial) in enumerate(zip(search.jobs, search.trials, strict=True)):
        mark = "*" if index == best else " "
        print(f"{mark} {errors[index]:6.2f}%  {_describe_trial(job, trial)}")

    seen = {*search.values.get("TUNING.DOMAINS", ()), *streamed_names(records[0]["domains"])}
    values = search.values | search.trials[best] | {"TUNING.DOMAINS": sorted(seen)}
    values["TUNING.DIGEST"] = tuning_digest(values)
    winner = with_extra_layers(f"trial {best + 1} of {len(errors)}", records[best]["settings"])
    text = config_text(values, f"{_WRITTEN_BY}: {winner}, with {errors[best]:.2f}% error.")
    if path.exists() and path.read_text("utf-8", "replace") != text:
        earlier = path.replace(f"{path}.earlier")
        print(printable(f"the config that was tuned before: {earlier}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
    print(printable(f"tuned config: {path}"))
