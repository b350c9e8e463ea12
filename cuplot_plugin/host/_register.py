"""Our methods as methods of the host. The patch calls `register`, and hands in the host's parts."""

from types import ModuleType
from typing import Any

from torch import Tensor, nn
from yacs.config import CfgNode

from cuplot_plugin.config._build import build_method, source_batch_size, wants_source
from cuplot_plugin.config._schema import DEFAULTS, METHOD_KEYS
from cuplot_plugin.methods._registry import method_names
from cuplot_plugin.methods._staged import SUFFIX


def register(registry: Any, base: type[nn.Module], cfg: CfgNode, data_loading: ModuleType) -> None:
    """Add the methods and config keys that the host lacks. Its own stay as they are."""
    for key in (*METHOD_KEYS, "SOURCE.ENABLED"):
        node, _, leaf = key.rpartition(".")
        (cfg.setdefault(node, CfgNode()) if node else cfg).setdefault(leaf, DEFAULTS[key])
    for name in method_names():
        if name not in registry.registered_names():
            registry.register(
                type(name, (_Served, base), {"_name": name, "_loading": data_loading})
            )
    _share_views(data_loading)


def _share_views(data_loading: Any) -> None:
    """The host picks a method's input views by its name, so a hooked name must count as its own."""
    by_name = data_loading.get_transform

    def get_transform(dataset_name: str, adaptation: str, *args: Any, **kwargs: Any) -> Any:
        return by_name(dataset_name, adaptation.removesuffix(SUFFIX), *args, **kwargs)

    data_loading.get_transform = get_transform


class _Served(nn.Module):
    """The host's interface round one of our methods."""

    _name: str
    _loading: Any  # the host's module datasets.data_loading

    def __init__(self, cfg: CfgNode, model: nn.Module, num_classes: int) -> None:
        # Not the host's __init__: our method has its own optimiser, window and copy for reset.
        nn.Module.__init__(self)
        self.cfg, self.num_classes = cfg, num_classes
        source = self._source_loader(model) if wants_source(cfg, self._name) else None
        self.adapter = build_method(cfg, model, self._name, source)

    def _source_loader(self, model: nn.Module) -> Any:
        cfg = self.cfg
        return self._loading.get_source_loader(
            dataset_name=cfg.CORRUPTION.DATASET,
            adaptation=self._name,
            preprocess=getattr(model, "model_preprocess", None),
            data_root_dir=cfg.DATA_DIR,
            batch_size=source_batch_size(cfg),
            use_clip=cfg.MODEL.USE_CLIP,
            ckpt_path=cfg.MODEL.CKPT_PATH,
            num_samples=cfg.SOURCE.NUM_SAMPLES,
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
