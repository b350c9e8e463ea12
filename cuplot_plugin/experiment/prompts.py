"""Finding the class names and the prompts that a config gives a zero-shot CLIP."""

import logging
from collections.abc import Sequence
from pathlib import Path

from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.data.class_folders import imagenet_labels
from cuplot_plugin.data.sets.class_names import CLASS_NAMES
from cuplot_plugin.data.sets.image_set import ImageSet
from cuplot_plugin.models.clip import import_open_clip
from cuplot_plugin.models.clip_prompts import Prompts, read_class_names

_IMAGENET_SETS = ("imagenet_c", "imagenet_r", "imagenet_a", "imagenet_v2", "imagenet_k")
_logger = logging.getLogger(__name__)


def prompts_of(cfg: CfgNode, data: ImageSet | None, names_file: Path | None) -> Prompts | None:
    """Return the prompts of a config with MODEL.USE_CLIP, and None for any other.

    The class names are those of `names_file`, or else the config's, or else the data set's.
    """
    clip = cfg.CLIP
    _warn_of_unused_keys(cfg)
    if not cfg.MODEL.USE_CLIP:
        return None
    if not clip.FREEZE_TEXT_ENCODER:
        raise InputError(
            "CLIP's text encoder cannot learn here. Leave out CLIP.FREEZE_TEXT_ENCODER; to adapt "
            "the prompts, set MODEL.ADAPTATION tpt."
        )
    if clip.CLASS_NAMES and clip.CLASS_FILE:
        raise InputError("CLIP.CLASS_NAMES and CLIP.CLASS_FILE are both set. Remove one.")
    names: Sequence[str]
    if names_file or clip.CLASS_FILE:
        names = read_class_names(names_file or user_path(clip.CLASS_FILE))
    else:
        names = clip.CLASS_NAMES or _data_set_names(cfg.CORRUPTION.DATASET, data)
    descriptions = user_path(clip.PROMPT_PATH) if clip.PROMPT_PATH else None
    return Prompts(tuple(names), clip.PROMPT_MODE, tuple(clip.PROMPT_TEMPLATE), descriptions)


def _data_set_names(dataset: str, data: ImageSet | None) -> Sequence[str]:
    if dataset in CLASS_NAMES:
        return CLASS_NAMES[dataset]
    names = data.class_names if data else []
    if dataset in _IMAGENET_SETS or (names and set(names) <= imagenet_labels().keys()):
        # OpenAI reworded WordNet's names for CLIP, which tells the bird "crane" from the machine.
        return import_open_clip().IMAGENET_CLASSNAMES
    return names


def _warn_of_unused_keys(cfg: CfgNode) -> None:
    used = {"CLASS_NAMES", "CLASS_FILE", "PROMPT_MODE", "FREEZE_TEXT_ENCODER"}
    if cfg.CLIP.PROMPT_MODE == "custom":
        used.add("PROMPT_TEMPLATE")
    elif cfg.CLIP.PROMPT_MODE != "ensemble":
        used.add("PROMPT_PATH")
    for leaf, value in cfg.CLIP.items():
        if value == DEFAULTS[f"CLIP.{leaf}"]:
            continue
        if not cfg.MODEL.USE_CLIP:
            _logger.warning(f"CLIP.{leaf} has no effect without MODEL.USE_CLIP true")
        elif leaf == "PRECISION":
            _logger.warning("CLIP.PRECISION has no effect. Set MIXED_PRECISION true instead.")
        elif leaf not in used:
            _logger.warning(f"CLIP.PROMPT_MODE {cfg.CLIP.PROMPT_MODE} does not use CLIP.{leaf}")
