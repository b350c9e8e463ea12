"""A run's log, in the host benchmark's format, for standard output and the run's folder."""

import logging
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.local_imports import is_installed
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.config.build import ignored_keys, is_as_tuned
from cuplot_plugin.experiment.prepare import Experiment
from cuplot_plugin.storage.results import error_rate, name_of

_ENOUGH_TO_JUDGE = 500  # After so many predictions, accuracy at chance is no accident.
_logger = logging.getLogger(__name__)
_FORMAT = logging.Formatter(
    "[%(asctime)s] [%(filename)s: %(lineno)4d]: %(message)s", "%y/%m/%d %H:%M:%S"
)


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stdout)
        sys.stdout.flush()


@contextmanager
def logging_to(path: Path | None, append: bool = False) -> Iterator[None]:
    """Send the log to a file, or without a path to standard output.

    A file gets every logger's lines. The terminal gets ours and the user's, and others' warnings.
    """
    mode = "a" if append else "w"
    handler = _AboveProgressBar() if path is None else logging.FileHandler(path, mode, "utf-8")
    handler.setFormatter(_FORMAT)
    handler.setLevel(logging.INFO)
    if path is None:
        handler.addFilter(_is_for_the_terminal)
    root = logging.getLogger()
    level = root.level
    root.setLevel(min(level, logging.INFO))
    root.addHandler(handler)
    try:
        with closing(handler):
            yield
    finally:
        root.removeHandler(handler)
        root.setLevel(level)


def _is_for_the_terminal(record: logging.LogRecord) -> bool:
    is_ours = record.name.partition(".")[0] == "cuplot_plugin"
    return is_ours or record.levelno >= logging.WARNING or not is_installed(Path(record.pathname))


def log_start(experiment: Experiment) -> None:
    cfg, data, source = experiment.cfg, experiment.data, experiment.source
    _logger.info(
        f"{cfg.MODEL.ADAPTATION} on {cfg.MODEL.ARCH}: {cfg.SETTING}, batch {cfg.TEST.BATCH_SIZE}, "
        f"seed {cfg.RNG_SEED}, predicting {experiment.method.status().predicts} the update, "
        f"on {experiment.device}"
    )
    _logger.info(f"data: {data.folder} ({experiment.fingerprint['data']['origin']})")
    if source is not None:
        _logger.info(f"the method first learns from {len(source.samples)} source images")
    if experiment.reference is not None:
        _logger.info(f"its reference is {int(experiment.reference.count)} source images")
    log_ignored(cfg)
    if not is_as_tuned(cfg):
        _logger.warning("the config was tuned with another method or other options than these")


def log_ignored(cfg: CfgNode) -> None:
    if ignored := ignored_keys(cfg):
        _logger.warning(f"{cfg.MODEL.ADAPTATION} does not use {', '.join(ignored)}")


def log_progress(cfg: CfgNode, number: int, before: int, counts: Tensor, classes: int) -> None:
    """Log a domain's batch `number`. It had `before` samples before it, and now has `counts`."""
    samples, errors, _ = counts.sum(0).tolist()
    if samples and cfg.PRINT_EVERY > 0 and number % cfg.PRINT_EVERY == 0:
        _logger.info(f"#batches={number:<6} #samples={samples:<9} error = {errors / samples:.2%}")
    guessed = samples / classes  # Guessing gets so many right, give or take the square root.
    if before < _ENOUGH_TO_JUDGE <= samples and samples - errors < guessed + 2 * guessed**0.5:
        _logger.warning(
            f"{errors / samples:.0%} of this domain's first {samples} predictions are wrong, which "
            "looks like chance. Unless the shift is that strong, check the weights, the order of "
            "the classes, and MODEL.MEAN and MODEL.STD: a model gets RGB in [0, 1]."
        )


def log_domain(cfg: CfgNode, domain: dict[str, Any]) -> None:
    _logger.info(
        f"{DATA_SETS.name_of(cfg.CORRUPTION.DATASET)} error % [{name_of(domain)}]"
        f"[#samples={domain['samples']}]: {error_rate(domain):.2%}"
    )
    for part in domain.get("parts", ()):
        if part["samples"]:
            name = part["name"] if domain["severity"] else name_of(part)
            _logger.info(f"{name:<20} error: {error_rate(part):.2%}")
    if domain["non_finite"]:
        _logger.warning(f"{domain['non_finite']} predictions were not finite, and count as errors")
    if domain["collapsed"]:
        _logger.warning("predictions collapsed to a few classes in this domain")


def log_unlearned(samples: int) -> None:
    if samples:
        _logger.warning(
            f"{samples} samples were not learned from, as their predicted classes were too uneven "
            "for ROBUST.MOST_IMBALANCE"
        )


def log_end(results: Path, domains: list[dict[str, Any]]) -> None:
    _logger.info(f"results: {results}")
    line = f"mean error: {fmean(map(error_rate, domains)):.2%}"
    if hardest := [domain for domain in domains if domain["severity"] == 5]:
        line += f", mean error at 5: {fmean(map(error_rate, hardest)):.2%}"
    _logger.info(line)
