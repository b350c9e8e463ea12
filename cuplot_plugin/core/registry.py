"""Methods by reference: a name or `file.py:Class`, and either with the hook's suffix."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from torch import nn

from cuplot_plugin.base.catalogue import METHODS, split_name
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.options import by_key, specs_of
from cuplot_plugin.base.user_code import (
    forget_edited_files,
    load_file,
    names_a_file,
    split_reference,
)
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.staged import refusal, staged

_A = TypeVar("_A", bound=type[Adapter])
_ALIASES = {"bntest": "norm_test"}  # the host benchmark's name


def register_method(name: str) -> Callable[[_A], _A]:
    """A class decorator. Configs and `adapt` then take the name, and also `<name>_curriculum`."""
    if not isinstance(name, str) or name.endswith(SUFFIX) or name in _ALIASES:
        raise InputError(f'{name!r} cannot name a method. Write @register_method("margin").')

    def add(method: _A) -> _A:
        METHODS.add(name, _checked(method))
        return method

    return add


def method_names() -> list[str]:
    """The shipped methods, and the hooked form of each that has one."""
    hooked = [name + SUFFIX for name, method in METHODS.shipped.items() if not refusal(method)]
    return sorted([*METHODS.shipped, *hooked])


def canonical_name(reference: str) -> str:
    """No file is loaded for this."""
    if names_a_file(reference := reference.strip()):
        return reference
    lower = _ALIASES.get(reference.lower(), reference.lower())
    if (plain := lower.removesuffix(SUFFIX)) not in METHODS.names:
        raise unknown("method", reference, sorted({*method_names(), *METHODS.names}))
    if plain != lower and (reason := refusal(_checked(METHODS.find(plain)))):
        raise InputError(f"There is no {lower}: {plain} {reason}")
    return lower


def split_hook(reference: str) -> tuple[str, str]:
    """The catalogue's reference, and any suffix of the hook. A file may have that name itself."""
    reference = split_name(reference)[0]
    if names_a_file(reference) and reference.endswith(SUFFIX):
        path, name = split_reference(reference, "method")
        if hasattr(load_file(path), name):
            return reference, ""
    return reference.removesuffix(SUFFIX), SUFFIX * reference.endswith(SUFFIX)


def method_class(method: str | type[Adapter]) -> type[Adapter]:
    if not isinstance(method, str):
        return _checked(method)
    plain, hooked = split_hook(canonical_name(method))
    found = _checked(METHODS.find(plain))
    return staged(found) if hooked else found


def method_name(reference: str) -> str:
    """In records and tables."""
    plain, hooked = split_hook(reference)
    return split_name(reference)[1] or METHODS.name_of(plain) + hooked


def adapt(model: nn.Module, method: str | type[Adapter], **options: Any) -> Adapter:
    """Build the method, and warn of keywords that have no effect."""
    forget_edited_files()
    kind = method_class(method)
    adapter, traits = kind(model, **options), traits_of(kind)
    specs = specs_of(traits.groups)
    given: dict[str, Any] = {}
    for keyword, value in options.items():
        with suppress(InputError):  # it is for the class's own `__init__`
            given |= by_key(traits.groups, {keyword: value})
    for key in given.keys() & traits.unused(given):
        if specs[key].parse(key, given[key]) != specs[key].default:
            warnings.warn(f"{kind.__name__} does not use {key}", stacklevel=2)
    return adapter


def _checked(method: Any) -> type[Adapter]:
    if not (isinstance(method, type) and issubclass(method, Adapter)):
        raise InputError(
            f"{getattr(method, '__name__', method)!r} is no method. Give a subclass of "
            "cuplot_plugin.Method, or of cuplot_plugin.Adapter if it takes no gradient steps."
        )
    return method
