"""RoTTA (Yuan et al., 2023): a mean teacher that learns from a class-balanced bank of images."""

import math
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, blocks, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32, device_of
from cuplot_plugin.blocks.batch_norm import layers_with_source_statistics
from cuplot_plugin.blocks.views import augment_checked_pixels, check_pixels


class _Entry(NamedTuple):
    image: Tensor
    label: int
    entropy: float  # as a share of ln(classes)
    arrival: int  # The number of samples that came before it.


@register_method("rotta")
class Rotta(Method, fixed={"steps": 1}):
    class Options(cuplot_plugin.Options):
        memory_size: int = option(64, "The images in the bank.", least=1)
        update_frequency: int = option(64, "Samples from one step to the next.", least=1)
        nu: float = option(
            0.001, "The student's share of the teacher.", least=0, most=1, search=[0.001, 0.01]
        )
        alpha: float = option(
            0.05, "The bank's share of the running statistics.", least=0, most=1, search=[0.05, 0.2]
        )
        lambda_t: float = option(1.0, "The weight of an entry's age in its eviction.", least=0)
        lambda_u: float = option(1.0, "The weight of its entropy there.", least=0)

    _seen: Tensor  # The number of samples so far.

    def configure_model(self) -> None:
        self.model.eval()
        self.model.requires_grad_(False)
        blocks.use_source_statistics(self.model)
        nn.ParameterList(blocks.norm_parameters(self.model)).requires_grad_()

    def make_parts(self) -> None:
        self._teacher = blocks.make_teacher(self.model)
        # Between batches, the bank is kept as a tensor for each field of its entries.
        self._images, self._labels, self._entropies, self._arrivals = (
            blocks.LazyBuffer(device_of(self.model)) for _ in _Entry._fields
        )
        self.register_buffer("_seen", torch.tensor(0))

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        check_pixels(images, "RoTTA")
        if self._images.is_set and self._images.value.shape[1:] != images.shape[1:]:
            raise InputError("RoTTA's bank has another size of image. Resize all to one size.")
        logits = self.predict_as_is(images)
        probs, classes = at_least_float32(logits).softmax(1), logits.shape[1]
        entropies = -(probs * (probs + 1e-6).log()).sum(1) / math.log(classes)
        arrivals = range(int(self._seen), int(self._seen) + len(images))
        bank = self._load_bank()
        for entry in map(_Entry, images, logits.argmax(1).tolist(), entropies.tolist(), arrivals):
            if math.isfinite(entry.entropy):
                self._offer(bank, entry, classes)
            if bank and (entry.arrival + 1) % self.options.update_frequency == 0:
                self._learn_from(bank, now=entry.arrival + 1)
        self._seen += len(images)
        if bank:
            self._store_bank(bank)
        return logits

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        return blocks.compute_logits(self._teacher, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self._teacher

    def _offer(self, bank: list[_Entry], new: _Entry, classes: int) -> None:
        """Add an entry. If its class or the bank is full, it must beat an old, uncertain one."""
        options, counts = self.options, Counter(entry.label for entry in bank)

        def eviction_score(entry: _Entry) -> float:
            age = (new.arrival - entry.arrival) / options.memory_size
            return options.lambda_t / (1 + math.exp(-age)) + options.lambda_u * entry.entropy

        if counts[new.label] >= options.memory_size / classes:
            evictable = {new.label}
        elif len(bank) == options.memory_size:
            evictable = {label for label in counts if counts[label] == max(counts.values())}
        else:
            bank.append(new)
            return
        candidates = [index for index, entry in enumerate(bank) if entry.label in evictable]
        worst = max(candidates, key=lambda index: eviction_score(bank[index]))
        if eviction_score(bank[worst]) > eviction_score(new):
            del bank[worst]
            bank.append(new)

    def _learn_from(self, bank: list[_Entry], now: int) -> None:
        """Teach the student the teacher's labels of augmented images. Older ones count for less."""
        entries = sorted(bank, key=lambda entry: entry.label)
        images = torch.stack([entry.image for entry in entries])
        ages = torch.tensor([now - entry.arrival for entry in entries]).to(images.device)
        view = augment_checked_pixels(images, self.generator)
        with _robust_batch_norm(nn.ModuleList([self.model, self._teacher]), self.options.alpha):
            targets = at_least_float32(blocks.compute_logits(self._teacher, images))
            logits = at_least_float32(blocks.compute_logits(self.model, view))
            weights = torch.sigmoid(-ages / self.options.memory_size)
            self.get_updater().step((blocks.cross_entropy(logits, targets) * weights).mean())
        blocks.update_teacher(self._teacher, self.model, 1 - self.options.nu)

    def _load_bank(self) -> list[_Entry]:
        columns = (
            field.value.tolist() for field in (self._labels, self._entropies, self._arrivals)
        )
        return list(map(_Entry, self._images.value, *columns))

    def _store_bank(self, bank: list[_Entry]) -> None:
        images, *columns = zip(*bank, strict=True)
        self._images.value = torch.stack(images)
        self._labels.value, self._entropies.value, self._arrivals.value = (
            torch.tensor(column).to(images[0].device) for column in columns
        )


def _robust_batch_norm(networks: nn.Module, alpha: float) -> AbstractContextManager[None]:
    """Move the running statistics by α towards a batch's, and then normalise it with them.

    The block is for one pass of each network. A layer that runs again starts from the same values.
    """
    layers = layers_with_source_statistics(networks)
    before: dict[nn.Module, Any] = {
        layer: (layer.running_mean, layer.running_var) for layer in layers
    }

    def normalise(call: blocks.BatchNormCall) -> Tensor:
        (old_mean, old_variance), (mean, variance) = before[call.layer], call.batch_statistics()
        is_finite = (mean + variance).isfinite()
        mean = old_mean.lerp(mean, alpha).where(is_finite, old_mean)
        variance = old_variance.lerp(variance, alpha).where(is_finite, old_variance)
        call.layer.running_mean, call.layer.running_var = mean.detach(), variance.detach()
        return call.normalise(mean, variance)

    return blocks.intercept_batch_norm(layers, normalise)
