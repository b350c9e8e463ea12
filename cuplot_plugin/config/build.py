"""From a config to its method, and which of its keys a run reads."""

from functools import partial
from typing import Any

from torch import nn
from yacs.config import CfgNode

from cuplot_plugin.base.options import keyword_of
from cuplot_plugin.config.load import value_of
from cuplot_plugin.config.own_keys import (
    METHOD,
    data_set_keys,
    defaults_for,
    method_keys,
    tuning_digest,
)
from cuplot_plugin.config.schema import DEFAULTS, METHOD_KEYS, RUN_KEYS, SOURCE_KEYS
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.core.registry import method_class


def build_method(cfg: CfgNode, model: nn.Module, name: str, source: object = None) -> Adapter:
    """`cfg` is ours or the host's: only the method's own keys are read."""
    keywords = {keyword_of(key): value for key, value in method_values(cfg, name).items()}
    kind = method_class(name)
    return kind(model, **keywords | ({"source": source} if traits_of(kind).source else {}))


def check_method(cfg: CfgNode) -> None:
    """Refuse options that contradict each other, before there is a model."""
    name = cfg.MODEL.ADAPTATION
    traits_of(method_class(name)).options(method_values(cfg, name))


def wants_source(cfg: CfgNode, name: str) -> bool:
    takes = traits_of(method_class(name)).source
    return cfg.SOURCE.ENABLED and (takes(partial(value_of, cfg)) if callable(takes) else takes)


def source_batch_size(cfg: CfgNode) -> int:
    if cfg.ROBUST.ENABLED:
        return int(max(cfg.TEST.BATCH_SIZE, cfg.ROBUST.GATHER))
    return int(cfg.TEST.BATCH_SIZE if cfg.TEST.BATCH_SIZE > 1 else cfg.TEST.WINDOW_LENGTH)


def read_settings(cfg: CfgNode) -> dict[str, Any]:
    """The keys that a run of this config reads, with their values."""
    name = cfg.MODEL.ADAPTATION
    keys = [*RUN_KEYS, *method_keys(name), *data_set_keys(cfg.CORRUPTION.DATASET)]
    if traits_of(method_class(name)).source or cfg.TEST.SPLIT == "validation":
        keys += SOURCE_KEYS
    return {key: value_of(cfg, key) for key in keys}


def changed(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value != DEFAULTS.get(key)}


def unused_keys(cfg: CfgNode) -> list[str]:
    """Other methods' keys, and those of its own that have no effect with these options."""
    own = method_values(cfg, name := cfg.MODEL.ADAPTATION)
    return [key for key in METHOD_KEYS if key not in own] + traits_of(method_class(name)).unused(
        own
    )


def ignored_keys(cfg: CfgNode) -> list[str]:
    """Those that the config changes in vain."""
    defaults = defaults_for({METHOD: cfg.MODEL.ADAPTATION})
    return [key for key in unused_keys(cfg) if value_of(cfg, key) != defaults[key]]


def is_as_tuned(cfg: CfgNode) -> bool:
    """Whether the method and its options are those that the TUNING keys speak of."""
    values = {METHOD: cfg.MODEL.ADAPTATION} | method_values(cfg, cfg.MODEL.ADAPTATION)
    return cfg.TUNING.DIGEST in ("", tuning_digest(values))


def method_values(cfg: CfgNode, name: str) -> dict[str, Any]:
    return {key: value_of(cfg, key) for key in method_keys(name)}
