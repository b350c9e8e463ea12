"""The reference of `predict` and `check`: a folder of the user's, or else the checkpoint's own."""

import logging
from collections.abc import Sequence
from copy import copy

from yacs.config import CfgNode

from cuplot_plugin.base.paths import user_path
from cuplot_plugin.experiment import inputs
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.folder_labels import labels_of_folders
from cuplot_plugin.shift.reference import MEMORY, Reference
from cuplot_plugin.storage.tensor_files import read_note

_logger = logging.getLogger(__name__)


def find_reference(
    cfg: CfgNode,
    model: Preprocessed,
    frame: Framing,
    given: Folder | None,
    names: Sequence[str],
    classes: int,
) -> Reference | None:
    if given is not None:
        samples = copy(given.samples)
        if labels := labels_of_folders(given, names, classes, cfg.CORRUPTION.CLASS_ORDER):
            samples.labels = labels.indices
        drawn = inputs.drawn(samples, MEMORY, 0)
        reference = inputs.measure_reference(cfg, model, drawn, frame, bool(labels))
        labelled = "" if reference.calibration.accuracy is None else ", labelled by their folders"
        _logger.info(f"the reference is {int(reference.count)} of your images{labelled}")
        return reference
    if not (cfg.SOURCE.ENABLED and cfg.MODEL.CKPT_PATH):
        return None
    note = read_note(user_path(cfg.MODEL.CKPT_PATH))
    # The statistics hold only for the size and the normalisation that they were measured at.
    as_run = {"side": frame.side, "mean": model.mean.flatten().tolist()}
    if "reference" not in note or note["input"] != as_run | {"std": model.std.flatten().tolist()}:
        return None
    reference = Reference.from_note(note["reference"])
    _logger.info(f"the reference is the checkpoint's, from {int(reference.count)} images")
    return reference
