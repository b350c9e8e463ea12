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
from cuplot_plugin.core.traits import Traits
from cuplot_plugin.monitoring.monitor import FALSE_ALARM_RATE
from cuplot_plugin.serving.session import Session


def adapt(
    model: nn.Module,
    method: str | type[Adapter] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    reference_images: Any = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    fallback: bool | None = None,
    **options: Any,
) -> Session:
    """Wrap a model, so that each call adapts it to a batch and returns the batch's logits.

    Args:
        model: The classifier, on its device. It is adapted in place, and `unwrap()` gives it back.
        method: A name such as "cuplot" or "tent", a class, or "path/file.py:Class". The default is
            "cuplot_auto", which needs no tuning.
        config: In place of `method`, a config file of yours or a shipped one. It gives the method
            and its options.
        reference_images: A few hundred of the model's usual inputs, as a tensor, a Dataset or a
            loader, with or without labels. Only their statistics are kept. `status()` then reports
            drift, and with labels it estimates accuracy. They also calibrate "cuplot_auto", and
            `restore=True` needs either them or `assume_photos=True`.
        false_alarm_rate: The most alarms of drift that you accept, for each usual image.
        fallback: Whether the source model answers while the evidence is against adapting. By
            default that is so for "cuplot_auto" only. Another method needs a reference for it.
        **options: Config keys in lower case, such as `lr`, `restore` or `temporal`. They win over
            the file's. If two nodes share a key, put the node first, as in `optim_momentum`. RMT,
            EATA and DPLOT also take `source`, a loader of (images, labels) batches.

    Returns:
        A `Session`, which also has `predict`, `status`, `export`, `reset` and `state_dict`.

    Example:
        >>> tta = adapt(model, "tent", lr=1e-3)
        >>> logits = tta(images)
    """
    if config is None:
        forget_edited_files()
        if method is None:
            _refuse_options_of_cuplot(options)
        kind = method_class("cuplot_auto" if method is None else method)
    elif method is None:
        kind, options = _read_config(fspath(config), options, reference_images is not None)
    else:
        raise InputError("adapt got a method and a config, which names its own. Pass one of them.")
    # A subclass with an `__init__` of its own need not know this keyword.
    reference = {} if reference_images is None else {"reference_images": reference_images}
    restores = traits_of(kind).restores
    if fallback and not (reference or restores):
        raise InputError(
            f"fallback=True needs a reference for {kind.__name__}. Pass reference_images=."
        )
    keeps_source = bool(reference) and not restores
    build = partial(kind, **options, **reference)
    session = Session(model, build, keeps_source, false_alarm_rate, fallback)
    if config is None:
        _warn_of_unused_options(kind, options)
    return session


def _refuse_options_of_cuplot(options: dict[str, Any]) -> None:
    every_methods = specs_of(Traits().groups).keys()
    for keyword in options:
        if _known_keys(method_class("cuplot"), {keyword: None}).keys() - every_methods:
            raise InputError(
                f"{keyword} is an option of CUPLOT, and the default method is cuplot_auto. Name "
                f'"cuplot", as in adapt(model, "cuplot", {keyword}=...), or leave the option out.'
            )


def _read_config(
    path: str, options: dict[str, Any], has_reference: bool
) -> tuple[type[Adapter], dict[str, Any]]:
    """Return the config's method, and its options under those that the caller gave."""
    # These imports are late, since without a config only torch is needed.
    from cuplot_plugin.config.build import method_values, reference_size, wants_source
    from cuplot_plugin.config.load import load_config

    cfg = load_config(path)
    name = cfg.MODEL.ADAPTATION
    traits = traits_of(kind := method_class(name))
    if wants_source(cfg, name) and "source" not in options:
        raise InputError(
            f"{path} learns from source images. Pass source=, a loader of (images, labels) "
            "batches, or source=None to do without."
        )
    if cfg.SOURCE.REFERENCE and reference_size(cfg, name) and not has_reference:
        raise InputError(f"{path} takes a reference. Pass reference_images=.")
    source = {"source": options.pop("source", None)} if traits.source else {}
    return kind, method_values(cfg, name) | by_key(traits.groups, options) | source


def _known_keys(method: type[Adapter], options: dict[str, Any]) -> dict[str, Any]:
    """Return the values by config key. Any other keyword is for the class's own `__init__`."""
    known: dict[str, Any] = {}
    for keyword, value in options.items():
        with suppress(InputError):
            known |= by_key(traits_of(method).groups, {keyword: value})
    return known


def _warn_of_unused_options(method: type[Adapter], options: dict[str, Any]) -> None:
    traits, given = traits_of(method), _known_keys(method, options)
    specs = specs_of(traits.groups)
    for key in given.keys() & traits.unused(given):
        if specs[key].parse(key, given[key]) != specs[key].default:
            warnings.warn(f"{method.__name__} does not use {key}", stacklevel=3)
