"""Making a run's results.json, and naming its folder. docs/formats.md describes both."""

import glob
import platform
import sys
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.base.text import short_hash
from cuplot_plugin.config.build import is_as_tuned, read_settings
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.core.registry import method_name
from cuplot_plugin.experiment.prepare import Experiment
from cuplot_plugin.models.huggingface import is_saved_model
from cuplot_plugin.storage.migrations import differing_from_released_defaults
from cuplot_plugin.storage.packages import library_versions
from cuplot_plugin.storage.results import (
    FORMAT_VERSION,
    RESULTS,
    distinguishing_code,
    error_rate,
    model_identity,
    read_results,
    streamed_names,
)
from cuplot_plugin.version import __version__

# These change a count by rounding at most. Data and weights enter a run's name by their hashes.
_LOCAL_KEYS = {
    *("DATA_DIR", "CKPT_DIR", "SAVE_DIR", "SOURCE.DIR", "MODEL.CKPT_PATH", "MODEL.CKPT_KEY"),
    *("DEVICE", "TEST.NUM_WORKERS", "SOURCE.NUM_WORKERS", "DESC", "TUNING.DIGEST", "PRINT_EVERY"),
    "TENSORBOARD",
    *("CLIP.CLASS_FILE", "CLIP.PROMPT_PATH"),
}


def settings_of(cfg: CfgNode) -> dict[str, Any]:
    """Return the keys that the run reads, except those that differ between machines."""
    settings = {key: value for key, value in read_settings(cfg).items() if key not in _LOCAL_KEYS}
    settings["MODEL.ADAPTATION"] = method_name(cfg.MODEL.ADAPTATION)
    settings["CORRUPTION.DATASET"] = DATA_SETS.name_of(cfg.CORRUPTION.DATASET)
    if ".py:" in cfg.MODEL.ARCH or is_saved_model(cfg.MODEL.ARCH):
        settings["MODEL.ARCH"] = Path(cfg.MODEL.ARCH).name
    return settings


def run_folder(cfg: CfgNode, fingerprint: dict[str, Any]) -> Path:
    """Return the run's folder. Only changed settings enter its name, so new keys rename no run."""
    folder = _folder_named_by(cfg, fingerprint, by_bytes=False)
    if folder.exists() or not fingerprint.get("code", {}).keys() - {"revision"}:
        return folder
    # Release 0.1.0 named a run by the bytes of the user's files, whose comments may have changed.
    if (unchanged := _folder_named_by(cfg, fingerprint, by_bytes=True)).exists():
        return unchanged
    for path in folder.parent.glob(f"{glob.escape(folder.name.rpartition('-')[0])}-*/{RESULTS}"):
        with suppress(InputError):
            record = read_results(path)
            then = fingerprint | {"code": record.get("code", {})}
            then["model"] = then["model"] | {"code_sha256": record["model"].get("code_sha256")}
            is_same_code = _folder_named_by(cfg, then, by_bytes=False) == folder
            if is_same_code and _folder_named_by(cfg, then, by_bytes=True) == path.parent:
                return path.parent
    return folder


def _folder_named_by(cfg: CfgNode, fingerprint: dict[str, Any], by_bytes: bool) -> Path:
    data, settings = fingerprint["data"], settings_of(cfg)
    model = fingerprint["model"] if by_bytes else model_identity(fingerprint)
    identity = [
        differing_from_released_defaults(settings, DEFAULTS),
        [data["sha256"], data.get("images_sha256"), data["origin"], fingerprint["source"]],
        [model[key] for key in ("sha256", "code_sha256", "input_size", "mean", "std")],
    ]
    if code := distinguishing_code(fingerprint, by_bytes):
        identity.append(code)
    digest = short_hash(identity, 10)
    parts = [settings[key] for key in ("MODEL.ADAPTATION", "CORRUPTION.DATASET", "SETTING")]
    return user_path(cfg.SAVE_DIR) / "-".join([*parts, f"seed{cfg.RNG_SEED}", digest])


def make_record(experiment: Experiment, summary: dict[str, Any]) -> dict[str, Any]:
    """Return the content of results.json, given the summary of the run's `Metrics`."""
    cfg, device, domains = experiment.cfg, experiment.device, summary["domains"]
    if "class_samples" in domains[0]:
        summary = summary | {"class_names": experiment.data.class_names}
    return {
        "format_version": FORMAT_VERSION,
        "method": method_name(cfg.MODEL.ADAPTATION),
        "mean_error": 100 * fmean(map(error_rate, domains)),
        "seed": cfg.RNG_SEED,
        "predict": experiment.method.status().predicts,
        "used_source_data": experiment.fingerprint["source"] is not None,
        "tuning": _tuning(cfg, domains),
        **summary,
        **experiment.fingerprint,
        "versions": {"cuplot_plugin": __version__, "python": platform.python_version()}
        | library_versions(),
        "device": {
            "type": device.type,
            "name": torch.cuda.get_device_name() if device.type == "cuda" else platform.machine(),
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


def _tuning(cfg: CfgNode, domains: list[dict[str, Any]]) -> dict[str, Any]:
    """Return how the options were chosen. Tuning on any streamed domain counts as an oracle."""
    has_seen = set(streamed_names(domains)) & set(cfg.TUNING.DOMAINS)
    selection = "oracle" if has_seen else cfg.TUNING.SELECTION
    if selection == "oracle" or is_as_tuned(cfg):
        return {"selection": selection, "trials": cfg.TUNING.TRIALS}
    return {"selection": "none", "trials": 0}
