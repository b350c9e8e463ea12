"""Training recipes. Each has phases with their own augmentation, loss, optimiser and schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor
from yacs.config import CfgNode

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks.losses import contrastive_loss
from cuplot_plugin.core.updater import OptimOptions

# A loss takes the logits (v, n, c) of v views, the labels (n,) and the projections (v, n, d).
Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def _cross_entropy(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
    return F.cross_entropy(logits[0], labels)


def _ttt_loss(logits: Tensor, labels: Tensor, projections: Tensor) -> Tensor:
    """Return TTT++'s loss, whose contrastive term has weight 0.1 and a further factor τ / 0.07."""
    temperature = 0.5
    supervised = F.cross_entropy(logits[0], labels) + F.cross_entropy(logits[1], labels)
    contrastive = contrastive_loss(projections, temperature).mean()
    return 0.9 * supervised + 0.1 * (temperature / 0.07) * contrastive


def _augmix_loss(logits: Tensor, labels: Tensor, _: Tensor) -> Tensor:
    """Return the first view's cross-entropy plus 12 × the views' Jensen-Shannon divergence."""
    log_probs = logits.log_softmax(2)
    log_mixture = log_probs.logsumexp(0) - math.log(len(log_probs))
    supervised = F.cross_entropy(logits[0], labels)
    return supervised + 12 * (log_probs.exp() * (log_probs - log_mixture)).sum(2).mean()


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one optimiser. It states either its steps or its epochs."""

    optim: OptimOptions
    schedule: str
    augmentation: str
    loss: Loss = _cross_entropy
    steps: int = 0
    epochs: int = 0
    uses_projector: bool = False
    head_lr_multiplier: float = 1
    max_grad_norm: float = 0  # 0 turns clipping off.

    def learning_rate(self, step: int) -> float:
        """Return the learning rate at a step of this phase."""
        progress, factor = step / self.steps, 1.0
        if self.schedule == "step":
            factor = 0.1 ** len([milestone for milestone in (0.7, 0.9) if progress >= milestone])
        elif self.schedule == "cosine":
            factor = _cosine_decay(progress)
        elif self.schedule == "one_cycle":  # It warms up for the first tenth of the steps.
            warm_up = 10 * (step + 1) / self.steps
            factor = min(warm_up, _cosine_decay(max(0, progress - 0.1) / 0.9))
        return self.optim.lr * factor


def _cosine_decay(progress: float) -> float:
    return 0.001 + 0.999 * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Recipe:
    """The phases of a training, and the settings that they share."""

    phases: list[Phase]
    batch_size: int = 32
    validate_every: int = 300
    per_domain: bool = False  # Each step draws a batch from every source domain, with replacement.
    head_only: bool = False  # Only the classifier layer learns, and BatchNorm's statistics stay.


def _adam(lr: float) -> OptimOptions:
    return OptimOptions(method="Adam", lr=lr)


def _sgd(lr: float, wd: float, nesterov: bool = False) -> OptimOptions:
    return OptimOptions(method="SGD", lr=lr, wd=wd, nesterov=nesterov)


_ADAMW = OptimOptions(method="AdamW", lr=3e-4, wd=0.05)
_RECIPES = {
    "erm": Recipe([Phase(_adam(5e-5), "step", "colour", steps=5000)], per_domain=True),
    "plain": Recipe([Phase(_adam(1e-3), "constant", "none", steps=3000)], per_domain=True),
    "head": Recipe(
        [Phase(_adam(1e-2), "cosine", "none", steps=150)], per_domain=True, head_only=True
    ),
    "contrastive": Recipe(
        [
            Phase(_sgd(0.2, 1e-4), "cosine", "small_crop", epochs=500),
            Phase(_sgd(1, 1e-4), "cosine", "two_views", _ttt_loss, epochs=500, uses_projector=True),
        ],
        batch_size=256,
        validate_every=2000,
    ),
    "augmix": Recipe(
        [Phase(_sgd(0.1, 5e-4, nesterov=True), "cosine", "augmix", _augmix_loss, epochs=200)],
        batch_size=128,
        validate_every=2000,
    ),
    "small_resnet": Recipe(
        [Phase(_sgd(0.2, 5e-4, nesterov=True), "one_cycle", "shift", epochs=11)],
        batch_size=128,
        validate_every=1000,
    ),
    "small_vit": Recipe(
        [Phase(_ADAMW, "one_cycle", "shift", epochs=1, head_lr_multiplier=10, max_grad_norm=1)],
        batch_size=64,
        validate_every=1000,
    ),
}


def recipe_of(train: CfgNode, images_per_epoch: int) -> Recipe:
    """Return the recipe with the config's TRAIN keys applied, and each phase's length in steps."""
    recipe = _RECIPES[train.RECIPE]
    phase_count = len(recipe.phases)
    if train.AUGMENTATION and not recipe.per_domain:
        raise InputError(f"The recipe {train.RECIPE} has its own views. Unset TRAIN.AUGMENTATION.")
    if 0 < train.STEPS < phase_count:
        raise InputError(f"The recipe {train.RECIPE} has {phase_count} phases. Raise TRAIN.STEPS.")

    batch_size = train.BATCH_SIZE or recipe.batch_size
    # TRAIN.LR is the first phase's rate, and the later ones keep their ratio to it.
    lr_scale = train.LR / recipe.phases[0].optim.lr if train.LR else 1
    phases = []
    for index, phase in enumerate(recipe.phases):
        if train.STEPS:
            steps = (train.STEPS + index) // phase_count  # The phases share them evenly.
        else:
            steps = phase.steps or phase.epochs * max(1, images_per_epoch // batch_size)
        configured = replace(
            phase,
            optim=phase.optim.replaced(lr=phase.optim.lr * lr_scale),
            schedule=train.SCHEDULE or phase.schedule,
            augmentation=train.AUGMENTATION or phase.augmentation,
            steps=steps,
        )
        phases.append(configured)
    validate_every = train.VALIDATE_EVERY or recipe.validate_every
    return replace(recipe, phases=phases, batch_size=batch_size, validate_every=validate_every)
