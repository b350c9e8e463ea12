"""The recipes: phases of training, each with its views, loss, optimiser and schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks.losses import contrastive_loss
from cuplot_plugin.core.updater import OptimOptions

# Of logits (v, n, c), labels (n,), and where a phase has a projector, its output (v, n, d).
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def _cross_entropy(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
    return F.cross_entropy(logits[0], labels)


def _joint(logits: Tensor, labels: Tensor, projected: Tensor) -> Tensor:
    """TTT++'s. Its contrastive term has the stated weight 0.1, and a factor τ / 0.07 besides."""
    supervised = F.cross_entropy(logits[0], labels) + F.cross_entropy(logits[1], labels)
    return 0.9 * supervised + 0.1 * (0.5 / 0.07) * contrastive_loss(projected, 0.5).mean()


def _augmix(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
    """Cross-entropy on the plain view, and 12 × the Jensen-Shannon divergence of the three."""
    logs = logits.log_softmax(2)
    mixture = logs.logsumexp(0) - math.log(len(logs))
    return F.cross_entropy(logits[0], labels) + 12 * (logs.exp() * (logs - mixture)).sum(2).mean()


@dataclass(frozen=True)
class Phase:
    optim: OptimOptions
    schedule: str
    augmentation: str
    loss: Loss = _cross_entropy
    steps: int = 0
    epochs: int = 0  # instead of steps
    projects: bool = False
    head_boost: float = 1  # the classifier layer's rate, as a multiple of the others'
    clip: float = 0  # the gradient's greatest norm, or 0 for any

    def rate(self, step: int) -> float:
        done = step / self.steps
        if self.schedule == "step":
            return self.optim.lr * 0.1 ** ((done >= 0.7) + (done >= 0.9))
        if self.schedule == "cosine":
            return self.optim.lr * _falling(done)
        if self.schedule == "one_cycle":  # up for the first tenth
            return self.optim.lr * min(
                10 * (step + 1) / self.steps, _falling(max(0, done - 0.1) / 0.9)
            )
        return self.optim.lr


def _falling(done: float) -> float:
    return 0.001 + 0.999 * (1 + math.cos(math.pi * done)) / 2


@dataclass(frozen=True)
class Recipe:
    phases: tuple[Phase, ...]
    batch_size: int
    validate_every: int
    per_domain: bool = False  # a batch of each source domain, with replacement
    head_only: bool = False  # Only the classifier layer learns, and BatchNorm's statistics stay.


def _sgd(lr: float, wd: float, nesterov: bool = False) -> OptimOptions:
    return OptimOptions(method="SGD", lr=lr, wd=wd, nesterov=nesterov)


_FINE_TUNING = OptimOptions(method="AdamW", lr=3e-4, wd=0.05)
_RECIPES = {
    "erm": Recipe((Phase(OptimOptions(lr=5e-5), "step", "colour", steps=5000),), 32, 300, True),
    "plain": Recipe((Phase(OptimOptions(lr=1e-3), "constant", "none", steps=3000),), 32, 300, True),
    "head": Recipe(
        (Phase(OptimOptions(lr=1e-2), "cosine", "none", steps=150),), 32, 300, True, head_only=True
    ),
    "contrastive": Recipe(
        (
            Phase(_sgd(0.2, 1e-4), "cosine", "small_crop", epochs=500),
            Phase(_sgd(1.0, 1e-4), "cosine", "two_views", _joint, epochs=500, projects=True),
        ),
        256,
        2000,
    ),
    "augmix": Recipe(
        (Phase(_sgd(0.1, 5e-4, nesterov=True), "cosine", "augmix", _augmix, epochs=200),), 128, 2000
    ),
    "small_resnet": Recipe(
        (Phase(_sgd(0.2, 5e-4, nesterov=True), "one_cycle", "shift", epochs=11),), 128, 1000
    ),
    "small_vit": Recipe(
        (Phase(_FINE_TUNING, "one_cycle", "shift", epochs=1, head_boost=10, clip=1),), 64, 1000
    ),
}


def recipe_of(train: CfgNode, images: int) -> Recipe:
    """With the TRAIN keys applied, and every phase in steps. `images` are those of an epoch."""
    recipe = _RECIPES[train.RECIPE]
    if train.AUGMENTATION and not recipe.per_domain:
        raise InputError(f"The recipe {train.RECIPE} has its own views. Unset TRAIN.AUGMENTATION.")
    size, count = train.BATCH_SIZE or recipe.batch_size, len(recipe.phases)
    if 0 < train.STEPS < count:
        raise InputError(f"The recipe {train.RECIPE} has {count} phases. Raise TRAIN.STEPS.")
    scale = train.LR / recipe.phases[0].optim.lr or 1
    phases = tuple(
        replace(
            phase,
            optim=phase.optim.replaced(lr=phase.optim.lr * scale),
            schedule=train.SCHEDULE or phase.schedule,
            augmentation=train.AUGMENTATION or phase.augmentation,
            steps=(train.STEPS + at) // count
            or phase.steps
            or phase.epochs * max(1, images // size),
        )
        for at, phase in enumerate(recipe.phases)
    )
    every = train.VALIDATE_EVERY or recipe.validate_every
    return replace(recipe, phases=phases, batch_size=size, validate_every=every)
