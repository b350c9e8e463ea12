"""DPLOT (Yu et al., 2024): entropy in chosen blocks, and a mean teacher over mirrored pairs.

Its two losses have an optimiser each. Here the blocks' is that of offsets, which start each batch
at zero and are then added to the weights.
"""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.losses import entropy, symmetric_cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of
from cuplot_plugin.gradients.survey import gradients_of, survey
from cuplot_plugin.parts.blocks import blocks_of, class_keeping
from cuplot_plugin.parts.plain import Mirrored
from cuplot_plugin.parts.source_data import SourceData, warm_up
from cuplot_plugin.parts.teacher import average, make_teacher, teacher_momentum


@register_method("dplot")
class Dplot(Method, source=True, fixed={"steps": 1}):
    class Options(cuplot_plugin.Options):
        lr_scale: float = option(
            0.1, "The teacher's loss has this multiple of OPTIM.LR.", above=0, search=[0.03, 0.1]
        )
        blocks: list[str] = option(
            [],
            "The modules that learn from entropy. Unset: chosen with source data, or without any "
            "the first half of the model's blocks.",
            item=str,
        )
        threshold: float = option(
            0.75, "Choose blocks whose score is above this.", least=0, below=1
        )
        num_samples_warm_up: int = option(
            50_000, "Source images learned before the stream.", least=0
        )
        momentum: float = teacher_momentum()

    _chosen: Tensor  # of the blocks

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        if source is None:
            return
        own, data, updater = self.options, SourceData(source), self.get_updater()
        images, _ = next(data.one_pass(device_of(self.model)))
        if not own.blocks:
            self._chosen = (
                class_keeping(self.head_for(images), data, self.generator) > own.threshold
            )
        steps = own.num_samples_warm_up // len(images)
        warm_up(self.model, self._teacher, own.momentum, data, updater, steps, 1 / own.lr_scale)
        updater.forget()

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._teacher, modules = make_teacher(self.model), dict(self.model.named_modules())
        modules = {name.removeprefix("network."): m for name, m in modules.items()} | modules
        names = self.options.blocks or blocks_of(self.model)
        if missing := [name for name in names if name not in modules]:
            raise unknown("block", missing[0], modules)
        self._blocks = [list(modules[name].parameters()) for name in names]
        self._offsets = nn.ModuleList(
            nn.ParameterList(map(torch.zeros_like, block)) for block in self._blocks
        )
        count = len(names) if self.options.blocks else (len(names) + 1) // 2
        self.register_buffer("_chosen", torch.arange(len(names)) < count)

    def collect_params(self) -> list[dict[str, Any]]:
        slower = self.setting("OPTIM.LR") * self.options.lr_scale
        offsets = list(self._offsets.parameters())
        return [{"params": super().collect_params(), "lr": slower}, {"params": offsets}]

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        both, count = _with_mirror_images(images), len(images)
        survey(self.model, images)
        logits, taught = (
            at_least_float32(compute_logits(m, both)) for m in (self.model, self._teacher)
        )
        labels = ((taught[:count] + taught[count:]) / 2).repeat(2, 1)
        loss = 2 * symmetric_cross_entropy(logits, labels).mean()
        chosen = [at for at, is_chosen in enumerate(self._chosen.tolist()) if is_chosen]
        weights = [weight for at in chosen for weight in self._blocks[at]]
        offsets = [offset for at in chosen for offset in self._offsets[at].parameters()]
        gradients = gradients_of(self.model, entropy(logits).mean(), weights, retain=True)
        pushes = [(offset * g).sum() for offset, g in zip(offsets, gradients, strict=True)]
        self.get_updater().step(loss + torch.stack(pushes).sum())
        with torch.no_grad():
            for weight, offset in zip(weights, offsets, strict=True):
                weight += offset
                offset.zero_()
        return (logits.detach() + taught).unflatten(0, (2, count)).sum(0)

    def end_batch(self) -> None:
        average(self._teacher, self.model, self.options.momentum)

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        both = _with_mirror_images(images)
        logits = at_least_float32(compute_logits(self.model, both)) + compute_logits(
            self._teacher, both
        )
        return logits.unflatten(0, (2, len(images))).sum(0)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return Mirrored(self.model, self._teacher, scale=torch.tensor(2.0))


def _with_mirror_images(images: Tensor) -> Tensor:
    if images.dim() != 4:
        raise InputError("DPLOT mirrors images. Give it (n, C, H, W) ones, or use another method.")
    return torch.cat([images, images.flip(3)])
