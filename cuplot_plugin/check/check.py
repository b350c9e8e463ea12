"""Running the candidates on a folder, and writing the verdict, its page and its record."""

import json
import logging
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import printable
from cuplot_plugin.blocks import batch_norm_layers
from cuplot_plugin.check import label_file, labels
from cuplot_plugin.check import record as fields
from cuplot_plugin.check.answers import describe_gain, three_answers
from cuplot_plugin.check.candidates import Candidate, candidates
from cuplot_plugin.check.page import Pictures, render_page
from cuplot_plugin.check.survey import survey
from cuplot_plugin.check.trial import Trial, run_trial
from cuplot_plugin.check.verdict import AUTO, SOURCE, Verdict, judge
from cuplot_plugin.data.samples import Indices
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.prediction.classifier import Classifier, feeding_order
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.folder_labels import labels_of_folders
from cuplot_plugin.shift.calibration import agree_beyond_chance
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.storage.files import write_together
from cuplot_plugin.storage.locks import lock_file_for, wait_for_lock
from cuplot_plugin.storage.versions import read_versioned

_logger = logging.getLogger(__name__)
_RECORD, _PAGE, _TO_LABEL = "check.json", "check.html", "to_label.csv"
_RUN_LENGTH = 250  # A long time series is sampled in runs of about so many frames.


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
    _refuse_to_overwrite_labels(out)
    with log.logging_to(None), checks.advice_on_memory(cfg):
        folder = Folder.read(request.images, request.skip_unreadable, request.keep_order)
        usual = None
        if request.reference:
            usual = Folder.read(request.reference, request.skip_unreadable)
        classifier = Classifier.load(cfg, folder.samples, usual, request.names)
        record, verdict = _examine(request, cfg, classifier, folder)
        pictures = Pictures.read(request.images, record)
        record["pictures_sha256"] = pictures.files_sha256
        files = {out / _TO_LABEL: label_file.request_file(record["disputes"], classifier.names)}
        files |= _results(record, verdict, pictures, out)
        out.mkdir(parents=True, exist_ok=True)
        with wait_for_lock(lock_file_for(out / _RECORD)):
            _refuse_to_overwrite_labels(out)  # Some may have been saved meanwhile.
            write_together(files)
        _log_verdict(record, verdict, out)


def check_with_labels(images: Path, out: Path, given: Path) -> None:
    """Judge the check in `out` again. Its record has the predictions, so no model has to run."""
    remedy = "Give --out the folder of the check that asked for these labels."
    read_versioned(out / _RECORD, remedy)  # Nothing is locked in a folder that holds no check.
    with log.logging_to(None), wait_for_lock(lock_file_for(out / _RECORD)):
        record = fields.DEFAULTS | read_versioned(out / _RECORD, remedy)
        if record["all_labelled"]:
            raise InputError("That check had every label, from class folders. Leave out --labels.")
        known = label_file.read_labels(
            given, record["disputes"], record["class_names"], record["classes"]
        )
        pictures = _pictures_as_checked(images, record)
        verdict = fields.add_some_labels(record, known)
        write_together(_results(record, verdict, pictures, out))
        _log_verdict(record, verdict, out)


def checked_order(count: int, seed: int, keep_order: bool, limit: int | None) -> Indices:
    """Return the images to check. A time series gives runs from its start to its end."""
    order = feeding_order(count, seed, keep_order)
    if not keep_order or limit is None or count <= limit:
        return order[:limit]
    runs = np.array_split(np.arange(limit), min(limit, max(2, math.ceil(limit / _RUN_LENGTH))))
    gaps = np.linspace(0, count - limit, len(runs)).astype(np.int64)
    return np.concatenate([run + gap for run, gap in zip(runs, gaps, strict=True)])


def _examine(
    request: Request, cfg: CfgNode, classifier: Classifier, folder: Folder
) -> tuple[dict[str, Any], Verdict]:
    order = checked_order(len(folder.paths), cfg.RNG_SEED, request.keep_order, request.limit)
    trials, left_out = _run_trials(request, classifier, folder, order)
    predicted = torch.stack([trial.predicted for trial in trials], 1)
    paths, verdict = [folder.paths[i] for i in order], judge(trials)
    reference = classifier.reference or Reference()
    batches = (images for _, images in classifier.batches(cfg, folder.samples, order))
    distances, restored = survey(batches, paths, reference)
    record = fields.DEFAULTS | {
        "format_version": 1,
        "images": str(folder.root.absolute()),
        "checked": len(order),
        "model": cfg.MODEL.ARCH,
        "classes": classifier.classes,
        "class_names": list(classifier.names),
        "frame": classifier.frame.note(),
        **fields.monitoring_fields(trials, reference),
        "candidates": [
            {"config": trial.candidate.config, "command": _command(trial.candidate, request)}
            | fields.candidate_fields(trials, index)
            for index, trial in enumerate(trials)
        ],
        "left_out": left_out,
        "unreadable": folder.unreadable,
        "disputes": labels.disputes_among(paths, predicted.numpy(), cfg.RNG_SEED),
        "without_labels": verdict._asdict(),
        "labelled": 0,
        "restored": restored,
        "distances": sorted(zip(order.tolist(), distances, strict=True)),
    }
    if request.keep_order:
        statuses = trials[AUTO].statuses
        record["alarms"] = [(int(order[s.seen - 1]), bool(s.drifted)) for s in statuses]
    # The files of class folders come class by class, and that order would give the labels away.
    elif (truth := _true_labels(cfg, classifier, folder, order, predicted)) is not None:
        return record, fields.add_all_labels(record, truth, predicted)
    fields.add_estimates(record, trials)
    return record, verdict


def _true_labels(
    cfg: CfgNode, classifier: Classifier, folder: Folder, order: Indices, predicted: Tensor
) -> Tensor | None:
    """Return the labels that class folders give. Folders may also be of something else."""
    names, class_order = classifier.names, cfg.CORRUPTION.CLASS_ORDER
    if not (found := labels_of_folders(folder, names, classifier.classes, class_order)):
        return None
    truth = torch.from_numpy(found.indices[order])
    if found.are_named or any(agree_beyond_chance(own, truth) for own in predicted.T):
        _logger.info("the images' folders are taken as their labels")
        return truth
    _logger.warning(
        "The images' folders are not taken as labels, since no candidate agrees with them beyond "
        "chance. If they are classes, list their names in the model's order in --names FILE."
    )
    return None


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


def _command(candidate: Candidate, request: Request) -> str:
    words = ["cuplot", "predict", _as_argument(request.images)]
    words += ["--out", "predictions.csv", "--cfg", candidate.config]
    for flag, path in (("--names", request.names), ("--reference", request.reference)):
        if path:
            words += [flag, _as_argument(path)]
    if request.keep_order:
        words.append("--keep-order")
    if request.skip_unreadable:
        words.append("--skip-unreadable")
    return shlex.join([*words, *candidate.overrides])


def _as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _refuse_to_overwrite_labels(out: Path) -> None:
    if (out / _TO_LABEL).exists() and label_file.filled_rows(out / _TO_LABEL):
        raise InputError(
            f"{out / _TO_LABEL} has labels, which a new check would overwrite. Pass it as "
            "--labels, or choose another --out."
        )


def _pictures_as_checked(images: Path, record: dict[str, Any]) -> Pictures:
    """Read the page's images. They may have moved, but must be the ones that were checked."""
    mistake = InputError(
        f"{images} does not have the images that were checked, in {record['images']}. Name those, "
        "or check these without --labels."
    )
    try:
        pictures = Pictures.read(images, record)
    except (InputError, StopIteration, IndexError) as error:
        raise mistake from error
    if record["pictures_sha256"] not in (None, pictures.files_sha256):
        raise mistake
    return pictures


def _results(
    record: dict[str, Any], verdict: Verdict, pictures: Pictures, out: Path
) -> dict[Path, bytes]:
    chosen = record["candidates"][verdict.chosen]
    head = {"recommended": chosen["config"], "verdict": verdict.answer}
    head |= {"answers": three_answers(record, verdict.chosen)}
    head |= {"reasons": verdict.reasons, "command": chosen["command"]}
    record = head | record | head  # The verdict comes first, and replaces an earlier one.
    return {
        out / _PAGE: render_page(record, pictures).encode("utf-8", "backslashreplace"),
        out / _RECORD: f"{json.dumps(record, indent=2)}\n".encode(),
    }


def _log_verdict(record: dict[str, Any], verdict: Verdict, out: Path) -> None:
    every, lines = record["candidates"], []
    if record["labelled"]:
        lines += [f"{one['config']}: {describe_gain(record, at)}" for at, one in enumerate(every)]
    lines += map(" ".join, three_answers(record, verdict.chosen).items())
    lines += [
        f"verdict: {verdict.answer}. Use {every[verdict.chosen]['config']}.",
        *verdict.reasons,
    ]
    for line in (*lines, f"run: {every[verdict.chosen]['command']}", f"page: {out / _PAGE}"):
        _logger.info(printable(line))
