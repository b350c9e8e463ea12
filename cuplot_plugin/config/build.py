"""Building a config's method, and finding which of the config's keys a run reads."""

from functools import partial
from typing import Any

from torch import nn
from yacs.config import CfgNode

from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.own_keys import (
    METHOD,
    data_set_keys,
    defaults_for,
    has_digest,
    method_keys,
)
from cuplot_plugin.config.schema import DEFAULTS, METHOD_KEYS, RUN_KEYS, SOURCE_KEYS
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.registry import method_class

REFERENCE_SIZE = 256


def build_method(
    cfg: CfgNode, model: nn.Module, name: str, source: object = None, reference: object = None
) -> Adapter:
    """Build the bare method. Only its own keys are read, so `cfg` may also be the host's."""
    kind, options = method_class(name), method_values(cfg, name)
    if traits_of(kind).source:
        options["source"] = source
    if reference is not None:
        options["reference_images"] = reference
    return kind(model, **options)


def method_values(cfg: CfgNode, name: str) -> dict[str, Any]:
    """Return the values of the keys that the method takes."""
    return {key: value_of(cfg, key) for key in method_keys(name)}


def check_method(cfg: CfgNode) -> None:
    """Refuse options that contradict each other, before any model is loaded."""
    name = cfg.MODEL.ADAPTATION
    traits_of(method_class(name)).options(method_values(cfg, name))


def wants_source(cfg: CfgNode, name: str) -> bool:
    """Return whether the method gets source images under this config."""
    takes = traits_of(method_class(name)).source
    return cfg.SOURCE.ENABLED and (takes(partial(value_of, cfg)) if callable(takes) else takes)


def takes_reference(cfg: CfgNode, name: str) -> bool:
    return traits_of(method_class(name)).restores or bool(cfg.TEST.RESTORE)


def reference_size(cfg: CfgNode, name: str) -> int:
    """Return the number of source images that a benchmark's run gives the method as a reference."""
    if not (cfg.SOURCE.ENABLED and takes_reference(cfg, name)):
        return 0
    needs_one = cfg.TEST.RESTORE and not cfg.TEST.ASSUME_PHOTOS
    return int(cfg.SOURCE.REFERENCE or (REFERENCE_SIZE if needs_one else 0))


def source_batch_size(cfg: CfgNode) -> int:
    """Return the number of samples that the method learns at once, which source batches match."""
    if cfg.ROBUST.ENABLED:
        return int(max(cfg.TEST.BATCH_SIZE, cfg.ROBUST.GATHER))
    return int(cfg.TEST.BATCH_SIZE if cfg.TEST.BATCH_SIZE > 1 else cfg.TEST.WINDOW_LENGTH)


def read_settings(cfg: CfgNode) -> dict[str, Any]:
    """Return the keys that a run of this config reads, with their values."""
    name = cfg.MODEL.ADAPTATION
    keys = [*RUN_KEYS, *method_keys(name), *data_set_keys(cfg.CORRUPTION.DATASET)]
    takes_source = traits_of(method_class(name)).source or reference_size(cfg, name)
    if takes_source or cfg.TEST.SPLIT == "validation":
        keys += SOURCE_KEYS
    return {key: value_of(cfg, key) for key in keys}


def changed(settings: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that differ from a default, and any for which the method has its own."""
    method = METHODS.shipped.get(settings.get(METHOD, "").removesuffix(SUFFIX))
    always = traits_of(method).defaults if method else {}
    return {k: value for k, value in settings.items() if k in always or value != DEFAULTS.get(k)}


def unused_keys(cfg: CfgNode) -> list[str]:
    """Return other methods' keys, and those of its own that have no effect with these options."""
    name = cfg.MODEL.ADAPTATION
    own = method_values(cfg, name)
    others = [key for key in METHOD_KEYS if key not in own]
    if not takes_reference(cfg, name):
        others.append("SOURCE.REFERENCE")
    return others + traits_of(method_class(name)).unused(own)


def ignored_keys(cfg: CfgNode) -> list[str]:
    """Return the keys that the config changes to no effect."""
    defaults = defaults_for({METHOD: cfg.MODEL.ADAPTATION})
    return [key for key in unused_keys(cfg) if value_of(cfg, key) != defaults[key]]


def is_as_tuned(cfg: CfgNode) -> bool:
    """Return whether the method and its options are those that the TUNING keys describe."""
    values = {METHOD: cfg.MODEL.ADAPTATION} | method_values(cfg, cfg.MODEL.ADAPTATION)
    return not cfg.TUNING.DIGEST or has_digest(values, cfg.TUNING.DIGEST)
