"""The configs that a check compares. All have one model, and the unadapted one comes first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import format_value
from cuplot_plugin.config.build import check_method
from cuplot_plugin.config.load import config_of, pairs, read_values
from cuplot_plugin.config.own_keys import METHOD
from cuplot_plugin.config.schema import METHOD_KEYS
from cuplot_plugin.prediction.classifier import for_own_images

_FOR_ANY_MODEL = ("folder/source.yaml", "folder/cuplot_auto.yaml", "folder/shot_im.yaml")
_FOR_BATCH_NORM = ("folder/norm_test.yaml", "folder/cuplot_robust.yaml")
_MODEL_KEY_PREFIXES = ("MODEL.", "CLIP.", "CKPT_DIR", "DEVICE", "CORRUPTION.DATASET")


@dataclass(frozen=True)
class Candidate:
    config: str  # This is its name, as --cfg takes it.
    overrides: list[str]
    cfg: CfgNode


def candidates(
    own: Sequence[str], overrides: Sequence[str], has_batch_norm: bool, keep_order: bool = False
) -> list[Candidate]:
    """Return our configs and then the user's `own`, of which the first may name the model."""
    if METHOD in (key.upper() for key, _ in pairs(overrides)):
        raise InputError(f"check compares several methods. Leave out {METHOD}, or use --cfg.")
    model_values = _model_values(_values(own[0], overrides, keep_order)) if own else {}
    ours = _FOR_ANY_MODEL + _FOR_BATCH_NORM if has_batch_norm else _FOR_ANY_MODEL
    found = []
    for name in dict.fromkeys([*ours, *own]):
        values = _values(name, overrides, keep_order)
        changes = {key: value for key, value in model_values.items() if values.get(key) != value}
        words = [word for key, value in changes.items() for word in (key, format_value(value))]
        found.append(Candidate(name, [*words, *overrides], config_of(values | changes)))
        check_method(found[-1].cfg)
    return found


def _values(name: str, overrides: Sequence[str], keep_order: bool) -> dict[str, Any]:
    return for_own_images(read_values(name, overrides), keep_order)


def _model_values(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values that choose the model. Defaults count, as our configs may differ."""
    cfg = config_of(values)
    named = values | {"MODEL.ARCH": cfg.MODEL.ARCH, "MODEL.CKPT_PATH": cfg.MODEL.CKPT_PATH}
    return {
        key: value
        for key, value in named.items()
        if key.startswith(_MODEL_KEY_PREFIXES) and key not in (METHOD, *METHOD_KEYS) and value != ""
    }
