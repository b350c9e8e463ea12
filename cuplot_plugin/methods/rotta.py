"""RoTTA (Yuan et al., 2023): a mean teacher that learns from a class-balanced bank of images."""

import math
from collections import Counter

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.losses import cross_entropy
from cuplot_plugin.base.modules import at_least_float32, compute_logits, device_of, norm_parameters
from cuplot_plugin.parts.augment import augment, check_pixels
from cuplot_plugin.parts.drifting import drifting_statistics
from cuplot_plugin.parts.state import Late
from cuplot_plugin.parts.statistics import use_source_statistics
from cuplot_plugin.parts.teacher import average, make_teacher

_Entry = tuple[Tensor, int, float, int]  # an image, its label, its entropy ÷ ln c, and its number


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

    _seen: Tensor

    def configure_model(self) -> None:
        self.model.eval().requires_grad_(False)
        use_source_statistics(self.model)
        nn.ParameterList(norm_parameters(self.model)).requires_grad_()

    def make_parts(self) -> None:
        self._teacher, device = make_teacher(self.model), device_of(self.model)
        self._images, self._labels, self._doubts, self._numbers = (Late(device) for _ in range(4))
        self.register_buffer("_seen", torch.tensor(0))

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        check_pixels(images, "RoTTA")
        if self._images.is_set and self._images.value.shape[1:] != images.shape[1:]:
            raise InputError("RoTTA's bank has another size of image. Resize all to one size.")
        logits = self.predict_as_is(images)
        chances, classes = at_least_float32(logits).softmax(1), logits.shape[1]
        doubts = -(chances * (chances + 1e-6).log()).sum(1) / math.log(classes)
        notes = (late.value.tolist() for late in (self._labels, self._doubts, self._numbers))
        bank: list[_Entry] = list(zip(self._images.value, *notes, strict=True))
        arrivals = zip(images, logits.argmax(1).tolist(), doubts.tolist(), strict=True)
        for number, (image, label, doubt) in enumerate(arrivals, start=int(self._seen)):
            if math.isfinite(doubt):
                self._offer(bank, (image, label, doubt, number), classes)
            if bank and (number + 1) % self.options.update_frequency == 0:
                self._step(bank, number + 1)
        self._seen += len(images)
        if bank:
            kept, *columns = zip(*bank, strict=True)
            self._images.value = torch.stack(kept)
            for late, column in zip(
                (self._labels, self._doubts, self._numbers), columns, strict=True
            ):
                late.value = torch.tensor(column).to(images.device)
        return logits

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        return compute_logits(self._teacher, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        return self._teacher

    def _offer(self, bank: list[_Entry], newcomer: _Entry, classes: int) -> None:
        own, (_, label, _, now) = self.options, newcomer
        counts = Counter(entry[1] for entry in bank)
        has_its_share = counts[label] >= own.memory_size / classes

        def staleness(entry: _Entry) -> float:
            age = (now - entry[3]) / own.memory_size
            return own.lambda_t / (1 + math.exp(-age)) + own.lambda_u * entry[2]

        if has_its_share or len(bank) == own.memory_size:
            most = max(counts.values())
            challenged = {label} if has_its_share else {c for c in counts if counts[c] == most}
            rivals = [at for at, entry in enumerate(bank) if entry[1] in challenged]
            stalest = max(rivals, key=lambda at: staleness(bank[at]))
            if staleness(bank[stalest]) <= staleness(newcomer):
                return
            del bank[stalest]
        bank.append(newcomer)

    def _step(self, bank: list[_Entry], now: int) -> None:
        own, by_class = self.options, sorted(bank, key=lambda entry: entry[1])
        images = torch.stack([entry[0] for entry in by_class])
        ages = torch.tensor([now - entry[3] for entry in by_class]).to(images.device)
        view = augment(images, self.generator)
        with drifting_statistics(nn.ModuleList([self.model, self._teacher]), own.alpha):
            taught, logits = compute_logits(self._teacher, images), compute_logits(self.model, view)
            losses = cross_entropy(at_least_float32(logits), at_least_float32(taught))
            self.get_updater().step((losses * torch.sigmoid(-ages / own.memory_size)).mean())
        average(self._teacher, self.model, 1 - own.nu)
