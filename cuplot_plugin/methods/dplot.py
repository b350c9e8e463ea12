"""DPLOT (Yu et al., 2024): entropy in chosen blocks, and a mean teacher over mirrored pairs.

The released code has an optimiser for each of its two losses. Here one optimiser serves both: the
entropy's gradient goes to offsets, which start each batch at zero and are then added to the blocks.
"""

from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import at_least_float32, device_of, to_device
from cuplot_plugin.blocks import compute_logits, entropy, symmetric_cross_entropy
from cuplot_plugin.blocks.source_data import SourceData, class_means, warm_up
from cuplot_plugin.blocks.teacher import make_teacher, teacher_momentum_option, update_teacher
from cuplot_plugin.blocks.wrappers import MirrorAverage
from cuplot_plugin.gradients.slow_path import gradients_of

_WEIGHTED_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_CONTAINERS = (nn.Sequential, nn.ModuleList)
# These are the released settings for choosing the blocks.
_NOISE_STD, _TRIAL_LR, _MAX_TRIAL_STEPS, _MAX_IMAGES_FOR_MEANS = 0.5, 1e-3, 2001, 64_000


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
        momentum: float = teacher_momentum_option()

    _chosen: Tensor  # For each block, whether it learns from entropy.

    def __init__(self, model: nn.Module, source: object = None, **options: Any) -> None:
        super().__init__(model, **options)
        if source is None:
            return
        data, updater = SourceData(source), self.get_updater()
        images, _ = next(data.one_pass(device_of(self.model)))
        if not self.options.blocks:
            scores = _score_blocks(self.head_for(images), data, self.generator)
            self._chosen = scores > self.options.threshold
        steps, momentum = self.options.num_samples_warm_up // len(images), self.options.momentum
        warm_up(
            self.model, self._teacher, momentum, data, updater, steps, 1 / self.options.lr_scale
        )
        updater.forget()

    def configure_model(self) -> None:
        super().configure_model()
        self.model.requires_grad_()

    def make_parts(self) -> None:
        self._teacher, modules = make_teacher(self.model), dict(self.model.named_modules())
        # The user's names need not mention a wrapper round the network.
        modules = {name.removeprefix("network."): m for name, m in modules.items()} | modules
        names = self.options.blocks or find_blocks(self.model)
        if missing := [name for name in names if name not in modules]:
            raise unknown("block", missing[0], modules)
        self._blocks = [list(modules[name].parameters()) for name in names]
        self._offsets = nn.ModuleList(
            nn.ParameterList(map(torch.zeros_like, block)) for block in self._blocks
        )
        count = len(names) if self.options.blocks else (len(names) + 1) // 2
        self.register_buffer("_chosen", torch.arange(len(names)) < count)

    def collect_params(self) -> list[dict[str, Any]]:
        lr = self.setting("OPTIM.LR") * self.options.lr_scale
        offsets = list(self._offsets.parameters())
        return [{"params": super().collect_params(), "lr": lr}, {"params": offsets}]

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        pairs, n = _with_mirror_images(images), len(images)
        logits = at_least_float32(compute_logits(self.model, pairs))
        teacher_logits = at_least_float32(compute_logits(self._teacher, pairs))
        labels = ((teacher_logits[:n] + teacher_logits[n:]) / 2).repeat(2, 1)
        loss = 2 * symmetric_cross_entropy(logits, labels).mean()

        chosen = [index for index, is_chosen in enumerate(self._chosen.tolist()) if is_chosen]
        weights = [weight for index in chosen for weight in self._blocks[index]]
        offsets = [offset for index in chosen for offset in self._offsets[index].parameters()]
        gradients = gradients_of(self.model, entropy(logits).mean(), weights, retain=True)
        self.get_updater().step(loss, dict(zip(offsets, gradients, strict=True)))
        with torch.no_grad():
            for weight, offset in zip(weights, offsets, strict=True):
                weight += offset
                offset.zero_()
        return (logits.detach() + teacher_logits).unflatten(0, (2, n)).sum(0)

    def end_batch(self) -> None:
        update_teacher(self._teacher, self.model, self.options.momentum)

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        pairs = _with_mirror_images(images)
        logits = at_least_float32(compute_logits(self.model, pairs))
        return (logits + compute_logits(self._teacher, pairs)).unflatten(0, (2, -1)).sum(0)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return MirrorAverage(self.model, self._teacher, scale=torch.tensor(2.0))


def find_blocks(model: nn.Module) -> list[str]:
    """Return the names of the model's residual or transformer blocks.

    They are the innermost members of containers that have several weighted layers. In a plain stack
    of layers, each weighted layer but the last counts as a block.
    """

    def count_inside(name: str, others: list[str]) -> int:
        return sum(other.startswith(f"{name}.") for other in others)

    layers = [name for name, layer in model.named_modules() if isinstance(layer, _WEIGHTED_LAYERS)]
    members = [
        f"{name}.{child_name}".lstrip(".")
        for name, parent in model.named_modules()
        for child_name, child in parent.named_children()
        if isinstance(parent, _CONTAINERS) and not isinstance(child, _CONTAINERS)
    ]
    large = [name for name in members if 1 < count_inside(name, layers) < len(layers)]
    return [name for name in large if not count_inside(name, large)] or layers[:-1] or layers


def _score_blocks(head: Head, source: SourceData, generator: torch.Generator) -> Tensor:
    """Score each block from 0 to 1, by how little the class means move when it adapts to noise."""
    model, cosines = head.model, []
    means_before = class_means(head, source, _MAX_IMAGES_FOR_MEANS)
    for name in find_blocks(model):
        copy = make_teacher(model)
        optimizer = torch.optim.Adam(
            copy.get_submodule(name).requires_grad_().parameters(), _TRIAL_LR
        )
        for images, _ in islice(source.one_pass(device_of(model)), _MAX_TRIAL_STEPS):
            noise = to_device(torch.randn(images.shape, generator=generator), images.device)
            with torch.enable_grad():
                loss = entropy(compute_logits(copy, images + _NOISE_STD * noise)).mean()
                if loss.requires_grad:  # It does not if the model runs this block under no_grad.
                    loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        means_after = class_means(head, source, _MAX_IMAGES_FOR_MEANS, copy)
        cosines.append(F.cosine_similarity(means_before, means_after).mean())
    scores = torch.stack(cosines)
    return ((scores - scores.min()) / (scores.max() - scores.min())).nan_to_num(1)


def _with_mirror_images(images: Tensor) -> Tensor:
    if images.dim() != 4:
        raise InputError("DPLOT mirrors images. Give it (n, C, H, W) ones, or use another method.")
    return torch.cat([images, images.flip(3)])
