"""Writing the adapted model to a file, in the format that its suffix names."""

import json
import logging
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.user_code import as_input_error
from cuplot_plugin.blocks.wrappers import LogitSum
from cuplot_plugin.experiment import checks
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.serving.session import Session
from cuplot_plugin.storage.files import replacing

_NOTE = "cuplot"
_MAX_BATCH_SIZE = 65_535  # CUDA's kernels set this limit on a traced size.


def check_format(path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ".pt2") or path.is_dir():
        raise InputError(
            f"--export is {path}. Name a file that ends in .onnx, or in .pt2 for torch.export."
        )
    if path.suffix.lower() == ".onnx" and not find_spec("onnxscript"):
        raise InputError('ONNX needs more packages. In the clone, run pip install ".[onnx]".')


def check_exports(session: Session, trial: Tensor) -> None:
    """Check before any long work that the method can be exported, and its model traced."""
    with warnings.catch_warnings(action="ignore"):  # The trial's batch is tiny.
        _traced(session.export(trial), trial.shape[-1])


def write_export(path: Path, model: nn.Module, frame: Framing, names: Sequence[str]) -> None:
    """Write a program for the CPU that maps any number of framed RGB images in [0, 1] to logits."""
    note = json.dumps({"format_version": 1, "frame": frame.note(), "class_names": list(names)})
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch, warnings.catch_warnings(action="ignore"):
        program = _traced(model, frame.side)
        if path.suffix.lower() == ".onnx":
            scratch.write_bytes(_as_onnx(program, note))
            return
        with scratch.open("wb") as file:
            torch.export.save(program, file, extra_files={_NOTE: note})


def _traced(model: nn.Module, side: int) -> torch.export.ExportedProgram:
    network, example = LogitSum(model).cpu().float().eval(), (checks.trial_batch(side),)
    shapes: Any = ({0: torch.export.Dim("n", max=_MAX_BATCH_SIZE)},)
    remedy = "Leave out --export, or make its forward pass one that torch.export can trace."
    with as_input_error("The model cannot be exported", remedy):
        program = torch.export.export(network, example, dynamic_shapes=shapes)
    # A stack trace has the paths of the user's files, and their source lines with any comments.
    for module in program.graph_module.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program


def _as_onnx(program: torch.export.ExportedProgram, note: str) -> bytes:
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass  # It is an extra.

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names: Any = {"input_names": ["images"], "output_names": ["logits"]}
    with as_input_error("The model cannot be written as ONNX", "Export it as .pt2."):
        converted: Any = torch.onnx.export(
            program, dynamic_shapes=({0: "n"},), verbose=False, **names
        )
        ClearMetadataAndDocStringPass()(converted.model)  # Converting adds traces of its own.
        converted.model.metadata_props[_NOTE] = note
        return converted.model_proto.SerializeToString()
