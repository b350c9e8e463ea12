"""The code behind a run: the method's revision, and the user's files with their local imports."""

from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.catalogue import DATA_SETS, METHODS
from cuplot_plugin.base.user_code import code_of, names_a_file, split_reference
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, split_hook
from cuplot_plugin.storage.files import replacing
from cuplot_plugin.storage.results import CODE


def code_record(cfg: CfgNode) -> dict[str, Any]:
    """The record's `code`."""
    name = cfg.MODEL.ADAPTATION
    # Release 0.1.0 faded the filter once for each step, and not once a batch.
    corrected = (
        "OPTIM.STEPS" in method_keys(name) and cfg.OPTIM.STEPS > 1 and cfg.LAYERS.FILTER_LR > 0
    )
    revision = traits_of(method_class(name)).revision + corrected
    return {"revision": revision} | _described(_origins(cfg))


def classes_code(cfg: CfgNode) -> dict[str, Any]:
    """That of the user's method and data set alone, which needs no model."""
    return _described(_origins(cfg, with_model=False))


def keep_code(cfg: CfgNode, folder: Path) -> None:
    """A copy beside the record, which a bundle takes along."""
    for role, (path, _) in _origins(cfg).items():
        for name, content in code_of(path).files.items():
            (copy := folder / CODE / role / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as scratch:
                scratch.write_bytes(content)


def _described(origins: dict[str, tuple[Path, str]]) -> dict[str, Any]:
    return {
        role: {"reference": f"{code_of(path).entry}:{member}", "sha256": code_of(path).sha256}
        for role, (path, member) in origins.items()
    }


def _origins(cfg: CfgNode, with_model: bool = True) -> dict[str, tuple[Path, str]]:
    arch = cfg.MODEL.ARCH.strip()
    origins = {
        "method": METHODS.origin_of(split_hook(cfg.MODEL.ADAPTATION)[0]),
        "data": DATA_SETS.origin_of(cfg.CORRUPTION.DATASET),
        "model": split_reference(arch, "factory") if with_model and names_a_file(arch) else None,
    }
    return {role: origin for role, origin in origins.items() if origin}
