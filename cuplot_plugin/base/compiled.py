"""Running a model's compiled layers as they were written, where hooks and the score see them.

torch.compiler.set_stance would do so too, but for every thread and model of the process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from torch import nn

_ABSENT = object()


@contextmanager
def eagerly(model: object) -> Iterator[None]:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    changes = [(vars(module), *change) for module in modules for change in _as_written(module)]
    before = [attributes.get(name, _ABSENT) for attributes, name, _ in changes]
    for attributes, name, value in changes:
        attributes[name] = value
    try:
        yield
    finally:
        for (attributes, name, _), value in zip(changes, before, strict=True):
            if value is _ABSENT:
                del attributes[name]
            else:
                attributes[name] = value


def _as_written(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """Attributes that undo `module.compile()`, `torch.compile(module)`, or a compiled `forward`."""
    if module._compiled_call_impl is not None:
        yield "_compiled_call_impl", None
    if (inner := module._modules.get("_orig_mod")) is not None:
        yield "forward", inner.__call__
    elif written := getattr(module.forward, "_torchdynamo_orig_callable", None):
        yield "forward", written if "forward" in vars(module) else MethodType(written, module)
