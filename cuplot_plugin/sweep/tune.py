"""`cuplot tune`: choose each config's settings away from the test stream, at one budget for all."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import is_as_tuned
from cuplot_plugin.config.load import config_of, config_text, merge, read_file, resolve
from cuplot_plugin.config.own_keys import tuning_digest
from cuplot_plugin.data.sets.registry import data_set_class
from cuplot_plugin.experiment.checks import check_writable
from cuplot_plugin.storage.files import write_text
from cuplot_plugin.storage.results import RESULTS, read_results, streamed_names
from cuplot_plugin.sweep.jobs import MAX_JOBS, Job, Placed
from cuplot_plugin.sweep.launch import Where, folder_of, launch, show_status
from cuplot_plugin.sweep.search import trials

# Overrides of these shape the trials, and stay out of the tuned config.
_FOR_TRIALS = {
    *("CORRUPTION.NUM_EX", "RNG_SEED"),
    *("SAVE_DIR", "DEVICE", "TEST.NUM_WORKERS", "PRINT_EVERY"),
}
_WRITTEN_BY = "Written by `cuplot tune`"


@dataclass(frozen=True)
class _Search:
    out: Path
    values: dict[str, Any]  # of the tuned config, but for the choice
    trials: list[dict[str, Any]]
    jobs: list[Job]


def tune(
    configs: Sequence[str],
    forced: dict[str, Any],
    on: str | None,
    budget: int,
    out: Path,
    where: Where,
) -> bool:
    """Write a tuned copy of each config into `out`. Returns whether every trial finished."""
    if not 0 < budget * len(configs) <= MAX_JOBS:
        raise InputError(f"That is {budget * len(configs):,} trials. Ask for 1 to {MAX_JOBS:,}.")
    check_writable(out, "--out")
    files = [read_file(name) for name in configs]
    searches = [
        _search(out / Path(name).name, *_apart(written, forced, files), on, budget)
        for name, written in zip(configs, files, strict=True)
    ]
    if len({search.out for search in searches}) < len(searches):
        raise InputError(f"Two configs would have one name in {out}. Tune them apart.")
    jobs = [job for search in searches for job in search.jobs]
    for job in jobs:
        job.check()
    placed = launch(jobs, folder_of(jobs, "tuning"), where)
    counts, left = show_status(placed, every_job=False), iter(placed)
    for search in searches:
        own = [next(left) for _ in search.jobs]
        if all(job.state()[0] == "finished" for job in own):
            _choose(search, own)
    return set(counts) == {"finished"}


def _apart(
    written: dict[str, Any], forced: dict[str, Any], files: list[dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A file's values and the overrides, both resolve by the method that they name together."""
    values = resolve(merge(written, forced), files)
    kept = {key: written[key] if key in forced else values[key] for key in written if key in values}
    return kept, {key: values[key] for key in forced if key in values}


def _search(
    path: Path, written: dict[str, Any], forced: dict[str, Any], on: str | None, budget: int
) -> _Search:
    cfg = config_of(values := merge(written, forced))
    if path.exists() and _WRITTEN_BY.encode() not in path.read_bytes().partition(b"\n")[0]:
        raise InputError(f"{path} exists, and tuning did not write it. Choose another --out.")
    held_out = list(data_set_class(cfg.CORRUPTION.DATASET).held_out)
    on = on or ("held_out" if held_out else "validation")
    stream: dict[str, Any] = {"TEST.SPLIT": "validation" if on == "validation" else "test"}
    kept = {key: value for key, value in forced.items() if key not in _FOR_TRIALS}
    if on == "held_out":
        if not held_out:
            raise InputError(
                f"{cfg.CORRUPTION.DATASET} has no held-out corruptions. Use --on validation."
            )
        stream["CORRUPTION.TYPE"] = kept.pop("CORRUPTION.TYPE", held_out)
        if tested := [name for name in stream["CORRUPTION.TYPE"] if name not in held_out]:
            raise InputError(
                f"{', '.join(tested)} is not held out. Choose from {', '.join(held_out)}, or use "
                "--on oracle, which labels every result."
            )
    # A label is for good: what was chosen on the test stream stays in the config that is tuned on.
    label = {"TUNING.SELECTION": "oracle" if "oracle" in (on, cfg.TUNING.SELECTION) else on}
    tried = trials(cfg, budget, set(forced))
    jobs = [
        Job(f"{path.stem} trial {number}", merge(values, stream, label, trial))
        for number, trial in enumerate(tried, start=1)
    ]
    history = {
        "TUNING.TRIALS": cfg.TUNING.TRIALS * is_as_tuned(cfg) + len(tried),
        "TUNING.DOMAINS": cfg.TUNING.DOMAINS,
    }
    return _Search(path, merge(written, kept, label, history), tried, jobs)


def _choose(search: _Search, placed: Sequence[Placed]) -> None:
    records = [read_results(job.folder / RESULTS) for job in placed if job.folder]
    errors = [record["mean_error"] for record in records]
    seen = {*search.values["TUNING.DOMAINS"], *streamed_names(records[0]["domains"])}
    values = search.values | {"TUNING.DOMAINS": sorted(seen)}
    best = errors.index(min(errors))  # a tie goes to the config as it stood
    for number, (trial, error) in enumerate(zip(search.trials, errors, strict=True)):
        settings = " ".join(f"{key} {value}" for key, value in trial.items())
        print(printable(f"{'*' * (number == best):1} {error:6.2f}%  {search.out.stem} {settings}"))
    search.out.parent.mkdir(parents=True, exist_ok=True)
    comment = f"{_WRITTEN_BY}: trial {best + 1} of {len(errors)}, with {errors[best]:.2f}% error."
    values |= search.trials[best]
    write_text(search.out, config_text(values | {"TUNING.DIGEST": tuning_digest(values)}, comment))
    print(f"tuned config: {search.out}")
