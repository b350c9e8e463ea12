"""results.json and its folder. docs/results-format.md describes both."""

import hashlib
import json
import platform
import sys
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from yacs.config import CfgNode

from cuplot_plugin._paths import user_path
from cuplot_plugin._version import __version__
from cuplot_plugin.config._build import changed_settings
from cuplot_plugin.experiment._prepare import Prepared

RESULTS = "results.json"
_FORMAT_VERSION = 1
# These cannot change a count. The data and the weights enter a run's name by their hashes.
_NOT_IN_NAME = {
    "DATA_DIR",
    "CKPT_DIR",
    "SAVE_DIR",
    "DESC",
    "PRINT_EVERY",
    "MODEL.CKPT_PATH",
    "TEST.NUM_WORKERS",
}
_PACKAGES = ("torch", "torchvision", "numpy", "timm", "robustbench")


def run_folder(cfg: CfgNode, run: Prepared) -> Path:
    """Named from the settings that differ from the defaults, so that new keys rename no run."""
    settings = {k: v for k, v in changed_settings(cfg)[0].items() if k not in _NOT_IN_NAME}
    if ".py:" in cfg.MODEL.ARCH:
        settings["MODEL.ARCH"] = Path(cfg.MODEL.ARCH).name
    identity = [settings, run.data_record["sha256"], run.model_record["sha256"]]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
    parts = (
        cfg.MODEL.ADAPTATION,
        cfg.CORRUPTION.DATASET,
        cfg.SETTING,
        f"seed{cfg.RNG_SEED}",
        digest,
    )
    return user_path(cfg.SAVE_DIR) / "-".join(parts)


def error_rate(domain: dict[str, Any]) -> float:
    return float(domain["errors"] / domain["samples"])


def make_record(
    cfg: CfgNode, run: Prepared, domains: list[dict[str, Any]], seconds: float
) -> dict[str, Any]:
    method, cuda = run.method, run.device.type == "cuda"
    skipped, backends = method._take_diagnostics()
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    return {
        "format_version": _FORMAT_VERSION,
        "method": cfg.MODEL.ADAPTATION,
        "mean_error": 100 * fmean(map(error_rate, domains)),
        "domains": domains,
        "seed": cfg.RNG_SEED,
        "predict": method._timing,
        "used_source_data": False,  # no method here is handed any
        "skipped_updates": skipped,
        "score_backends": backends,
        "data": run.data_record,
        "model": run.model_record,
        "versions": {"cuplot_plugin": __version__, "python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES if name in installed},
        "device": {
            "type": run.device.type,
            "name": torch.cuda.get_device_name() if cuda else platform.machine(),
            "threads": torch.get_num_threads(),
        },
        "seconds": round(seconds, 3),
        "peak_memory_bytes": torch.cuda.max_memory_allocated() if cuda else _peak_resident_bytes(),
        "config": cfg,
    }


def _peak_resident_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024
