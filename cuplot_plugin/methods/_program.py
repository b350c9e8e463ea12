"""A reconstruction of PROGRAM (Sun et al., 2024), which has no public code.

Its abstract gives the outline: labels are propagated on a graph of prototypes and samples, and
learned by pseudo-labelling mixed with a consistency loss. Every formula here is our guess.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from cuplot_plugin._losses import hard_cross_entropy, symmetric_cross_entropy
from cuplot_plugin._modules import at_least_float32
from cuplot_plugin._options import Options, option
from cuplot_plugin.curriculum._loop import Stage
from cuplot_plugin.methods._bank import MemoryBank
from cuplot_plugin.methods._extractor import ExtractorMethod
from cuplot_plugin.methods._registry import register


@dataclass(frozen=True)
class ProgramOptions(Options):
    node = "PROGRAM"

    bank_size: int = option(100, "M: the entries that the bank keeps for each class.", least=1)
    alpha: float = option(0.5, "The share of a label that comes from neighbours.", least=0, below=1)
    temperature: float = option(0.1, "Of a node's cosines with the prototypes.", above=0)


@register("program")
class Program(ExtractorMethod):
    _option_groups = (*ExtractorMethod._option_groups, ProgramOptions)
    _defaults: ClassVar[dict[str, Any]] = {"optim_lr": 1e-4}

    def _add_parts(self) -> None:
        self._bank = MemoryBank(self._group(ProgramOptions).bank_size, self._device)

    def loss_calculation(self, stage: Stage) -> Tensor:
        assert stage.features is not None
        logits = at_least_float32(stage.logits)
        with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
            unit = F.normalize(stage.features)
            self._bank.seed(self._head_layer, unit, logits, F.normalize)
            self._bank.add(unit[stage.new], logits[stage.new])
            labels = self._propagated(unit[stage.admitted], logits[stage.admitted].softmax(1))
        logits = logits[stage.admitted]
        agreed = labels.argmax(1) == logits.argmax(1)
        soft = symmetric_cross_entropy(logits, labels)
        return hard_cross_entropy(logits, labels).where(agreed, soft).mean()

    def _propagated(self, unit: Tensor, chances: Tensor) -> Tensor:
        """The samples' rows of log Y, where Y = (1 − α)(I − αA)⁻¹ Y₀."""
        own, prototypes = self._group(ProgramOptions), F.normalize(self._bank.prototypes())
        links = (torch.cat([prototypes, unit]) @ prototypes.T / own.temperature).softmax(1)
        graph = links / links.sum(0).clamp(min=1e-12) @ links.T  # A: node → prototype → node
        eye, classes = torch.eye(len(graph)).to(graph), len(prototypes)
        start = torch.cat([eye[:classes, :classes], chances])
        labels = (1 - own.alpha) * torch.linalg.solve_ex(eye - own.alpha * graph, start).result
        return labels[classes:].clamp(min=1e-12).log()
