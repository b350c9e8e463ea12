"""A reconstruction of PROGRAM (Sun et al., 2024), which has no public code.

Its abstract gives the outline: labels are propagated on a graph of prototypes and samples, and
learned by pseudo-labelling mixed with a consistency loss. Every formula here is our guess.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks import hard_cross_entropy, symmetric_cross_entropy
from cuplot_plugin.blocks.bank import MemoryBank, bank_size_option

_MAX_CLASSES = 12_000


@register_method("program")
class Program(Method, defaults={"optim_lr": 1e-4}):
    class Options(cuplot_plugin.Options):
        bank_size: int = bank_size_option()
        alpha: float = option(
            0.5,
            "The share of a label that comes from neighbours.",
            least=0,
            below=1,
            search=[0.2, 0.5, 0.8],
        )
        temperature: float = option(
            0.1,
            "The temperature of a node's cosines with the prototypes.",
            above=0,
            search=[0.03, 0.1, 0.3],
        )

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))

    def begin_batch(self, images: Tensor) -> None:
        self.head_for(images).freeze()

    def loss_calculation(self, stage: Stage) -> Tensor:
        logits = at_least_float32(stage.logits)
        if logits.shape[1] > _MAX_CLASSES:
            raise InputError(
                f"PROGRAM solves a graph of all {logits.shape[1]:,} classes at each step, which is "
                f"too large from {_MAX_CLASSES:,} on. Use tsd or cuplot."
            )
        with torch.no_grad(), torch.autocast(logits.device.type, enabled=False):
            features = F.normalize(stage.features)
            self._bank.seed(self.head_for(stage.images), features, logits, F.normalize)
            self._bank.add(features[stage.new], logits[stage.new])
            labels = self._propagate(features[stage.admitted], logits[stage.admitted].softmax(1))
        logits = logits[stage.admitted]
        agrees = labels.argmax(1) == logits.argmax(1)
        consistency = symmetric_cross_entropy(logits, labels)
        return hard_cross_entropy(logits, labels).where(agrees, consistency).mean()

    def _propagate(self, features: Tensor, probs: Tensor) -> Tensor:
        """Return the samples' rows of log Y, where Y = (1 − α)(I − αA)⁻¹ Y₀."""
        alpha, prototypes = self.options.alpha, F.normalize(self._bank.prototypes())
        nodes, c = torch.cat([prototypes, features]), len(prototypes)
        links = (nodes @ prototypes.T / self.options.temperature).softmax(1)
        graph = links / links.sum(0).clamp(min=1e-12) @ links.T  # A: node → prototype → node
        identity = torch.eye(len(graph)).to(graph)
        initial = torch.cat([identity[:c, :c], probs])
        labels = (1 - alpha) * torch.linalg.solve_ex(identity - alpha * graph, initial).result
        return labels[c:].clamp(min=1e-12).log()
