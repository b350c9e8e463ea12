"""Tracing a module into the bytes of an .onnx or a .pt2 file, which hold nothing of its source."""

import io
import logging
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.user_code import as_input_error

_NOTE = "cuplot"


class Signature(NamedTuple):
    input: str
    output: str
    axes: dict[int, str]  # These axes of the input may have any length,
    longest: int  # up to this.


class Program(NamedTuple):
    content: bytes
    run: Callable[[Tensor], Tensor]  # This runs what a user would load from those bytes.


def compile_program(
    module: nn.Module, example: Tensor, signature: Signature, suffix: str, note: str
) -> Program:
    """Convert in memory. torch's own writer would abort the process on a full disk."""
    with warnings.catch_warnings(action="ignore"):
        traced = _traced(module, example, signature)
        if suffix == ".onnx":
            return _as_onnx(traced, signature, note)
        torch.export.save(traced, file := io.BytesIO(), extra_files={_NOTE: note})
        return Program(file.getvalue(), torch.no_grad()(traced.module()))


def _traced(module: nn.Module, example: Tensor, signature: Signature) -> Any:
    axes = signature.axes.items()
    shapes: Any = ({axis: torch.export.Dim(name, max=signature.longest) for axis, name in axes},)
    remedy = "Leave out --export, or make its forward pass one that torch.export can trace."
    with as_input_error("The model cannot be exported", remedy):
        program = torch.export.export(module, (example,), dynamic_shapes=shapes)
    # A stack trace has the paths of the user's files, and their source lines with any comments.
    for part in program.graph_module.modules():
        for node in part.graph.nodes if isinstance(part, torch.fx.GraphModule) else ():
            node.meta.pop("stack_trace", None)
    return program


def _as_onnx(traced: Any, signature: Signature, note: str) -> Program:
    import onnxruntime  # These are an extra.
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    names: Any = {"input_names": [signature.input], "output_names": [signature.output]}
    try:
        converted: Any = torch.onnx.export(
            traced, dynamic_shapes=(signature.axes,), verbose=False, **names
        )
        ClearMetadataAndDocStringPass()(converted.model)  # Converting adds traces of its own.
        converted.model.metadata_props[_NOTE] = note
        content = converted.model_proto.SerializeToString()
        runtime = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # It may come from torch, onnxscript, protobuf or the runtime.
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"The model cannot be written as ONNX ({first_line(_root_cause(error))}). Replace "
            "what that names, or export it as .pt2."
        ) from error

    def run(inputs: Tensor) -> Tensor:
        return torch.tensor(runtime.run(None, {signature.input: inputs.contiguous().numpy()})[0])

    return Program(content, run)


def _root_cause(error: BaseException) -> BaseException:
    """Return the innermost error, which names the operator. The outer ones name only a step."""
    return _root_cause(error.__cause__) if error.__cause__ else error
