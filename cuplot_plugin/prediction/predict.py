"""`cuplot predict`: adapting to a folder batch by batch, after checking every input."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import check_method, takes_reference
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, method_name
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.prediction import export, table
from cuplot_plugin.prediction.classifier import Classifier, feeding_order
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.state import StateFiles, check_replaceable, locking_state
from cuplot_plugin.serving.session import Session

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Files:
    images: Path
    out: Path
    names: Path | None
    load_state: Path | None
    save_state: Path | None
    export: Path | None
    reference: Path | None


def predict(cfg: CfgNode, files: Files, keep_order: bool, skip_unreadable: bool) -> None:
    check_method(cfg)
    if files.reference and not takes_reference(cfg, cfg.MODEL.ADAPTATION):
        raise InputError(
            f"{cfg.MODEL.ADAPTATION} has no use for --reference. Add TEST.RESTORE true to restore "
            "its inputs, or use cuplot_auto."
        )
    _check_outputs(files)
    with log.logging_to(None), checks.advice_on_memory(cfg):
        folder, name = Folder.read(files.images, skip_unreadable), cfg.MODEL.ADAPTATION
        usual = Folder.read(files.reference, skip_unreadable).samples if files.reference else None
        classifier = Classifier.load(cfg, folder.samples, usual)
        model, classes, frame = classifier.model, classifier.classes, classifier.frame
        names = table.read_names(files.names, classes) if files.names else model.class_names
        weights = weights_sha256(model.network)  # A method may change them as it is built.
        session = classifier.start_session(cfg)
        state = StateFiles(session, model, method_name(name), weights)
        if files.export:
            export.check_exports(session, classifier.trial)
        with locking_state(files.save_state):
            if files.load_state:
                state.load(files.load_state)
            size = f"{len(folder.paths)} images at {frame.side} px"
            _logger.info(f"{name} on {cfg.MODEL.ARCH}: {size}, {device_of(model)}")
            log.log_ignored(cfg)
            confidences, predicted = _adapt_to(folder, session, classifier, cfg, keep_order)
            table.write_predictions(files.out, folder.paths, predicted, confidences, names)
            _logger.info(f"predictions: {files.out}")
            if skip_unreadable:
                _list_skipped(folder, files.out.with_suffix(".skipped.csv"))
            if files.export:
                export.write_export(files.export, session.export(), frame, names)
                _logger.info(f"model: {files.export}")
            if files.save_state:  # This comes last, so a repeat after a kill never learns twice.
                state.save(files.save_state)
                _logger.info(f"state: {files.save_state}")


def _check_outputs(files: Files) -> None:
    if files.out.suffix.lower() != ".csv" or files.out.is_dir():
        raise InputError(f"--out is {files.out}. Name a file that ends in .csv.")
    others = [path.resolve() for path in (files.names, files.load_state, files.save_state) if path]
    for flag, path in (("--out", files.out), ("--export", files.export)):
        if path and path.resolve() in others:
            raise InputError(f"{path} is named twice. Give {flag} a file of its own.")
        if path:
            checks.check_writable(path.parent, flag)
    if files.export:
        export.check_format(files.export)
    if files.save_state:
        checks.check_writable(files.save_state.parent, "--save-state")
        check_replaceable(files.save_state)


def _adapt_to(
    folder: Folder, session: Session, classifier: Classifier, cfg: CfgNode, keep_order: bool
) -> tuple[Tensor, Tensor]:
    """Return each sample's highest probability, and its class."""
    count = len(folder.paths)
    confidences, predicted = torch.empty(count), torch.empty(count, dtype=torch.long)
    order = feeding_order(count, cfg.RNG_SEED, keep_order)
    for index, images in classifier.batches(cfg, folder.samples, order):
        confidences[index], predicted[index] = session(images).float().cpu().softmax(1).max(1)
    log.log_unlearned(session.status().too_imbalanced)
    _log_learning(cfg, session)
    if failed := int(confidences.isnan().sum()):
        _logger.warning(f"{failed} predictions were not finite, and are left empty")
    return confidences, predicted


def _log_learning(cfg: CfgNode, session: Session) -> None:
    name, status = cfg.MODEL.ADAPTATION, session.status()
    shift = "" if status.shift is None else f"; their latest shift is {status.shift:.3f}"
    _logger.info(f"{name} learned from {status.learned} of {status.seen} images{shift}")
    if status.learned:
        return
    if not traits_of(method_class(name)).learns:
        why = "it never does"
    elif status.shift is not None:
        why = "it found no shift, or none that it could safely correct"
    elif traits_of(method_class(name)).restores:
        why = "it needs --reference for so few classes"
    else:
        why = "none was fit to learn from" if status.skipped else "it waits for more of them"
    _logger.warning(f"{name} learned nothing, as {why}")


def _list_skipped(folder: Folder, path: Path) -> None:
    """Write the list even if it is empty, so that an earlier one does not stay."""
    table.write_rows(path, [("path", "reason"), *map(table.with_path, folder.unreadable.items())])
    if folder.unreadable:
        first = printable(next(iter(folder.unreadable)))
        _logger.warning(f"skipped {len(folder.unreadable)} unreadable, such as {first}: see {path}")
