"""The stage loop (Algorithm 1). Every method and the public `stages` go through it."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cuplot_plugin._modules import (
    at_least_float32,
    checked_logits,
    forward_with_features,
    norm_parameters,
)
from cuplot_plugin.curriculum._criteria import CRITERIA, Evidence
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.curriculum._schedule import conceal, order, shares
from cuplot_plugin.gradients._distance import LossFunction, Scorer, checked_losses
from cuplot_plugin.gradients.backends._choice import Backend


@dataclass(frozen=True)
class Stage:
    """One stage of a batch of n samples. `admitted` and `new` are indices, in arrival order."""

    images: Tensor  # the whole batch
    logits: Tensor  # (n, c): the whole batch's, fresh for this stage, with their graph
    features: Tensor | None  # (n, r), without gradient, where the method or criterion uses them
    admitted: Tensor  # the samples to learn now
    new: Tensor  # those of them that no earlier stage admitted


@dataclass(frozen=True)
class Learner:
    """What the loop needs of whoever learns from it."""

    model: nn.Module
    loss_fn: LossFunction  # what is scored
    head: str | None  # the classifier layer's name, where features are wanted or `needs_head`
    generator: torch.Generator | None
    backend: Backend

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.head is None:
            return checked_logits(self.model(images), len(images)), None
        return forward_with_features(self.model, self.head, images)


def needs_head(curriculum: Curriculum) -> bool:
    return curriculum.criterion == "feature" or curriculum.parameters == "head"


def stage_loop(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None = None
) -> Iterator[Stage]:
    """Yield each stage. The caller takes its step before it asks for the next."""
    waiting = torch.arange(len(images), device=images.device)
    learned = waiting[:0]
    if difficulty is not None and curriculum.known_share == 0:
        difficulty = None
    elif difficulty is not None and curriculum.known_share < 1:
        difficulty = conceal(difficulty, curriculum.known_share, learner.generator)
    for share in shares(len(images), curriculum.stages):
        if share == len(waiting):  # the last stage admits the rest without scoring
            logits, features = learner.forward(images)
            new = waiting
        else:
            logits, features, costs = _forward_and_score(learner, images, waiting, curriculum)
            told = None if difficulty is None else difficulty[waiting]
            ranked = waiting[order(costs, told, curriculum.reverse)]
            new, waiting = ranked[:share].sort().values, ranked[share:].sort().values
        learned = torch.cat([learned, new]).sort().values
        yield Stage(images, logits, features, learned if curriculum.cumulative else new, new)


def _forward_and_score(
    learner: Learner, images: Tensor, waiting: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """One forward pass serves both the score and the stage's own step."""
    scorer = None
    if curriculum.criterion == "gradient":
        scorer = Scorer(
            learner.model, images, _scored_parameters(learner, curriculum), learner.backend
        )
    with nullcontext() if scorer is None else scorer.tape:
        logits, features = learner.forward(images)

    def gradient_distances() -> Tensor:
        assert scorer is not None
        index = None if len(waiting) == len(images) else waiting
        return scorer.distances(
            logits, learner.loss_fn, index, curriculum.reference, curriculum.exact
        )

    losses = partial(_waiting_losses, learner.loss_fn, logits, waiting)
    plain_logits = at_least_float32(logits.detach())
    evidence = Evidence(
        waiting, plain_logits, features, losses, gradient_distances, learner.generator
    )
    return logits, features, CRITERIA[curriculum.criterion](evidence)


def _waiting_losses(loss_fn: LossFunction, logits: Tensor, waiting: Tensor) -> Tensor:
    return checked_losses(loss_fn, logits.detach(), len(logits))[waiting]


def _scored_parameters(learner: Learner, curriculum: Curriculum) -> list[nn.Parameter]:
    if curriculum.parameters == "norm":
        return norm_parameters(learner.model)
    if curriculum.parameters == "head":
        assert learner.head is not None
        return list(learner.model.get_submodule(learner.head).parameters())
    return list(learner.model.parameters())
