"""Running the candidates on a folder, and writing the verdict, its page and its record."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.check import labels
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.page import write_page
from cuplot_plugin.check.trial import Trial, run_trial
from cuplot_plugin.check.verdict import AUTO, SOURCE, Verdict, judge, judge_by_labels
from cuplot_plugin.config.build import takes_reference
from cuplot_plugin.data.samples import Indices
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.prediction import table
from cuplot_plugin.prediction.classifier import Classifier, feeding_order
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.storage.files import write_json
from cuplot_plugin.storage.versions import read_versioned

_logger = logging.getLogger(__name__)
_RECORD, _PAGE, _TO_LABEL = "check.json", "check.html", "to_label.csv"


@dataclass(frozen=True)
class Request:
    images: Path
    configs: Sequence[str] = ()
    overrides: Sequence[str] = ()
    names: Path | None = None
    limit: int | None = None
    keep_order: bool = False
    skip_unreadable: bool = False
    reference: Path | None = None


def check(request: Request, out: Path) -> None:
    """Try every candidate on the images, and write the results to the folder `out`."""
    cfg = candidates(request.configs, request.overrides, has_batch_norm=False)[SOURCE].cfg
    checks.check_writable(out, "--out")
    if (out / _TO_LABEL).exists() and labels.filled_rows(out / _TO_LABEL):
        raise InputError(
            f"{out / _TO_LABEL} has labels, which a new check would overwrite. Pass it as "
            "--labels, or choose another --out."
        )
    with log.logging_to(None), checks.advice_on_memory(cfg):
        folder = Folder.read(request.images, request.skip_unreadable)
        usual = request.reference and Folder.read(request.reference, request.skip_unreadable)
        classifier = Classifier.load(cfg, folder.samples, usual.samples if usual else None)
        model, classes = classifier.model, classifier.classes
        names = table.read_names(request.names, classes) if request.names else model.class_names
        order = feeding_order(len(folder.paths), cfg.RNG_SEED, request.keep_order)[: request.limit]
        trials, left_out = _run_trials(request, classifier, folder, order)
        predicted = torch.stack([trial.predicted for trial in trials], 1).numpy()
        paths = [folder.paths[i] for i in order]
        verdict = judge(trials)
        record: dict[str, Any] = {
            "format_version": 1,
            "images": str(folder.root.absolute()),
            "checked": len(order),
            "model": cfg.MODEL.ARCH,
            "classes": classes,
            "class_names": list(names),
            "frame": classifier.frame.note(),
            "shift": trials[AUTO].shifts,
            "candidates": [_describe(trial, trials[SOURCE], request) for trial in trials],
            "left_out": left_out,
            "unreadable": folder.unreadable,
            "disputes": labels.disputes_among(paths, predicted, cfg.RNG_SEED),
            "without_labels": verdict._asdict(),
            "labelled": 0,
        }
        out.mkdir(parents=True, exist_ok=True)
        labels.write_request(out / _TO_LABEL, record["disputes"], names)
        _write_verdict(record, verdict, folder.root, out)


def check_with_labels(images: Path, out: Path, given: Path) -> None:
    """Judge the check in `out` again. Its record has the predictions, so no model has to run."""
    remedy = "Give --out the folder of the check that asked for these labels."
    record = read_versioned(out / _RECORD, remedy)
    disputes = record["disputes"]
    known = labels.read_labels(given, disputes, record["class_names"], record["classes"])
    record["labelled"], gains = len(known), []
    with log.logging_to(None):
        for index, candidate in enumerate(record["candidates"]):
            gain = labels.gain(disputes, known, index, record["checked"])
            gains.append(gain)
            candidate["gain"] = {name: round(value, 2) for name, value in gain._asdict().items()}
            text = f"{gain.estimate:+.1f} points ({gain.least:+.1f} to {gain.most:+.1f})"
            _logger.info(f"{printable(candidate['config'])}: {text}")
        verdict = judge_by_labels(Verdict(**record["without_labels"]), gains, len(known))
        _write_verdict(record, verdict, images.parent if images.is_file() else images, out)


def _run_trials(
    request: Request, classifier: Classifier, folder: Folder, order: Indices
) -> tuple[list[Trial], dict[str, str]]:
    """Return the trials, and the reasons why any of our optional candidates were left out."""
    trials, left_out = list[Trial](), {}
    has_batch_norm = bool(batch_norm_layers(classifier.model))
    for candidate in candidates(
        request.configs, request.overrides, has_batch_norm, request.keep_order
    ):
        name, cfg = candidate.config, candidate.cfg
        try:
            method = classifier.start_session(cfg)
        except InputError as error:
            if len(trials) <= AUTO or name in request.configs:
                raise InputError(f"{name}: {error}") from error
            left_out[name] = str(error)
            _logger.warning(f"{name} is left out. {error}")
            continue
        _logger.info(f"trying {printable(name)} on {len(order)} images")
        batches = (images for _, images in classifier.batches(cfg, folder.samples, order))
        trials.append(run_trial(candidate, method, batches, trials))
    return trials, left_out


def _describe(trial: Trial, source: Trial, request: Request) -> dict[str, Any]:
    candidate = trial.candidate
    words = ["cuplot", "predict", _as_argument(request.images)]
    words += ["--out", "predictions.csv", "--cfg", candidate.config]
    if request.names:
        words += ["--names", _as_argument(request.names)]
    if request.reference and takes_reference(candidate.cfg, candidate.cfg.MODEL.ADAPTATION):
        words += ["--reference", _as_argument(request.reference)]
    if request.keep_order:
        words.append("--keep-order")
    if request.skip_unreadable:
        words.append("--skip-unreadable")
    classes, counts = trial.predicted.unique(return_counts=True)
    return {
        "config": candidate.config,
        "command": shlex.join([*words, *candidate.overrides]),
        "learned": trial.learned,
        "changed": int((trial.predicted != source.predicted).sum()),
        "spread": round(trial.spread, 4),
        "confidence": round(trial.confidence, 4),
        "class_counts": torch.stack([classes, counts], 1).tolist(),
    }


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _write_verdict(record: dict[str, Any], verdict: Verdict, images: Path, out: Path) -> None:
    chosen = record["candidates"][verdict.chosen]
    head = {"recommended": chosen["config"], "verdict": verdict.answer}
    head |= {"reasons": verdict.reasons, "command": chosen["command"]}
    record = head | record | head  # The verdict comes first, and replaces an earlier one.
    write_page(out / _PAGE, record, images)
    write_json(out / _RECORD, record)
    _logger.info(f"verdict: {verdict.answer}. Use {printable(chosen['config'])}.")
    for line in (*verdict.reasons, f"run: {chosen['command']}", f"page: {out / _PAGE}"):
        _logger.info(printable(line))
