"""From a config to its method."""

from typing import Any

from torch import nn
from yacs.config import CfgNode

from cuplot_plugin._options import fill, keyword_of
from cuplot_plugin.config._load import value_of
from cuplot_plugin.config._schema import DEFAULTS, RUN_KEYS
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._registry import adapt, method_class


def build_method(cfg: CfgNode, model: nn.Module, name: str) -> Adapter:
    """`cfg` is ours or the host's: only the method's own keys are read."""
    return adapt(model, name, **_keywords(cfg, name))


def check_method(cfg: CfgNode) -> None:
    """Refuse options that contradict each other, before there is a model."""
    name = cfg.MODEL.ADAPTATION
    fill(list(method_class(name)._option_groups), _keywords(cfg, name))


def changed_settings(cfg: CfgNode) -> tuple[dict[str, Any], dict[str, Any]]:
    """The values that are not the defaults: those that the run reads, and those that it ignores."""
    read = {*RUN_KEYS, *_method_keys(cfg.MODEL.ADAPTATION)}
    changed = {key: value_of(cfg, key) for key in DEFAULTS if value_of(cfg, key) != DEFAULTS[key]}
    ignored = {key: value for key, value in changed.items() if key not in read}
    return {key: value for key, value in changed.items() if key in read}, ignored


def _method_keys(name: str) -> list[str]:
    return [key for group in method_class(name)._option_groups for key in group.declared()]


def _keywords(cfg: CfgNode, name: str) -> dict[str, Any]:
    return {keyword_of(key): value_of(cfg, key) for key in _method_keys(name)}
