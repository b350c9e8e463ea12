"""Recognising a library's model whose output is no set of logits for a softmax.

Such an output has the shape of logits, so nothing would fail: the answers would just be wrong.
"""

from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import compute_logits, trial_pass

_TORCHVISION_HEADS = ("fc", "classifier", "heads", "head")


def backbone_error(name: str) -> InputError:
    """Return the error for a model that has no classifier layer."""
    return InputError(
        f"{name} is a backbone: its outputs are features, and not classes. Use a model with a "
        "trained head, or give it one with `cuplot train` and TRAIN.PRETRAINED true."
    )


def problem_type_error(name: str, config: object) -> InputError | None:
    """Return an error if a config of transformers says that the classes do not compete."""
    problem = getattr(config, "problem_type", None)
    if problem not in ("multi_label_classification", "regression"):
        return None
    return InputError(
        f"{name} has the problem_type {problem}, but every method here takes a softmax, for one "
        "class in each image. If it was trained for that, as with mixup's soft labels, set "
        "problem_type to single_label_classification in its config."
    )


@torch.no_grad()
def refuse_other_outputs(model: nn.Module, images: Tensor) -> None:
    """Refuse a model that returns what such a module gave. One may be a part of a classifier."""
    errors = {module: error for module in model.modules() if (error := _error_for(module))}
    if not errors:
        return
    outputs: dict[nn.Module, Any] = {}

    def record(module: nn.Module, _: Any, output: Any) -> None:
        outputs[module] = getattr(output, "logits", output)

    with ExitStack() as hooks, trial_pass(model, images):
        for module in errors:
            hooks.enter_context(module.register_forward_hook(record))
        logits = compute_logits(model, images)
    for module, output in outputs.items():
        if isinstance(output, Tensor) and torch.equal(output.to(logits), logits):
            raise errors[module]


def _error_for(module: nn.Module) -> InputError | None:
    name = type(module).__name__
    if isinstance(module, torch.jit.ScriptModule):  # It takes no hooks.
        return None
    if _lacks_head(module):
        return backbone_error(f"This {name}")
    return problem_type_error(f"This {name}", getattr(module, "config", None))


def _lacks_head(module: Any) -> bool:
    """Return whether a library's head has been removed. A user's subclass may have its own."""
    library = type(module).__module__
    heads = []
    if library.startswith("timm.") and hasattr(module, "get_classifier"):
        with suppress(AttributeError):  # The user has replaced the head with one of another form.
            heads = [module.get_classifier()]
    elif library.startswith("torchvision.models."):
        heads = [getattr(module, name, None) for name in _TORCHVISION_HEADS]
    return any(isinstance(head, nn.Identity) for head in heads)
