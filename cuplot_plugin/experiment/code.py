"""The code behind a run: the method's revision, and the user's files with their local imports."""

from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.registry import DATA_SETS, METHODS
from cuplot_plugin.base.user_code import code_of, names_a_file, split_reference
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.registry import method_class, split_hook
from cuplot_plugin.storage.files import replacing
from cuplot_plugin.storage.results import CODE, distinguishing_code


def code_record(cfg: CfgNode) -> dict[str, Any]:
    """Return the field `code` of a run's record."""
    name = cfg.MODEL.ADAPTATION
    revision = traits_of(method_class(name)).revision
    # Some stored runs decayed the filter after each step instead of each batch, and must not match.
    if "OPTIM.STEPS" in method_keys(name) and cfg.OPTIM.STEPS > 1 and cfg.LAYERS.FILTER_LR > 0:
        revision += 1
    return {"revision": revision} | _describe(_user_files(cfg))


def classes_code(cfg: CfgNode) -> dict[str, Any]:
    """Return the part of `code` for the user's method and data set, which needs no model."""
    return distinguishing_code({"code": _describe(_user_files(cfg, with_model=False))})


def keep_code(cfg: CfgNode, folder: Path) -> None:
    """Copy the user's files to the run's folder, from where a bundle takes them."""
    for role, (path, _) in _user_files(cfg).items():
        for name, content in code_of(path).files.items():
            (copy := folder / CODE / role / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as scratch:
                scratch.write_bytes(content)


def _describe(files: dict[str, tuple[Path, str]]) -> dict[str, Any]:
    return {
        role: {
            "reference": f"{code_of(path).entry}:{member}",
            "sha256": code_of(path).sha256,
            "syntax_sha256": code_of(path).syntax_sha256,
        }
        for role, (path, member) in files.items()
    }


def _user_files(cfg: CfgNode, with_model: bool = True) -> dict[str, tuple[Path, str]]:
    """Return the file and the name of each of the method, data set and model that is the user's."""
    arch = cfg.MODEL.ARCH.strip()
    plain, suffix = split_hook(cfg.MODEL.ADAPTATION)
    method = METHODS.origin_of(plain)
    origins = {
        "method": method and (method[0], method[1] + suffix),
        "data": DATA_SETS.origin_of(cfg.CORRUPTION.DATASET),
        "model": split_reference(arch, "factory") if with_model and names_a_file(arch) else None,
    }
    return {role: origin for role, origin in origins.items() if origin}
