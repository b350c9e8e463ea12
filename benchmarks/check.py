"""How well `cuplot check` chooses, on the suite's streams. Labels only score its choice.

The arguments override suite_short.yaml, whose models and data must be there.
"""

import sys
from functools import partial

import torch

from benchmarks._measure import print_row
from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.trial import Trial, try_out
from cuplot_plugin.check.verdict import judge
from cuplot_plugin.config.build import build_method
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.experiment.prepare import prepare
from cuplot_plugin.serving.session import Session
from cuplot_plugin.sweep.jobs import Job
from cuplot_plugin.sweep.study import read_study

STUDY = "suite_short.yaml"


def main() -> None:
    print_row(
        "Stream", "Verdict", "Choice", "Less the best", "Less unadapted", "Errors", header=True
    )
    jobs = [job for job in read_study(STUDY, sys.argv[1:]).jobs if _is_a_cell(job)]
    outcomes = [_outcome(job) for job in jobs]
    close = sum(regret <= 1 for regret, _ in outcomes)
    print(
        f"Within 1 point of the best candidate in {close} of {len(jobs)} cells. "
        f"At worst {max(harm for _, harm in outcomes):+.2f} against the unadapted model."
    )


def _is_a_cell(job: Job) -> bool:
    return bool(job.cfg.MODEL.ADAPTATION != "source")


def _outcome(job: Job) -> tuple[float, float]:
    """The choice's error less the best candidate's, and less the unadapted model's."""
    run, size = prepare(job.cfg, to_run=False), job.cfg.TEST.BATCH_SIZE
    model, trials = run.method.model, list[Trial]()
    stream = [
        batch
        for segment in run.segments
        for batch in load(segment.samples, in_order(segment.batches(size)), run.frame, 0)
    ]
    for one in candidates((), ["TEST.BATCH_SIZE", str(size)], bool(batch_norm_layers(model))):
        method = Session(model, partial(build_method, one.cfg, name=one.cfg.MODEL.ADAPTATION))
        trials.append(try_out(one, method, (x for x, _ in stream), trials[0] if trials else None))
        method.unwrap()
    verdict, labels = judge(trials), torch.cat([labels for _, labels in stream])
    errors = [100 * float((t.predicted != labels)[labels >= 0].float().mean()) for t in trials]
    regret, harm = (errors[verdict.chosen] - other for other in (min(errors), errors[0]))
    listed = ", ".join(f"{error:.2f}" for error in errors)
    choice = trials[verdict.chosen].candidate.config
    print_row(job.name, verdict.answer, choice, f"{regret:.2f}", f"{harm:+.2f}", listed)
    return regret, harm


if __name__ == "__main__":
    main()
