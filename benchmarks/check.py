"""How well `cuplot check` chooses, and how well accuracy is estimated, on the suite's streams.

The stream's labels only score the results. The arguments override suite_short.yaml, whose models
and data must be there. With SOURCE.REFERENCE 256, each job has so many labelled clean images that
its model was not trained on. For MobileNetV3, name a folder of such images in SOURCE.DIR.
"""

import sys
from collections.abc import Sequence
from itertools import tee
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from benchmarks._jobs import held_out_images
from benchmarks._measure import print_table
from benchmarks._streams import model_and_stream, serve
from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.trial import Trial, run_trial
from cuplot_plugin.check.verdict import AUTO, SOURCE, has_drifted, judge
from cuplot_plugin.monitoring.comparison import WINDOW
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.sweep.jobs import Job
from cuplot_plugin.sweep.study import read_study

STUDY = "suite_short.yaml"
_ESTIMATES = "Estimate: unadapted", "Estimate: adapted"


def main() -> None:
    jobs = read_study(STUDY, sys.argv[1:]).jobs
    shown, kept = tee(_run(job) for job in jobs if job.cfg.MODEL.ADAPTATION != "source")
    print_table("The chosen candidate's error above two others, and the estimates' errors", shown)
    print_summary(list(kept))


def print_summary(rows: Sequence[dict[str, Any]]) -> None:
    close = [row for row in rows if row["Above the best"] <= 1]
    print(f"\nWithin 1 point of the best candidate in {len(close)} of {len(rows)} cells.")
    print(f"At worst {max(row['Above unadapted'] for row in rows):+} against the unadapted model.")
    for column in _ESTIMATES:
        if errors := [row[column] for row in rows if row[column] is not None]:
            print(f"{column}: a mean absolute error of {fmean(errors):.1f} points.")


def score(name: str, trials: Sequence[Trial], truth: Tensor) -> dict[str, Any]:
    verdict, statuses = judge(trials), trials[AUTO].statuses
    errors = [100 * float((t.predicted != truth)[truth >= 0].float().mean()) for t in trials]
    return {
        "Stream": name,
        "Drifted": has_drifted(trials),
        "Verdict": verdict.answer,
        "Choice": trials[verdict.chosen].candidate.config,
        "Above the best": round(errors[verdict.chosen] - min(errors), 2),
        "Above unadapted": round(errors[verdict.chosen] - errors[SOURCE], 2),
        "Errors": ", ".join(f"{error:.2f}" for error in errors),
        "Fell back": any(status.fallen_back for status in statuses),
        _ESTIMATES[0]: _error_of_estimate(trials, SOURCE, "source_accuracy", truth),
        _ESTIMATES[1]: _error_of_estimate(trials, AUTO, "adapted_accuracy", truth),
    }


def _error_of_estimate(
    trials: Sequence[Trial], index: int, field: str, truth: Tensor
) -> float | None:
    """Return the status's mean absolute error, over full windows. Junk is never right."""
    is_right = (trials[index].predicted == truth).float()
    errors = [
        abs(estimate - float(is_right[status.seen - WINDOW : status.seen].mean()))
        for status in trials[AUTO].statuses
        if status.seen >= WINDOW and (estimate := getattr(status, field)) is not None
    ]
    return round(100 * fmean(errors), 1) if errors else None


def _run(job: Job) -> dict[str, Any]:
    model, stream = model_and_stream(job.cfg)
    batches, labels = zip(*stream, strict=True)
    reference = Reference.of(model, held_out_images(job.cfg)) if job.cfg.SOURCE.REFERENCE else None
    overrides, trials = ["TEST.BATCH_SIZE", str(job.cfg.TEST.BATCH_SIZE)], list[Trial]()
    for index, candidate in enumerate(candidates((), overrides, bool(batch_norm_layers(model)))):
        session = serve(model, candidate.cfg, reference if index == AUTO else None)
        trials.append(run_trial(candidate, session, batches, trials))
    return score(job.name, trials, torch.cat(labels))


if __name__ == "__main__":
    main()
