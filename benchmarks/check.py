"""How well `cuplot check` chooses, on the suite's streams. Labels only score its choice.

The arguments override suite_short.yaml, whose models and data must be there.
"""

import sys
from itertools import tee
from typing import Any

import torch

from benchmarks._measure import print_table
from benchmarks._streams import model_and_stream, serve
from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.trial import Trial, run_trial
from cuplot_plugin.check.verdict import SOURCE, judge
from cuplot_plugin.sweep.jobs import Job
from cuplot_plugin.sweep.study import read_study

STUDY = "suite_short.yaml"


def main() -> None:
    jobs = read_study(STUDY, sys.argv[1:]).jobs
    shown, kept = tee(_score_choice(job) for job in jobs if job.cfg.MODEL.ADAPTATION != "source")
    print_table("The error of the chosen candidate, in points above two others", shown)
    rows = list(kept)
    close = [row for row in rows if row["Above the best"] <= 1]
    print(f"\nWithin 1 point of the best candidate in {len(close)} of {len(rows)} cells.")
    print(f"At worst {max(row['Above unadapted'] for row in rows):+} against the unadapted model.")


def _score_choice(job: Job) -> dict[str, Any]:
    model, stream = model_and_stream(job.cfg)
    batches, labels = zip(*stream, strict=True)
    overrides, trials = ["TEST.BATCH_SIZE", str(job.cfg.TEST.BATCH_SIZE)], list[Trial]()
    for candidate in candidates((), overrides, bool(batch_norm_layers(model))):
        trials.append(run_trial(candidate, serve(model, candidate.cfg), batches, trials))
    verdict, truth = judge(trials), torch.cat(labels)
    errors = [100 * float((t.predicted != truth)[truth >= 0].float().mean()) for t in trials]
    return {
        "Stream": job.name,
        "Verdict": verdict.answer,
        "Choice": trials[verdict.chosen].candidate.config,
        "Above the best": round(errors[verdict.chosen] - min(errors), 2),
        "Above unadapted": round(errors[verdict.chosen] - errors[SOURCE], 2),
        "Errors": ", ".join(f"{error:.2f}" for error in errors),
    }


if __name__ == "__main__":
    main()
