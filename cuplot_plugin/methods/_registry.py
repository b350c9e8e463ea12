"""Methods by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from cuplot_plugin._errors import unknown
from cuplot_plugin.methods._adapter import Adapter

_A = TypeVar("_A", bound=type[Adapter])
METHODS: dict[str, type[Adapter]] = {}
_ALIASES = {"bntest": "norm_test"}  # the host benchmark's name


def register(name: str) -> Callable[[_A], _A]:
    def add(method: _A) -> _A:
        if name in METHODS:
            raise ValueError(f"The name {name!r} is taken by {METHODS[name].__name__}.")
        METHODS[name] = method
        return method

    return add


def canonical_name(name: str) -> str:
    lower = str(name).strip().lower()
    lower = _ALIASES.get(lower, lower)
    if lower not in METHODS:
        raise unknown("method", str(name), sorted(METHODS))
    return lower


def adapt(model: nn.Module, method: str = "cuplot", **options: Any) -> Adapter:
    """Wrap `model` so that each call adapts it, in place, and returns the batch's logits.

    `options` are the config's keys in lower case, such as `lr`, `stages` or `teacher`. Where two
    nodes share a key, put the node first: `optim_momentum`, `m_teacher_momentum`.
    """
    return METHODS[canonical_name(method)]._create(model, options)
