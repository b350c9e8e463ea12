"""results.json and its folder. docs/formats.md describes both."""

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
from cuplot_plugin._results import FORMAT_VERSION, error_rate, streamed_names
from cuplot_plugin._version import __version__
from cuplot_plugin.config._build import changed, read_settings

# These change a count by rounding at most. Data and weights enter a run's name by their hashes.
LOCAL_KEYS = {
    "DATA_DIR",
    "CKPT_DIR",
    "SAVE_DIR",
    "DESC",
    "DEVICE",
    "PRINT_EVERY",
    "MODEL.CKPT_PATH",
    "TEST.NUM_WORKERS",
    "SOURCE.DIR",
    "SOURCE.NUM_WORKERS",
}
_PACKAGES = ("torch", "torchvision", "numpy", "pillow", "timm", "robustbench")


def settings_of(cfg: CfgNode) -> dict[str, Any]:
    """The keys that the run reads, but for those that differ between machines."""
    settings = {key: value for key, value in read_settings(cfg).items() if key not in LOCAL_KEYS}
    if ".py:" in cfg.MODEL.ARCH:
        settings["MODEL.ARCH"] = Path(cfg.MODEL.ARCH).name
    return settings


def run_folder(cfg: CfgNode, fingerprint: dict[str, Any]) -> Path:
    """Named from the settings that differ from the defaults, so that new keys rename no run."""
    data, model = fingerprint["data"], fingerprint["model"]
    identity = [
        changed(settings_of(cfg)),
        [data["sha256"], data.get("images_sha256"), data["origin"], fingerprint["source"]],
        [model[key] for key in ("sha256", "code_sha256", "input_size", "mean", "std")],
    ]
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
    parts = cfg.MODEL.ADAPTATION, cfg.CORRUPTION.DATASET, cfg.SETTING, f"seed{cfg.RNG_SEED}", digest
    return user_path(cfg.SAVE_DIR) / "-".join(parts)


def make_record(
    cfg: CfgNode,
    fingerprint: dict[str, Any],
    domains: list[dict[str, Any]],
    course: dict[str, Any],
    device: torch.device,
) -> dict[str, Any]:
    """`course` is what the run noted as it went."""
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    cuda = device.type == "cuda"
    return {
        "format_version": FORMAT_VERSION,
        "method": cfg.MODEL.ADAPTATION,
        "mean_error": 100 * fmean(map(error_rate, domains)),
        "domains": domains,
        "seed": cfg.RNG_SEED,
        "used_source_data": fingerprint["source"] is not None,
        "tuning": {"selection": _selection(cfg, domains), "trials": cfg.TUNING.TRIALS},
        **course,
        **fingerprint,
        "versions": {"cuplot_plugin": __version__, "python": platform.python_version()}
        | {name: installed[name] for name in _PACKAGES if name in installed},
        "device": {
            "type": device.type,
            "name": torch.cuda.get_device_name() if cuda else platform.machine(),
            "threads": torch.get_num_threads(),
        },
        "settings": settings_of(cfg),
        "config": cfg,
    }


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    if sys.platform == "win32":
        return 0
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _selection(cfg: CfgNode, domains: list[dict[str, Any]]) -> str:
    """Settings that were chosen on a domain are an oracle's for that domain."""
    names = set(streamed_names(domains))
    return "oracle" if names & set(cfg.TUNING.DOMAINS) else str(cfg.TUNING.SELECTION)
