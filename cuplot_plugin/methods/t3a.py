"""T3A (Iwasawa and Matsuo, 2021): classify by the prototypes of confident test features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Adapter, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import device_of, is_close
from cuplot_plugin.blocks import compute_logits, make_teacher
from cuplot_plugin.blocks.bank import BANK_SIZES, MemoryBank, bank_size_option


@register_method("t3a")
class T3a(Adapter, predicts="after"):
    class Options(cuplot_plugin.Options):
        bank_size: int = bank_size_option(search=BANK_SIZES)

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._bank = MemoryBank(self.options.bank_size, device_of(self.model))
        self._example_images: Tensor | None = None  # An export is checked on these.

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        logits, features = self._extract(images)
        self._example_images = images[:2].clone()
        before = self._classify(features) if self.status().predicts == "before" else None
        self._bank.add(F.normalize(features), logits)
        return self._classify(features) if before is None else before

    def predict_as_is(self, images: Tensor) -> Tensor:
        _, features = self._extract(images)
        return self._classify(features)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """Return a copy of the model that has the prototypes as the rows of its head."""
        images = self._example_images if images is None else images
        if images is None:
            raise InputError("T3A has had no image to find the head by. Call export(images).")
        expected, head = self.predict_as_is(images), self.head_for(images)
        network, prototypes = make_teacher(self.model), F.normalize(self._bank.prototypes())
        layer: Any = network.get_submodule(head.name)
        if head.name and layer.weight.flatten(1).shape == prototypes.shape:
            rows = list(head.order or range(len(prototypes)))
            layer.weight[rows] = prototypes.view_as(layer.weight).to(layer.weight)
            layer.bias = None
            if is_close(compute_logits(network, images), expected):
                return network
        raise InputError(
            "The logits are not simply those of a layer, so T3A's prototypes cannot take the "
            "head's place. Serve with predict()."
        )

    @torch.no_grad()
    def _extract(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the model's logits and features. The first call seeds the bank from the head."""
        head = self.head_for(images)
        logits, features = head.forward(images)
        self._bank.seed(head, features, logits, F.normalize)
        return logits, features

    def _classify(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return features @ F.normalize(self._bank.prototypes()).T
