"""The run loop: one method on one stream, from wherever it last stopped."""

import logging
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm
from yacs.config import CfgNode

from cuplot_plugin.base.modules import to_device
from cuplot_plugin.base.status import BatchResult
from cuplot_plugin.base.text import domain_name
from cuplot_plugin.config.build import build_method
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.samples import Indices
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.experiment.board import Board
from cuplot_plugin.experiment.checkpointer import Checkpointer, State
from cuplot_plugin.experiment.code import keep_code
from cuplot_plugin.experiment.forgetting import clean_images, frozen_error
from cuplot_plugin.experiment.metrics import Metrics
from cuplot_plugin.experiment.outputs import Outputs
from cuplot_plugin.experiment.passes import count_trainable
from cuplot_plugin.experiment.prepare import Experiment, prepare
from cuplot_plugin.experiment.record import make_record, peak_memory_bytes, run_folder
from cuplot_plugin.experiment.trace import write_trace
from cuplot_plugin.storage.files import remove_leftovers, write_json
from cuplot_plugin.storage.locks import is_locked, lock_or_refuse
from cuplot_plugin.storage.migrations import migrate_run_state
from cuplot_plugin.storage.results import (
    PREDICTIONS,
    RESULTS,
    TRACE,
    read_results,
    replace_description,
)
from cuplot_plugin.storage.tensor_files import read_tensors

STATE, LOCK = "state.safetensors", ".lock"
_ATTRIBUTES = "attributes."
_logger = logging.getLogger(__name__)


def run_experiment(cfg: CfgNode, rerun: bool = False) -> Path:
    """Run the config, unless it has been run, and return the path of its results.json."""
    with log.logging_to(None), checks.advice_on_memory(cfg):
        experiment = prepare(cfg)
        folder = run_folder(cfg, experiment.fingerprint)
        folder.mkdir(parents=True, exist_ok=True)
        with lock_or_refuse(folder / LOCK, str(folder)):
            for name in (RESULTS, TRACE, PREDICTIONS):
                remove_leftovers(folder / name)
            if rerun:
                (folder / STATE).unlink(missing_ok=True)
            if rerun or not is_finished(folder):
                with log.logging_to(folder / "log.txt", append=(folder / STATE).exists()):
                    _Run(experiment, folder).finish()
            else:
                domains = read_results(folder / RESULTS)["domains"]
                _logger.info("finished already; --rerun repeats it")
                update_description(folder, cfg.DESC)
                for domain in domains:
                    log.log_domain(cfg, domain)
                log.log_end(folder / RESULTS, domains)
    return folder / RESULTS


def is_finished(folder: Path) -> bool:
    """Return whether there is a record and no state, which would be that of a repeat."""
    return (folder / RESULTS).exists() and not (folder / STATE).exists()


def update_description(folder: Path, description: str) -> None:
    """Give a finished run a new DESC, if there is one. DESC is no part of a run's identity."""
    earlier = read_results(folder / RESULTS)["config"].get("DESC", "")
    if description not in ("", earlier):
        replace_description(folder / RESULTS, description)
        _logger.info(f"the DESC of {folder.name} was {earlier!r}, and is now {description!r}")


def set_aside(folder: Path, suffix: str = "earlier") -> None:
    """Make an idle run start again. Its record is kept, under a name that reports ignore."""
    if not is_locked(folder / LOCK):
        (folder / STATE).unlink(missing_ok=True)
        if (folder / RESULTS).exists():
            (folder / RESULTS).replace(folder / f"{RESULTS}.{suffix}")


class _Run:
    def __init__(self, experiment: Experiment, folder: Path) -> None:
        cfg, method, device = experiment.cfg, experiment.method, experiment.device
        log.log_start(experiment)
        keep_code(cfg, folder)
        if device.type != "cpu":  # No kernel should be compiled or tuned inside a timed batch.
            size = min(cfg.TEST.BATCH_SIZE, max(len(s.order) for s in experiment.segments))
            checks.dry_run(method, size, experiment.side, device)
        if experiment.source is not None:  # Learning from it may take long, so it comes last.
            data = experiment.source, experiment.reference
            method = build_method(cfg, method.model, cfg.MODEL.ADAPTATION, *data)
        self._cfg, self._experiment, self._folder, self._method = cfg, experiment, folder, method
        self._metrics = Metrics(experiment.segments, cfg.TEST.BATCH_SIZE)
        self._outputs = Outputs(experiment.segments, experiment.data.classes, cfg.TEST.SAVE_LOGITS)
        self._saved_modules = {
            "method.": method,
            "tally.": self._metrics,
            "outputs.": self._outputs,
        }
        self._clean_images = clean_images(experiment)
        if (folder / STATE).exists():
            self._load_state(*read_tensors(folder / STATE, "Start the run again with --rerun."))

    def finish(self) -> None:
        """Run the rest of the stream, and write the trace and the record."""
        experiment, metrics, folder = self._experiment, self._metrics, self._folder
        sizes = self._batch_sizes()
        total, done = sum(sizes), sum(sizes[: int(metrics.position)])
        self._board = Board(folder, done, self._cfg.TENSORBOARD)
        with Checkpointer(folder / STATE, self._state) as checkpointer, closing(self._board):
            if not done and not metrics.totals["clean_errors"]:
                self._test_on_clean_images(0)
            with tqdm(total=total, initial=done, unit="image", leave=False, disable=None) as bar:
                for index in range(len(experiment.segments)):
                    if metrics.position < metrics.first_batches[index + 1]:
                        self._run_segment(index, checkpointer, bar)
                        self._test_on_clean_images(sum(sizes[: int(metrics.position)]))
                        checkpointer.save()
            self._note_peak_memory()
            write_trace(folder / TRACE, experiment, metrics)
            self._outputs.write(folder / PREDICTIONS)
            record = make_record(experiment, self._summary())
            write_json(folder / RESULTS, record)
            (folder / STATE).unlink()
        log.log_unlearned(record["unlearned_samples"])
        log.log_end(folder / RESULTS, record["domains"])

    def _batch_sizes(self) -> list[int]:
        size = self._cfg.TEST.BATCH_SIZE
        return [
            len(rows) for segment in self._experiment.segments for rows in segment.batches(size)
        ]

    def _run_segment(self, index: int, checkpointer: Checkpointer, bar: "tqdm[Any]") -> None:
        cfg, experiment, metrics = self._cfg, self._experiment, self._metrics
        segment = experiment.segments[index]
        done = int(metrics.position) - metrics.first_batches[index]
        bar.set_description(domain_name(segment.name, segment.severity), refresh=False)
        if segment.reset and not done:
            self._method.reset()
        remaining = segment.batches(cfg.TEST.BATCH_SIZE)[done:]
        workers, pinned = cfg.TEST.NUM_WORKERS, experiment.device.type == "cuda"
        loaded = load(segment.samples, in_order(remaining), experiment.frame, workers, pinned)
        # With `remaining` first, zip ends without asking the checkpointer for one batch too many.
        batches = zip(remaining, checkpointer.between_batches(loaded), strict=False)
        for number, (rows, (images, labels)) in enumerate(batches, start=done + 1):
            before = int(metrics.counts[index, :, 0].sum())
            result = self._run_batch(index, rows, images, labels)
            if cfg.TEST.KEEP_SAMPLES and number == 1 and len(images) > 1:
                metrics.keep_strips(result.admissions, images)
            bar.update(len(images))
            log.log_progress(cfg, number, before, metrics.counts[index], experiment.data.classes)
        log.log_domain(cfg, metrics.domain(index))

    def _run_batch(self, index: int, rows: Indices, images: Tensor, labels: Tensor) -> BatchResult:
        method, segment = self._method, self._experiment.segments[index]
        parts = torch.from_numpy(segment.samples.locate(rows)[0])
        severities = torch.tensor([severity for _, severity in segment.parts])[parts]
        totals, budget = self._metrics.totals, self._cfg.TEST.BUDGET
        spent = totals["forward_passes"] + totals["backward_passes"]
        may_adapt = not budget or spent <= budget * int(self._outputs.position)
        start = time.perf_counter()
        with self._experiment.passes.adding_to(totals):
            batch = method.finite_batch(to_device(images, self._experiment.device), severities)
            if may_adapt:
                result = method.forward_finite(batch)
            else:
                result = BatchResult(method.predict(batch.images)).with_cpu_copies()
        self._metrics.add_predictions(index, parts, result, labels, time.perf_counter() - start)
        self._metrics.add_learning(index, result, method.status(), labels)
        self._outputs.add(result, labels)
        self._board.add_batch(int(self._outputs.position), self._metrics, index, result)
        return result

    def _test_on_clean_images(self, images_so_far: int) -> None:
        if self._clean_images is not None:
            error = frozen_error(self._method, self._clean_images, self._experiment)
            self._metrics.totals["clean_errors"].append(error)
            self._board.add("error/clean", error, images_so_far)
            _logger.info(f"error on clean images: {error:.2f}%")

    def _summary(self) -> dict[str, Any]:
        """Return the fields of the record that the run has measured."""
        summary = self._metrics.summary()
        summary["trainable_parameters"] = count_trainable(self._method)
        summary["images"] = sum(len(segment.order) for segment in self._experiment.segments)
        if not self._outputs.is_complete():  # It began in a release that kept neither of these.
            del summary["forward_passes"], summary["backward_passes"]
            return summary
        summary["metrics"], summary["domain_metrics"] = self._outputs.metrics()
        if errors := self._metrics.totals["clean_errors"]:
            summary["metrics"] |= {"clean_error_before": errors[0], "clean_error": errors[-1]}
            for metrics, error in zip(summary["domain_metrics"], errors[1:], strict=True):
                metrics["clean_error"] = error
        return summary

    def _note_peak_memory(self) -> None:
        totals, peak = self._metrics.totals, peak_memory_bytes(self._experiment.device)
        totals["peak_memory_bytes"] = max(totals["peak_memory_bytes"], peak)

    def _state(self) -> State:
        tensors = {"random.cpu": torch.get_rng_state()}  # The model may draw random numbers.
        if self._experiment.device.type == "cuda":
            tensors["random.cuda"] = torch.cuda.get_rng_state()
        for prefix, module in self._saved_modules.items():
            tensors |= module.state_dict(prefix=prefix)
        self._note_peak_memory()
        attributes = self._method.plain_attributes().changed()
        if attributes is not None:
            tensors |= {_ATTRIBUTES + name: value for name, value in attributes.tensors.items()}
        return tensors, {
            "course": self._metrics.totals,
            "attributes": attributes and attributes.values,
        }

    def _load_state(self, tensors: dict[str, Tensor], note: dict[str, Any]) -> None:
        if (values := note.get("attributes", {})) is None:
            _logger.warning(
                "starting again, since the method changes attributes that cannot be saved. Keep "
                "its state in tensors, numbers, buffers or submodules for a run to continue."
            )
            return
        migrate_run_state(tensors, self._outputs.state_dict(prefix="outputs."))
        attributes = {
            k.removeprefix(_ATTRIBUTES): v for k, v in tensors.items() if k.startswith(_ATTRIBUTES)
        }
        self._method.plain_attributes().load(values, attributes, self._experiment.device)
        for prefix, module in self._saved_modules.items():
            own = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
            module.load_state_dict(own)
        torch.set_rng_state(tensors["random.cpu"])
        if self._experiment.device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"])
        metrics = self._metrics
        self._outputs.position.fill_(sum(self._batch_sizes()[: int(metrics.position)]))
        metrics.totals |= note["course"] | {"resumed": note["course"]["resumed"] + 1}
        _logger.info(f"continuing at batch {int(metrics.position)} of {metrics.first_batches[-1]}")
