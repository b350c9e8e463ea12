"""Finding a method by reference: a name or `file.py:Class`, with or without `_curriculum`."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.hooked import SUFFIX, hooked_class
from cuplot_plugin.base.registry import METHODS, split_name
from cuplot_plugin.base.user_code import load_file, names_a_file, split_reference
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.method import Method

_AdapterClass = TypeVar("_AdapterClass", bound=type[Adapter])
_ALIASES = {"bntest": "norm_test"}  # This is the host benchmark's name.


def register_method(name: str) -> Callable[[_AdapterClass], _AdapterClass]:
    """Return a class decorator, after which configs and `adapt` know the method by this name.

    Args:
        name: A word in lower case that no other method has. `<name>_curriculum` then works too.

    Example:
        >>> @register_method("confident")
        ... class Confident(Method):
        ...     def loss_calculation(self, stage):
        ...         return blocks.hard_cross_entropy(stage.logits[stage.admitted]).mean()
        >>> tta = adapt(model, "confident")
    """
    if not isinstance(name, str) or name.endswith(SUFFIX) or name in _ALIASES:
        raise InputError(f'{name!r} cannot name a method. Write @register_method("margin").')

    def register(method: _AdapterClass) -> _AdapterClass:
        METHODS.add(name, _check_class(method))
        return method

    return register


def method_class(method: str | type[Adapter]) -> type[Adapter]:
    """Return the class that a reference stands for."""
    if not isinstance(method, str):
        return _check_class(method)
    plain, suffix = split_hook(canonical_name(method))
    found = _check_class(METHODS.find(plain))
    return add_curriculum(found) if suffix else found


def method_name(reference: str) -> str:
    """Return the name that records and tables give the method."""
    plain, suffix = split_hook(reference)
    return split_name(reference)[1] or METHODS.name_of(plain) + suffix


def method_names() -> list[str]:
    """Return the shipped methods' names, and those of their forms with a curriculum."""
    hookable = [name for name, method in METHODS.shipped.items() if not _why_unhookable(method)]
    return sorted([*METHODS.shipped, *(name + SUFFIX for name in hookable)])


def canonical_name(reference: str) -> str:
    """Check a reference and return its usual spelling, without loading any file."""
    if names_a_file(reference := reference.strip()):
        return reference
    name = _ALIASES.get(reference.lower(), reference.lower())
    if (plain := name.removesuffix(SUFFIX)) not in METHODS.names:
        raise unknown("method", reference, sorted({*method_names(), *METHODS.names}))
    if plain != name and (reason := _why_unhookable(_check_class(METHODS.find(plain)))):
        raise InputError(f"There is no {name}: {plain} {reason}")
    return name


def split_hook(reference: str) -> tuple[str, str]:
    """Split a reference into that of the plain method, and `_curriculum` or nothing."""
    reference = split_name(reference)[0]
    if not reference.endswith(SUFFIX):
        return reference, ""
    if names_a_file(reference):
        path, name = split_reference(reference, "method")
        if hasattr(load_file(path), name):  # The file itself has a class of that name.
            return reference, ""
    return reference.removesuffix(SUFFIX), SUFFIX


@cache
def add_curriculum(method: type[Adapter]) -> type[Adapter]:
    """Return a subclass that takes the CURRICULUM keys. Its parent runs the stage loop already."""
    if reason := _why_unhookable(method):
        raise InputError(f"{method.__name__} {reason}")
    return hooked_class(add_curriculum, method, staged=True)


def _why_unhookable(method: type[Adapter]) -> str | None:
    if not issubclass(method, Method):
        return "takes no gradient steps, so there is nothing to put in stages. Use it as it is."
    if traits_of(method).staged:
        return "has a curriculum already. Use it as it is."
    if method.loss_calculation is Method.loss_calculation:
        return "has no loss_calculation(self, stage). Add one, for the loss on stage.admitted."
    for name in ("forward_and_adapt", "take_steps"):
        if getattr(method, name) is not getattr(Method, name):
            return (
                f"overrides {name}, which is where the stages run. Move the loss to "
                "loss_calculation, and the rest to begin_batch and end_batch."
            )
    return None


def _check_class(method: Any) -> type[Adapter]:
    if not (isinstance(method, type) and issubclass(method, Adapter)):
        raise InputError(
            f"{getattr(method, '__name__', method)!r} is no method. Give a subclass of "
            "cuplot_plugin.Method, or of cuplot_plugin.Adapter if it takes no gradient steps."
        )
    return method
