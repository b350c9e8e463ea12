"""The code behind a run: the method's revision, and the user's files with their local imports."""

import json
import logging
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.catalogue import DATA_SETS, METHODS
from cuplot_plugin.base.local_imports import local_imports
from cuplot_plugin.base.user_code import code_of, names_a_file, split_reference
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, split_hook
from cuplot_plugin.storage.files import replacing, write_json
from cuplot_plugin.storage.results import ADOPTED, CODE

_logger = logging.getLogger(__name__)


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


def adopts(cfg: CfgNode, folder: Path, code: dict[str, Any]) -> bool:
    """Whether a run of release 0.1.0, which noted no imports of its model, counts as this code's.

    It does if none of them is newer than its folder. From then on their hashes decide.
    """
    if (folder / ADOPTED).exists():
        return bool(json.loads((folder / ADOPTED).read_bytes()) == code)
    times = [path.stat().st_mtime for path in folder.glob("*")]
    imports = local_imports(_origins(cfg)["model"][0]).values()
    if not times or any(file.stat().st_mtime >= min(times) for file in imports):
        return False
    _logger.warning(
        f"{folder} does not say what its model's file imported. Those files are older than it, so "
        "it is taken for this run. If they have changed all the same, use --rerun."
    )
    keep_code(cfg, folder)
    write_json(folder / ADOPTED, code)
    return True


def _described(origins: dict[str, tuple[Path, str]]) -> dict[str, Any]:
    return {
        role: {"reference": f"{code_of(path).entry}:{member}", "sha256": code_of(path).sha256}
        for role, (path, member) in origins.items()
    }


def _origins(cfg: CfgNode, with_model: bool = True) -> dict[str, tuple[Path, str]]:
    arch = cfg.MODEL.ARCH.strip()
    plain, hook = split_hook(cfg.MODEL.ADAPTATION)
    method = METHODS.origin_of(plain)
    origins = {
        "method": method and (method[0], method[1] + hook),
        "data": DATA_SETS.origin_of(cfg.CORRUPTION.DATASET),
        "model": split_reference(arch, "factory") if with_model and names_a_file(arch) else None,
    }
    return {role: origin for role, origin in origins.items() if origin}
