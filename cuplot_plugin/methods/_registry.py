"""Methods by name."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import nn

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._staged import SUFFIX, refusal, staged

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


def method_names() -> list[str]:
    """The registered methods, and the hooked form of each that has one."""
    hooked = [name + SUFFIX for name, method in METHODS.items() if refusal(method) is None]
    return sorted([*METHODS, *hooked])


def canonical_name(name: str) -> str:
    lower = str(name).strip().lower()
    lower = _ALIASES.get(lower, lower)
    if lower in method_names():
        return lower
    if (plain := lower.removesuffix(SUFFIX)) in METHODS:
        raise InputError(f"There is no {lower}: {plain} {refusal(METHODS[plain])}")
    raise unknown("method", str(name), method_names())


def method_class(name: str) -> type[Adapter]:
    name = canonical_name(name)
    return METHODS.get(name) or staged(METHODS[name.removesuffix(SUFFIX)])


def adapt(model: nn.Module, method: str = "cuplot", **options: Any) -> Adapter:
    """Wrap `model` so that each call adapts it, in place, and returns the batch's logits.

    `options` are the config's keys in lower case, such as `lr`, `stages` or `teacher`. Where two
    nodes share a key, put the node first: `optim_momentum`, `m_teacher_momentum`. RMT and EATA also
    take `source`, a loader of (images, labels) batches.
    """
    return method_class(method)._create(model, options)
