"""Running a model eagerly: with nothing compiled, and nothing cached from its weights.

Compiled layers hide from hooks and from the gradient score. `torch.compiler.set_stance` would
undo compilation too, but for every thread and model of the process.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any
from unittest.mock import patch

from torch import nn
from torch.jit import ScriptModule

# In eval mode, timm's LeViT, TinyViT, EfficientFormer and EfficientViT keep what they have computed
# from a parameter. After a step that value is stale, and its graph has been freed.
_TIMM_CACHE = "attention_bias_cache"


@contextmanager
def eager_mode(model: object) -> Iterator[None]:
    """Undo `module.compile()`, `torch.compile(module)` and a compiled `forward` in the block."""
    with ExitStack() as undo:
        for module in model.modules() if isinstance(model, nn.Module) else ():
            if isinstance(module, ScriptModule):
                continue
            if module._compiled_call_impl is not None:
                undo.enter_context(patch.object(module, "_compiled_call_impl", None))
            if forward := _uncompiled_forward(module):
                undo.enter_context(patch.object(module, "forward", forward))
            if _TIMM_CACHE in vars(module):
                setattr(module, _TIMM_CACHE, {})
                undo.callback(setattr, module, _TIMM_CACHE, {})
        yield


def _uncompiled_forward(module: nn.Module) -> Any:
    """Return the original of a compiled `forward`, or None if it is not compiled."""
    if "_orig_mod" in module._modules:
        return module.get_submodule("_orig_mod").__call__
    original = getattr(module.forward, "_torchdynamo_orig_callable", None)
    if original and "forward" in vars(module):  # Stop at the bound method, which a copy rebinds.
        return inspect.unwrap(original, stop=inspect.ismethod)
    return original and MethodType(original, module)
