"""`cuplot predict`: adapting to a folder batch by batch, after checking every input."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of
from cuplot_plugin.base.text import printable
from cuplot_plugin.config.build import check_method
from cuplot_plugin.core.registry import method_name
from cuplot_plugin.experiment import checks, log
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.prediction import export, table
from cuplot_plugin.prediction.classifier import Classifier, feeding_order
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.progress import DriftLog, log_outcome
from cuplot_plugin.prediction.state import StateFiles, check_replaceable, locking_state
from cuplot_plugin.serving.session import Session
from cuplot_plugin.storage.files import remove_leftovers

_SPOT_CHECKS, _SPOT_CHECK_SIZE = 8, 64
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
    _check_outputs(files)
    with log.logging_to(None), checks.advice_on_memory(cfg):
        folder, name = Folder.read(files.images, skip_unreadable, keep_order), cfg.MODEL.ADAPTATION
        usual = Folder.read(files.reference, skip_unreadable) if files.reference else None
        classifier = Classifier.load(cfg, folder.samples, usual, files.names)
        model, frame = classifier.model, classifier.frame
        weights = weights_sha256(model.network)  # A method may change them as it is built.
        session = classifier.start_session(cfg, keeps_source=bool(files.reference or files.export))
        state = StateFiles(session, model, method_name(name), weights)
        if files.export:
            export.check_exports(files.export, session, classifier.trial)
        with locking_state(files.save_state):
            if files.load_state:
                state.load(files.load_state)
            side = " × ".join(map(str, frame.crop)) if frame.crop else frame.side
            size = f"{len(folder.paths)} images at {side} px"
            _logger.info(f"{name} on {cfg.MODEL.ARCH}: {size}, {device_of(model)}")
            log.log_ignored(cfg)
            confidences, predicted = _adapt_to(folder, session, classifier, cfg, keep_order)
            remove_leftovers(files.out)
            names, seconds = classifier.names, folder.seconds()
            table.write_predictions(files.out, folder.paths, predicted, confidences, names, seconds)
            _logger.info(f"predictions: {files.out}")
            if skip_unreadable:
                _list_skipped(folder, files.out.with_suffix(".skipped.csv"))
            if files.export:
                batches = _spot_checks(folder, classifier, cfg, keep_order)
                export.write_export(files.export, session, frame, names, folder, batches)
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
    before, drift = session.status(), DriftLog(folder.paths if keep_order else None)
    for index, images in classifier.batches(cfg, folder.samples, order):
        confidences[index], predicted[index] = session(images).float().cpu().softmax(1).max(1)
        drift.note(session.status(), int(index[-1]))
    log_outcome(cfg.MODEL.ADAPTATION, before, session.status())
    if failed := int(confidences.isnan().sum()):
        _logger.warning(f"{failed} predictions were not finite, and are left empty")
    return confidences, predicted


def _spot_checks(
    folder: Folder, classifier: Classifier, cfg: CfgNode, keep_order: bool
) -> Iterator[Tensor]:
    """Yield some runs of images from along the whole stream, for an export to be tried on."""
    order = feeding_order(len(folder.paths), cfg.RNG_SEED, keep_order)
    runs = np.array_split(order, max(1, len(order) // _SPOT_CHECK_SIZE))
    for at in np.unique(np.linspace(0, len(runs) - 1, _SPOT_CHECKS).round().astype(int)):
        yield torch.stack([classifier.frame(folder.samples.read(i)) for i in runs[at]]) / 255


def _list_skipped(folder: Folder, path: Path) -> None:
    """Write the list even if it is empty, so that an earlier one does not stay."""
    table.write_rows(path, [("path", "reason"), *map(table.with_path, folder.unreadable.items())])
    if folder.unreadable:
        first = printable(next(iter(folder.unreadable)))
        _logger.warning(f"skipped {len(folder.unreadable)} unreadable, such as {first}: see {path}")
