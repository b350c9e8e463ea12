"""The configs that are compared. All have the same model, and the unadapted one is first."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.text import shown
from cuplot_plugin.config.build import check_method
from cuplot_plugin.config.load import config_of, pairs, read_values
from cuplot_plugin.config.own_keys import METHOD
from cuplot_plugin.config.schema import METHOD_KEYS

SOURCE, AUTO = "folder/source.yaml", "folder/cuplot_auto.yaml"
_FOR_ANY_MODEL = (SOURCE, AUTO, "folder/shot_im.yaml")
_FOR_BATCH_NORM = ("folder/norm_test.yaml", "folder/cuplot_robust.yaml")
_OF_THE_MODEL = ("MODEL.", "CKPT_DIR", "DEVICE", "CORRUPTION.DATASET")


@dataclass(frozen=True)
class Candidate:
    config: str  # as --cfg takes it
    overrides: list[str]
    cfg: CfgNode

    @property
    def is_cautious(self) -> bool:
        """Whether it checks for uneven classes and small batches before it trusts a batch."""
        return bool(
            self.cfg.MODEL.ADAPTATION in ("source", "cuplot_auto") or self.cfg.ROBUST.ENABLED
        )


def candidates(
    own: Sequence[str], overrides: Sequence[str], has_batch_norm: bool
) -> list[Candidate]:
    """Ours, and then the user's `own`, of which the first may name the model."""
    if METHOD in (key.upper() for key, _ in pairs(overrides)):
        raise InputError(f"check compares several methods. Leave out {METHOD}, or use --cfg.")
    of_the_model = _model_keys(_values(own[0], overrides)) if own else {}
    names = dict.fromkeys([*_FOR_ANY_MODEL, *_FOR_BATCH_NORM * has_batch_norm, *own])
    found = []
    for name in names:
        values = _values(name, overrides)
        lacking = {key: value for key, value in of_the_model.items() if values.get(key) != value}
        words = [word for key, value in lacking.items() for word in (key, shown(value))]
        found.append(Candidate(name, [*words, *overrides], config_of(values | lacking)))
        check_method(found[-1].cfg)
    return found


def _values(name: str, overrides: Sequence[str]) -> dict[str, Any]:
    return {"CORRUPTION.DATASET": "folder"} | read_values(name, overrides)


def _model_keys(values: dict[str, Any]) -> dict[str, Any]:
    """With defaults too, since our configs may depart from those."""
    cfg = config_of(values)
    named = values | {"MODEL.ARCH": cfg.MODEL.ARCH, "MODEL.CKPT_PATH": cfg.MODEL.CKPT_PATH}
    return {
        key: value
        for key, value in named.items()
        if key.startswith(_OF_THE_MODEL) and key not in (METHOD, *METHOD_KEYS) and value != ""
    }
