"""`adapt`, the entry point for a user's own code."""

import warnings
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from typing import Any

from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import by_key, specs_of
from cuplot_plugin.base.user_code import forget_edited_files
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.registry import method_class
from cuplot_plugin.serving.session import Session


def adapt(
    model: nn.Module,
    method: str | type[Adapter] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Session:
    """Wrap a model, so that each call adapts it to a batch and returns the batch's logits.

    Args:
        model: The classifier, on its device. It is adapted in place, and `unwrap()` gives it back.
        method: A name such as "cuplot_auto" or "tent", a class, or "path/file.py:Class". The
            default is "cuplot".
        config: In place of `method`, a config file of yours or a shipped one. It gives the method
            and its options.
        **options: Config keys in lower case, such as `lr`, `stages` or `teacher`. They win over the
            file's. If two nodes share a key, put the node first, as in `optim_momentum`. RMT, EATA
            and DPLOT also take `source`, a loader of (images, labels) batches.

    Returns:
        A `Session`, which also has `predict`, `status`, `export`, `reset` and `state_dict`.

    Example:
        >>> tta = adapt(model, "tent", lr=1e-3)
        >>> logits = tta(images)
    """
    if config is not None:
        if method is not None:
            raise InputError(
                "adapt got a method and a config, which names its own. Pass one of them."
            )
        kind, options = _read_config(fspath(config), options)
        return Session(model, partial(kind, **options))
    forget_edited_files()
    kind = method_class("cuplot" if method is None else method)
    session = Session(model, partial(kind, **options))
    _warn_of_unused_options(kind, options)
    return session


def _read_config(path: str, options: dict[str, Any]) -> tuple[type[Adapter], dict[str, Any]]:
    """Return the config's method, and its options under those that the caller gave."""
    # These imports are late, since without a config only torch is needed.
    from cuplot_plugin.config.build import method_values, wants_source
    from cuplot_plugin.config.load import load_config

    cfg = load_config(path)
    name = cfg.MODEL.ADAPTATION
    traits = traits_of(kind := method_class(name))
    if wants_source(cfg, name) and "source" not in options:
        raise InputError(
            f"{path} learns from source images. Pass source=, a loader of (images, labels) "
            "batches, or source=None to do without."
        )
    source = {"source": options.pop("source", None)} if traits.source else {}
    return kind, method_values(cfg, name) | by_key(traits.groups, options) | source


def _warn_of_unused_options(method: type[Adapter], options: dict[str, Any]) -> None:
    traits, given = traits_of(method), dict[str, Any]()
    for keyword, value in options.items():
        with suppress(InputError):  # Such a keyword is for the class's own `__init__`.
            given |= by_key(traits.groups, {keyword: value})
    specs = specs_of(traits.groups)
    for key in given.keys() & traits.unused(given):
        if specs[key].parse(key, given[key]) != specs[key].default:
            warnings.warn(f"{method.__name__} does not use {key}", stacklevel=3)
