"""The run loop: one method on one stream. Labels go no further than this file."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin._files import write_json
from cuplot_plugin.config._build import changed_settings
from cuplot_plugin.data._stream import Segment, batches
from cuplot_plugin.experiment._log import logging_to
from cuplot_plugin.experiment._prepare import Prepared, prepare
from cuplot_plugin.experiment._record import RESULTS, error_rate, make_record, run_folder

_logger = logging.getLogger(__name__)


def run_experiment(cfg: CfgNode) -> Path:
    """Run the config, and return the path of its results.json."""
    with logging_to(None):
        run = prepare(cfg)
        folder = run_folder(cfg, run)
        folder.mkdir(parents=True, exist_ok=True)
        with logging_to(folder / "log.txt"):
            _log_start(cfg, run)
            start = time.perf_counter()
            domains = _evaluate(cfg, run)
            write_json(
                folder / RESULTS, make_record(cfg, run, domains, time.perf_counter() - start)
            )
            _logger.info("results: %s", folder / RESULTS)
            _log_summary(domains)
    return folder / RESULTS


def _evaluate(cfg: CfgNode, run: Prepared) -> list[dict[str, Any]]:
    domains = []
    total = sum(len(segment.order) for segment in run.segments)
    with tqdm(total=total, unit="image", leave=False, disable=None) as progress:
        for segment in run.segments:
            progress.set_description(f"{segment.name}{segment.severity}", refresh=False)
            if segment.reset:
                run.method.reset()
            domain = _evaluate_segment(cfg, run, segment, progress.update)
            _log_domain(cfg.CORRUPTION.DATASET, domain)
            domains.append(domain)
    return domains


def _evaluate_segment(
    cfg: CfgNode, run: Prepared, segment: Segment, advance: Callable[[int], object]
) -> dict[str, Any]:
    # Samples, errors and predictions that are not finite, for each corruption in the segment.
    counts = torch.zeros(len(segment.corruptions), 3, dtype=torch.long)
    stream = batches(run.data, segment, cfg.TEST.BATCH_SIZE, cfg.TEST.NUM_WORKERS)
    for number, (images, labels, corruptions) in enumerate(stream, start=1):
        severities = torch.full((len(images),), segment.severity)
        logits = run.method(images.to(run.device, non_blocking=True), severities).cpu()
        failed = ~logits.isfinite().all(1)
        wrong = failed | (logits.argmax(1) != labels)
        counts.index_add_(0, corruptions, torch.stack([torch.ones_like(labels), wrong, failed], 1))
        advance(len(images))
        if cfg.PRINT_EVERY > 0 and number % cfg.PRINT_EVERY == 0:
            samples, errors, _ = counts.sum(0).tolist()
            _logger.info(
                f"#batches={number:<6} #samples={samples:<9} error = {errors / samples:.2%}"
            )

    def entry(name: str, row: torch.Tensor) -> dict[str, Any]:
        numbers = zip(("samples", "errors", "non_finite"), row.tolist(), strict=True)
        return {"name": name, "severity": segment.severity, **dict(numbers)}

    domain = entry(segment.name, counts.sum(0))
    if segment.name not in segment.corruptions:
        domain["parts"] = list(map(entry, segment.corruptions, counts))
    return domain


def _log_start(cfg: CfgNode, run: Prepared) -> None:
    _logger.info(
        f"{cfg.MODEL.ADAPTATION} on {cfg.MODEL.ARCH}: {cfg.SETTING}, batch {cfg.TEST.BATCH_SIZE}, "
        f"seed {cfg.RNG_SEED}, predicting {run.method._timing} the update, on {run.device}"
    )
    _logger.info(f"data: {run.data.folder} ({run.data_record['origin']})")
    if ignored := changed_settings(cfg)[1]:
        _logger.warning(f"{cfg.MODEL.ADAPTATION} does not use {', '.join(ignored)}")


def _log_domain(dataset: str, domain: dict[str, Any]) -> None:
    _logger.info(
        f"{dataset} error % [{domain['name']}{domain['severity']}]"
        f"[#samples={domain['samples']}]: {error_rate(domain):.2%}"
    )
    for part in domain.get("parts", ()):
        if part["samples"]:
            _logger.info(f"{part['name']:<20} error: {error_rate(part):.2%}")
    if domain["non_finite"]:
        _logger.warning(f"{domain['non_finite']} predictions were not finite, and count as errors")


def _log_summary(domains: list[dict[str, Any]]) -> None:
    line = f"mean error: {fmean(map(error_rate, domains)):.2%}"
    if hardest := [domain for domain in domains if domain["severity"] == 5]:
        line += f", mean error at 5: {fmean(map(error_rate, hardest)):.2%}"
    _logger.info(line)
