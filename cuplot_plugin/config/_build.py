"""From a config to its method."""

from typing import Any

from torch import nn
from yacs.config import CfgNode

from cuplot_plugin._options import fill, keyword_of
from cuplot_plugin.config._load import flatten
from cuplot_plugin.config._schema import DEFAULTS, RUN_KEYS
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._registry import METHODS, adapt


def build_method(cfg: CfgNode, model: nn.Module) -> Adapter:
    return adapt(model, cfg.MODEL.ADAPTATION, **_keywords(cfg))


def check_method(cfg: CfgNode) -> None:
    """Refuse options that contradict each other, before there is a model."""
    fill(list(METHODS[cfg.MODEL.ADAPTATION]._option_groups), _keywords(cfg))


def changed_settings(cfg: CfgNode) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that are not the defaults: those that the run reads, and those that it ignores."""
    read = {*RUN_KEYS, *_method_keys(cfg)}
    changed = {key: value for key, value in flatten(cfg).items() if value != DEFAULTS[key]}
    ignored = {key: value for key, value in changed.items() if key not in read}
    return {key: value for key, value in changed.items() if key in read}, ignored


def _method_keys(cfg: CfgNode) -> list[str]:
    groups = METHODS[cfg.MODEL.ADAPTATION]._option_groups
    return [key for group in groups for key in group.declared()]


def _keywords(cfg: CfgNode) -> dict[str, Any]:
    values = flatten(cfg)
    return {keyword_of(key): values[key] for key in _method_keys(cfg)}
