"""Running a model as it was written: with nothing compiled, and nothing cached from its weights.

Compiled layers hide from hooks and from the score. torch.compiler.set_stance would undo them too,
but for every thread and model of the process.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from torch import nn
from torch.jit import ScriptModule

_ABSENT = object()
# In eval mode, timm's LeViT, TinyViT, EfficientFormer and EfficientViT keep what they have computed
# from a parameter. That would be stale after a step, and its graph spent.
_CACHE = "attention_bias_cache"


@contextmanager
def as_written(model: object) -> Iterator[None]:
    modules = model.modules() if isinstance(model, nn.Module) else ()
    in_python = (module for module in modules if not isinstance(module, ScriptModule))
    changes = [(vars(module), *change) for module in in_python for change in _changes(module)]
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
                attributes[name] = {} if name == _CACHE else value


def _changes(module: nn.Module) -> Iterator[tuple[str, Any]]:
    """They undo `module.compile()`, `torch.compile(module)`, a compiled `forward`, or a cache."""
    if module._compiled_call_impl is not None:
        yield "_compiled_call_impl", None
    if "_orig_mod" in module._modules:
        yield "forward", module.get_submodule("_orig_mod").__call__
    elif written := getattr(module.forward, "_torchdynamo_orig_callable", None):
        if "forward" in vars(module):  # down to the bound method, which a copy binds anew
            yield "forward", inspect.unwrap(written, stop=inspect.ismethod)
        else:
            yield "forward", MethodType(written, module)
    if _CACHE in vars(module):
        yield _CACHE, {}
