"""The run loop: one method on one stream, from wherever it last stopped."""

import logging
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.modules import to_device
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.samples import Indices
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.experiment.code import keep_code
from cuplot_plugin.experiment.prepare import Prepared, prepare, with_source
from cuplot_plugin.experiment.record import make_record, peak_memory_bytes, run_folder
from cuplot_plugin.experiment.resume import Saver, State, is_locked, locked, remove_leftovers
from cuplot_plugin.experiment.tally import Tally
from cuplot_plugin.experiment.trace import write_trace
from cuplot_plugin.storage.files import write_json
from cuplot_plugin.storage.results import RESULTS, TRACE, read_results, replace_description
from cuplot_plugin.storage.tensor_files import read_tensors

STATE, LOCK = "state.safetensors", ".lock"
_logger = logging.getLogger(__name__)


def run_experiment(cfg: CfgNode, rerun: bool = False) -> Path:
    """Run the config, unless it has been run. Returns the path of its results.json."""
    with log.logging_to(None), checks.advice_on_memory(cfg):
        run = prepare(cfg)
        folder = run_folder(cfg, run.fingerprint)
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / LOCK, str(folder)):
            for name in (RESULTS, TRACE):
                remove_leftovers(folder / name)
            if rerun:
                (folder / STATE).unlink(missing_ok=True)
            if is_finished(folder) and not rerun:
                domains = read_results(folder / RESULTS)["domains"]
                _logger.info("finished already; --rerun repeats it")
                describe_anew(folder, cfg.DESC)
                for domain in domains:
                    log.log_domain(DATA_SETS.name_of(cfg.CORRUPTION.DATASET), domain)
                log.log_end(folder / RESULTS, domains)
            else:
                with log.logging_to(folder / "log.txt", append=(folder / STATE).exists()):
                    _Run(cfg, run, folder).finish()
    return folder / RESULTS


def is_finished(folder: Path) -> bool:
    """A state beside a record is that of a repeat, whose record will replace it."""
    return (folder / RESULTS).exists() and not (folder / STATE).exists()


def describe_anew(folder: Path, description: str) -> None:
    """DESC makes no other run, so a finished one takes it. Without one, it keeps its own."""
    earlier = read_results(folder / RESULTS)["config"].get("DESC", "")
    if description not in ("", earlier):
        replace_description(folder / RESULTS, description)
        _logger.info(f"the DESC of {folder.name} was {earlier!r}, and is now {description!r}")


def set_aside(folder: Path, suffix: str = "earlier") -> None:
    """So that it starts again. The record is kept, where no report finds it."""
    if not is_locked(folder / LOCK):
        (folder / STATE).unlink(missing_ok=True)
        if (folder / RESULTS).exists():
            (folder / RESULTS).replace(folder / f"{RESULTS}.{suffix}")


class _Run:
    def __init__(self, cfg: CfgNode, run: Prepared, folder: Path) -> None:
        self._cfg, self._run, self._folder = cfg, run, folder
        log.log_start(cfg, run)
        keep_code(cfg, folder)
        if run.device.type != "cpu":  # so that no kernel is compiled or tuned inside a timed batch
            size = min(cfg.TEST.BATCH_SIZE, max(len(segment.order) for segment in run.segments))
            checks.rehearse(run.method, size, run.side, run.device)
        self._method = with_source(cfg, run)
        self._tally = Tally(run.segments, cfg.TEST.BATCH_SIZE)
        self._course: dict[str, Any] = {
            "predict": self._method.status().predicts,
            "skipped_updates": 0,
            "unlearned_samples": 0,
            "score_backends": [],
            "resumed": 0,
            "peak_memory_bytes": 0,
        }
        if (folder / STATE).exists():
            self._restore(*read_tensors(folder / STATE, "Start the run again with --rerun."))

    def finish(self) -> None:
        run, tally, folder = self._run, self._tally, self._folder
        sizes = [len(b) for s in run.segments for b in s.batches(self._cfg.TEST.BATCH_SIZE)]
        total, done = sum(sizes), sum(sizes[: int(tally.position)])
        with Saver(folder / STATE, self._state) as saver:
            with tqdm(total=total, initial=done, unit="image", leave=False, disable=None) as bar:
                for at in range(len(run.segments)):
                    if tally.position < tally.starts[at + 1]:
                        self._run_segment(at, saver, bar)
                        saver.pause(save=True)
            domains = [tally.domain(at) for at in range(len(run.segments))]
            seconds = round(float(tally.batches[:, 3].sum()), 3)
            course: dict[str, Any] = self._noted() | {"seconds": seconds}
            for at, (total, samples) in course.pop("shift", {}).items():
                domains[int(at)]["shift"] = round(total / samples, 4)
            if "class_samples" in domains[0]:
                course["class_names"] = run.data.class_names
            write_trace(folder / TRACE, self._cfg, run, tally)
            record = make_record(self._cfg, run.fingerprint, domains, course, run.device)
            write_json(folder / RESULTS, record)
            (folder / STATE).unlink()
        log.log_unlearned(self._course["unlearned_samples"])
        log.log_end(folder / RESULTS, domains)

    def _run_segment(self, at: int, saver: Saver, bar: "tqdm[Any]") -> None:
        cfg, run, tally, segment = self._cfg, self._run, self._tally, self._run.segments[at]
        bar.set_description(domain_name(segment.name, segment.severity), refresh=False)
        done = int(tally.position) - tally.starts[at]
        if segment.reset and not done:
            self._method.reset()
        left = segment.batches(cfg.TEST.BATCH_SIZE)[done:]
        pinned = run.device.type == "cuda"
        loaded = load(segment.samples, in_order(left), run.frame, cfg.TEST.NUM_WORKERS, pinned)
        # `left` comes first, so that zip ends before it asks for a pause and a batch in vain.
        batches = zip(left, saver.between_batches(loaded), strict=False)
        for number, (index, (images, labels)) in enumerate(batches, start=done + 1):
            before = int(tally.counts[at, :, 0].sum())
            result = self._run_batch(at, index, images, labels)
            if cfg.TEST.KEEP_SAMPLES and number == 1 and len(images) > 1:
                tally.keep_strips(result.admissions, images)
            bar.update(len(images))
            log.log_progress(cfg, number, before, tally.counts[at], run.data.classes)
        log.log_domain(DATA_SETS.name_of(cfg.CORRUPTION.DATASET), tally.domain(at))

    def _run_batch(self, at: int, index: Indices, images: Tensor, labels: Tensor) -> BatchResult:
        method, tally, segment = self._method, self._tally, self._run.segments[at]
        parts = torch.from_numpy(segment.samples.locate(index)[0])
        severities = torch.tensor([severity for _, severity in segment.parts])[parts]
        start = time.perf_counter()
        batch = method.finite_batch(to_device(images, self._run.device), severities)
        result = method.forward_finite(batch)
        status, course = method.status(), self._course
        tally.count(at, parts, result, labels, time.perf_counter() - start)
        tally.count_stages(result.admissions, labels)
        tally.collapsed[at] |= status.collapsed
        course["skipped_updates"] += result.skipped_updates
        course["unlearned_samples"] += result.too_imbalanced
        if status.shift is not None:  # by segment: its sum over the samples, and their number
            sums = course.setdefault("shift", {}).setdefault(str(at), [0, 0])
            sums[:] = sums[0] + status.shift * len(index), sums[1] + len(index)
        course["score_backends"] = sorted({*course["score_backends"], *result.backends})
        return result

    def _noted(self) -> dict[str, Any]:
        course = self._course
        peak = peak_memory_bytes(self._run.device)
        course["peak_memory_bytes"] = max(course["peak_memory_bytes"], peak)
        return course

    def _state(self) -> State:
        tensors = self._method.state_dict(prefix="method.") | self._tally.state_dict(
            prefix="tally."
        )
        tensors["random.cpu"] = torch.get_rng_state()  # for a model that draws numbers itself
        if self._run.device.type == "cuda":
            tensors["random.cuda"] = torch.cuda.get_rng_state()
        return tensors, {"course": self._noted()}

    def _restore(self, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
        for prefix, module in (("method.", self._method), ("tally.", self._tally)):
            own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            module.load_state_dict(own)
        torch.set_rng_state(tensors["random.cpu"])
        if self._run.device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"])
        self._course |= note["course"] | {"resumed": note["course"]["resumed"] + 1}
        _logger.info(f"continuing at batch {int(self._tally.position)} of {self._tally.starts[-1]}")
