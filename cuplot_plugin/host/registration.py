"""Registering our methods in the host. The patch calls `register` with the host's own parts."""

import re
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml
from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.base.hooked import SUFFIX
from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.base.user_code import names_a_file
from cuplot_plugin.config.build import build_method, reference_size, source_batch_size, wants_source
from cuplot_plugin.config.own_keys import METHOD, defaults_for, foreign_keys
from cuplot_plugin.config.schema import DEFAULTS, METHOD_KEYS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, method_names


def register(registry: Any, base: type[nn.Module], cfg: CfgNode, data_loading: ModuleType) -> None:
    """Add the methods and config keys that the host lacks. Its own stay as they are.

    The host has not parsed its arguments yet, so this reads `sys.argv` to find a user's method.

    Args:
        registry: The host's `ADAPTATION_REGISTRY`.
        base: The host's class `TTAMethod`, from which its methods must inherit.
        cfg: The host's global config.
        data_loading: The host's module `datasets.data_loading`.

    Example:
        >>> register(ADAPTATION_REGISTRY, TTAMethod, cfg, data_loading)
    """
    names = [name for name in method_names() if name not in registry.registered_names()]
    for key in (*METHOD_KEYS, "SOURCE.ENABLED", "SOURCE.REFERENCE"):
        _node_of(cfg, key).setdefault(key.rpartition(".")[2], DEFAULTS[key])
    requested = _requested_method(sys.argv[1:])
    is_foreign = names_a_file(requested) or requested.removesuffix(SUFFIX) in METHODS.foreign_names
    if is_foreign and requested not in (*names, *registry.registered_names()):
        names.append(requested)
    if requested in names:
        defaults = defaults_for({METHOD: requested})
        for key in (
            *foreign_keys({METHOD: requested}),
            *traits_of(method_class(requested)).defaults,
        ):
            _node_of(cfg, key)[key.rpartition(".")[2]] = defaults[key]
    for name in names:
        registry.register(
            type(name, (_HostMethod, base), {"_name": name, "_loading": data_loading})
        )
    _share_views(data_loading)


def _node_of(cfg: CfgNode, key: str) -> CfgNode:
    node = key.rpartition(".")[0]
    return cfg.setdefault(node, CfgNode()) if node else cfg


def _requested_method(words: list[str]) -> str:
    """Return the method of the last override, or else the file's. The host reports mistakes."""
    pairs = dict(pairwise(part for word in words for part in re.split(r"(?<=^--cfg)=", word)))
    if METHOD in pairs:
        return pairs[METHOD]
    with suppress(LookupError, TypeError, OSError, yaml.YAMLError):
        return str(yaml.safe_load(Path(pairs["--cfg"]).read_bytes())["MODEL"]["ADAPTATION"])
    return ""


def _share_views(data_loading: Any) -> None:
    """Give `x_curriculum` the input views of `x`, since the host picks them by a method's name."""
    by_name = data_loading.get_transform

    def get_transform(dataset_name: str, adaptation: str, *args: Any, **kwargs: Any) -> Any:
        return by_name(dataset_name, adaptation.removesuffix(SUFFIX), *args, **kwargs)

    data_loading.get_transform = get_transform


class _HostMethod(nn.Module):
    """One of our methods, behind the host's interface."""

    _name: str
    _loading: Any  # This is the host's module `datasets.data_loading`.

    def __init__(self, cfg: CfgNode, model: nn.Module, num_classes: int) -> None:
        # Skip the host's __init__: our method has its own optimiser, window and copy for reset.
        nn.Module.__init__(self)
        self.cfg, self.num_classes = cfg, num_classes
        source = reference = None
        if wants_source(cfg, self._name):
            source = self._source_loader(model, cfg.SOURCE.NUM_SAMPLES)
        if count := reference_size(cfg, self._name):
            reference = self._source_loader(model, count)
        self.adapter = build_method(cfg, model, self._name, source, reference)

    def _source_loader(self, model: nn.Module, count: int) -> Any:
        cfg = self.cfg
        return self._loading.get_source_loader(
            dataset_name=cfg.CORRUPTION.DATASET,
            adaptation=self._name,
            preprocess=getattr(model, "model_preprocess", None),
            data_root_dir=cfg.DATA_DIR,
            batch_size=source_batch_size(cfg),
            use_clip=cfg.MODEL.USE_CLIP,
            ckpt_path=cfg.MODEL.CKPT_PATH,
            num_samples=count,
            percentage=cfg.SOURCE.PERCENTAGE,
            workers=cfg.SOURCE.NUM_WORKERS,
        )[1]

    @property
    def model(self) -> nn.Module:
        return self.adapter.model

    def configure_model(self) -> None:
        self.adapter.configure_model()

    def collect_params(self) -> tuple[list[nn.Parameter], list[str]]:
        named = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        return list(named.values()), list(named)

    def forward(self, x: Tensor | list[Tensor]) -> Tensor:
        return self.forward_and_adapt(x if isinstance(x, list) else [x])

    def forward_and_adapt(self, x: list[Tensor]) -> Tensor:
        return self.adapter(x[0])

    def reset(self) -> None:
        self.adapter.reset()
