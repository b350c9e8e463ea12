"""PL (Lee, 2013), as TSD's released code runs it: learn the predictions that are confident."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

from cuplot_plugin._losses import own_cross_entropy
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._extractor import WholeModelMethod
from cuplot_plugin.methods._registry import register


@dataclass(frozen=True)
class PlOptions(Options):
    node = "PL"

    threshold: float = option(0.9, "Learn predictions more likely than this.", least=0, most=1)


@register("pl")
class PseudoLabel(WholeModelMethod):
    _option_groups = (*WholeModelMethod._option_groups, PlOptions)
    _defaults: ClassVar[dict[str, Any]] = {"optim_lr": 1e-4}

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        logits = stage.logits[stage.admitted]
        sure = logits[logits.softmax(1).amax(1) > self._group(PlOptions).threshold]
        return own_cross_entropy(sure).mean() if len(sure) else None
