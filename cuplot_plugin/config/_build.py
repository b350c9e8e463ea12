"""From a config to its method, and which of its keys a run reads."""

from typing import Any

from torch import nn
from yacs.config import CfgNode

from cuplot_plugin._options import fill, keyword_of
from cuplot_plugin.config._load import value_of
from cuplot_plugin.config._schema import DEFAULTS, METHOD_KEYS, RUN_KEYS, SOURCE_KEYS
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._registry import adapt, method_class


def build_method(cfg: CfgNode, model: nn.Module, name: str, source: object = None) -> Adapter:
    """`cfg` is ours or the host's: only the method's own keys are read."""
    keywords = _keywords(cfg, name) | ({} if source is None else {"source": source})
    return adapt(model, name, **keywords)


def check_method(cfg: CfgNode) -> None:
    """Refuse options that contradict each other, before there is a model."""
    name = cfg.MODEL.ADAPTATION
    fill(list(method_class(name)._option_groups), _keywords(cfg, name))


def wants_source(cfg: CfgNode, name: str) -> bool:
    if not (method_class(name)._takes_source and cfg.SOURCE.ENABLED):
        return False
    # As in the host, EATA has its Fisher term only if it is told a number of images.
    return not name.startswith("eata") or min(cfg.EATA.FISHER_ALPHA, cfg.SOURCE.NUM_SAMPLES) > 0


def source_batch_size(cfg: CfgNode) -> int:
    if cfg.ROBUST.ENABLED:
        return int(max(cfg.TEST.BATCH_SIZE, cfg.ROBUST.GATHER))
    return int(cfg.TEST.BATCH_SIZE if cfg.TEST.BATCH_SIZE > 1 else cfg.TEST.WINDOW_LENGTH)


def read_settings(cfg: CfgNode) -> dict[str, Any]:
    """The keys that a run of this config reads, with their values."""
    name = cfg.MODEL.ADAPTATION
    keys = [*RUN_KEYS, *method_keys(name)]
    if method_class(name)._takes_source or cfg.TEST.SPLIT == "validation":
        keys += SOURCE_KEYS
    return {key: value_of(cfg, key) for key in keys}


def changed(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value != DEFAULTS.get(key)}


def ignored_keys(cfg: CfgNode) -> list[str]:
    """Those that the config changes, of other methods or of an option that is off."""
    own = method_keys(cfg.MODEL.ADAPTATION)
    own = [key for key in own if cfg.ROBUST.ENABLED or not key.startswith("ROBUST.")]
    return list(changed({key: value_of(cfg, key) for key in METHOD_KEYS if key not in own}))


def method_keys(name: str) -> list[str]:
    return [key for group in method_class(name)._option_groups for key in group.declared()]


def _keywords(cfg: CfgNode, name: str) -> dict[str, Any]:
    return {keyword_of(key): value_of(cfg, key) for key in method_keys(name)}
