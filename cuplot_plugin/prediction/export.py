"""Writing the adapted model and its preprocessing to files, after trying both on real images."""

import json
import logging
import warnings
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

import torch.nn.functional as F
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks.wrappers import LogitSum
from cuplot_plugin.experiment import checks
from cuplot_plugin.models.framing import Framing, Size
from cuplot_plugin.prediction.folder import Folder
from cuplot_plugin.prediction.preprocessing_graph import Preprocessing
from cuplot_plugin.prediction.programs import Program, Signature, compile_program
from cuplot_plugin.serving.session import Session
from cuplot_plugin.storage.files import write_together

_MAX_BATCH_SIZE = 65_535  # CUDA's kernels set this limit on a traced size.
_MODEL = Signature("images", "logits", {0: "n"}, _MAX_BATCH_SIZE)
_PREPROCESSING = Signature("rgba", "images", {0: "height", 1: "width"}, 2**30)
# A batch's own statistics change some classes by chance, which costs up to about half of this.
_MAX_DISAGREEMENT = 1 / 3
_logger = logging.getLogger(__name__)


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ".pt2") or path.is_dir():
        raise InputError(
            f"--export is {path}. Name a file that ends in .onnx, or in .pt2 for torch.export."
        )
    if path.suffix.lower() == ".onnx" and not (
        find_spec("onnxscript") and find_spec("onnxruntime")
    ):
        raise InputError('ONNX needs more packages. In the clone, run pip install ".[onnx]".')


def check_exports(path: Path, session: Session, trial: Tensor) -> None:
    """Check before any long work that the method can be exported, and its model converted."""
    with warnings.catch_warnings(action="ignore"):  # The trial's batch is tiny, and is noise.
        _model_program(path, session.export(trial), (trial.shape[2], trial.shape[3]), "")


def write_export(
    path: Path,
    session: Session,
    frame: Framing,
    names: Sequence[str],
    folder: Folder,
    batches: Iterable[Tensor],
) -> None:
    """Write the model, unless it answers one of the `batches` otherwise than the session does."""
    note = {"format_version": 1, "frame": frame.note(), "class_names": list(names)}
    note["white_levels"] = folder.white_levels()
    model = _model_program(path, session.export(), frame.size, json.dumps(note))
    for images in batches:
        if (share := session.disagreement(images, model.run(images))) > _MAX_DISAGREEMENT:
            raise InputError(
                f"{path} is not written, since it would misclassify about {share:.0%} of some of "
                "your images that the method gets. One fixed model does not suit them all. Export "
                "from a folder of one kind of image, or use the default method, cuplot_auto."
            )
    files = {path: model.content}
    preprocessing_path = path.with_suffix(f".preprocess{path.suffix}")
    if preprocessing := _preprocessing_program(path, frame, folder.samples.read(0)):
        files[preprocessing_path] = preprocessing.content
    write_together(files)
    if not preprocessing:
        preprocessing_path.unlink(missing_ok=True)  # It would be another model's.


def _model_program(path: Path, model: nn.Module, size: Size, note: str) -> Program:
    network = LogitSum(model).cpu().float().eval()
    return compile_program(network, checks.trial_batch(size), _MODEL, path.suffix.lower(), note)


def _preprocessing_program(path: Path, frame: Framing, image: Tensor) -> Program | None:
    """Return the preprocessing, if it frames both `image` and an oblong one as `frame` does."""
    oblong = (255 * checks.trial_batch(90, 1)[0, :, :61]).byte()
    rgba = [F.pad(x.permute(1, 2, 0), (0, 1), value=255).contiguous() for x in (oblong, image)]
    program = compile_program(
        Preprocessing(frame), rgba[0], _PREPROCESSING, path.suffix.lower(), ""
    )
    pairs = zip(map(program.run, rgba), map(frame, (oblong, image)), strict=True)
    if all((255 * ours[0] - expected).abs().mean() < 1 for ours, expected in pairs):
        return program
    _logger.warning(
        "The model's image processor does more than resize and crop, so no preprocessing is "
        "exported. Build the processor from the entry `processor` in the export's note."
    )
    return None
