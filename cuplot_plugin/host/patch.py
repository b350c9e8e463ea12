"""The patch that adds us to the host, made from our configs. `make patch` writes it out."""

import sys
from typing import Any

from cuplot_plugin.base.retired import RETIRED_KEYS
from cuplot_plugin.config.build import changed, read_settings
from cuplot_plugin.config.load import SHIPPED, config_text, load_config
from cuplot_plugin.config.schema import METHOD_KEYS

_DATASETS = ("cifar10_c", "cifar100_c", "imagenet_c")
_HOST_METHODS = (
    *("source", "norm_test", "tent", "deyo", "eata", "sar", "cotta", "rmt", "roid"),
    *("cmf", "rotta", "lame", "memo", "tpt"),
)
# The host's versions of these take one image at a time only under such settings. Ours always do.
_ONE_IMAGE_METHODS = ("memo", "tpt")
_ONE_IMAGE_SETTINGS = {"TEST.BATCH_SIZE": 1, "MODEL.EPISODIC": True}
# The host lacks these keys, and they change no count.
_NOT_IN_HOST = (
    *("TUNING.", "TEST.KEEP_SAMPLES", "SOURCE.VALIDATION", "SOURCE.SPLIT_SEED"),
    *("TENSORBOARD", "TEST.SAVE_LOGITS", "TEST.FORGETTING"),
)
# The host's runner has no such streams, and its own methods have no such options.
_OUR_STREAMS = (
    "CORRUPTION.CLASSES",
    "CORRUPTION.MASK",
    "CORRUPTION.JUNK",
    "CORRUPTION.REPEATS",
    "CORRUPTION.MIX_SEVERITIES",
    "CORRUPTION.IMBALANCE",
    "TEST.SPLIT",
    "TEST.BUDGET",
    "CLIP.CLASS_",
)
_OUR_OPTIONS = (
    *("LAYERS.", "ROBUST.ENABLED", "TEST.FLIP_AVERAGE", "TEST.PREDICT"),
    *("TEST.RESTORE", "TEST.ASSUME_PHOTOS", "TEST.TEMPORAL", "SOURCE.REFERENCE"),
    *("SOURCE.ENABLED", "RMT.ADD_TEACHER", "COTTA.LOSS", "COME.", "TPT.AUGMIX"),
)
_INIT_LINES = 27  # The host's methods/__init__.py has so many at commit 8b2ed63.
_IMPORT = "import methods.cuplot_methods"
_REGISTRATION = '''\
"""Registers the methods of the package cuplot_plugin, and their config keys."""

from cuplot_plugin.host import register

from conf import cfg
from datasets import data_loading
from methods.base import TTAMethod
from utils.registry import ADAPTATION_REGISTRY

register(ADAPTATION_REGISTRY, TTAMethod, cfg, data_loading)
'''


def render(more_configs: dict[str, str] | None = None) -> str:
    """Return the patch. Its hunks have no context, so it holds none of the host's code."""
    files = flat_configs() | (more_configs or {}) | {"methods/cuplot_methods.py": _REGISTRATION}
    new = [_diff(path, text, after=None) for path, text in files.items()]
    return "".join([*new, _diff("methods/__init__.py", _IMPORT, after=_INIT_LINES)])


def flat_configs() -> dict[str, str]:
    """Return the config of each method that the host lacks, with its bases merged in, by path."""
    flat = {}
    for dataset in _DATASETS:
        for path in sorted((SHIPPED / dataset).glob("[!_]*.yaml")):
            cfg, name = load_config(path), f"cfgs/{dataset}/{path.name}"
            settings = read_settings(cfg)
            ours_only = cfg.MODEL.CKPT_PATH or beyond_host(settings)
            # The host has a file rdumb.yaml, though no method of that name.
            if cfg.MODEL.ADAPTATION not in (*_HOST_METHODS, "rdumb") and not ours_only:
                flat[name] = host_config(settings, f"Generated from cuplot_plugin's {name}.")
    return flat


def beyond_host(settings: dict[str, Any]) -> list[str]:
    """Return the keys that keep the patched host from repeating a run with these settings."""
    keys = [key for key in changed(settings) if key.startswith(_OUR_STREAMS + _OUR_OPTIONS)]
    if settings["MODEL.ADAPTATION"] not in _HOST_METHODS:
        is_ours = settings["MODEL.ADAPTATION"] == "cuplot"
        retired = [key for key in RETIRED_KEYS if is_ours and key in settings]
        return [key for key in keys if key.startswith(_OUR_STREAMS)] + retired
    if settings["MODEL.ADAPTATION"] in _ONE_IMAGE_METHODS:
        return keys + [key for key, value in _ONE_IMAGE_SETTINGS.items() if settings[key] != value]
    # The host's other methods predict before the update.
    return [key for key in keys if (key, settings[key]) != ("TEST.PREDICT", "before")]


def host_config(settings: dict[str, Any], comment: str, in_full: bool = False) -> str:
    """Return YAML for the host, with what differs from the defaults, or `in_full` every option."""
    # Of the keys that we share, DETERMINISM and CLIP.PRECISION have other defaults in the host.
    always = {key: settings[key] for key in ("DETERMINISM", "MODEL.ARCH", "CORRUPTION.DATASET")}
    if settings.get("MODEL.USE_CLIP"):
        always["CLIP.PRECISION"] = "fp32"
    if in_full:
        always |= {k: settings[k] for k in METHOD_KEYS if k in settings and k != "RNG_SEED"}
    values = {k: v for k, v in changed(settings).items() if not k.startswith(_NOT_IN_HOST)}
    return config_text(values | always, comment)


def _diff(path: str, text: str, after: int | None) -> str:
    """Return a diff that adds `text` after a line of the file, or else as a new file."""
    path, lines = f"classification/{path}", text.splitlines()
    origin = "new file mode 100644\n--- /dev/null" if after is None else f"--- a/{path}"
    start = after or 0
    return (
        f"diff --git a/{path} b/{path}\n{origin}\n+++ b/{path}\n"
        f"@@ -{start},0 +{start + 1},{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)
    )


if __name__ == "__main__":
    sys.stdout.write(render())
