"""`adapt`, from keywords or from a config."""

from os import PathLike, fspath
from typing import Any

from torch import nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import by_key, keyword_of
from cuplot_plugin.core import registry
from cuplot_plugin.core.adapter import Adapter, traits_of


def adapt(
    model: nn.Module,
    method: str | type[Adapter] | None = None,
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> Adapter:
    """Wrap `model` so that each call adapts it, in place, and returns the batch's logits.

    `method` is a name, a class, or `path/file.py:Class`; by default, `cuplot`. Or `config` is a
    file, yours or a shipped one, which gives the method and its options.

    `options` are config keys in lower case, such as `lr`, `stages` or `teacher`, and win over the
    file's. Where two nodes share a key, put the node first: `optim_momentum`, `m_teacher_momentum`.
    RMT and EATA also take `source`, a loader of (images, labels) batches.
    """
    if config is None:
        return registry.adapt(model, "cuplot" if method is None else method, **options)
    if method is not None:
        raise InputError("adapt got a method and a config, which names its own. Pass one of them.")
    # Late, since without a config only torch is needed.
    from cuplot_plugin.config.build import method_values, wants_source
    from cuplot_plugin.config.load import load_config

    cfg = load_config(fspath(config))
    name = cfg.MODEL.ADAPTATION
    traits = traits_of(kind := registry.method_class(name))
    if wants_source(cfg, name) and "source" not in options:
        raise InputError(
            f"{fspath(config)} learns from source images. Pass source=, a loader of (images, "
            "labels) batches, or source=None to do without."
        )
    source = {"source": options.pop("source", None)} if traits.source else {}
    values = method_values(cfg, name) | by_key(traits.groups, options)
    return kind(model, **{keyword_of(key): value for key, value in values.items()}, **source)
