"""The stage loop (the paper's Algorithm 1). Every method goes through it, as does `stages`.

Each stage runs the model on the whole batch, ranks the samples that are still waiting, and admits
the next share of them. A method without a curriculum has one stage, which admits every sample.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import (
    at_least_float32,
    compute_logits,
    norm_parameters,
    requiring_grad,
    trial_pass,
)
from cuplot_plugin.base.product_head import ProductHead
from cuplot_plugin.blocks.input_filter import input_filters
from cuplot_plugin.curriculum.criteria import FORWARD_CRITERIA, ForwardPass
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.curriculum.schedule import hide_difficulty, rank_samples, stage_sizes
from cuplot_plugin.curriculum.stage import Stage
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.distance import LossFunction, Scorer, over_class_vectors
from cuplot_plugin.gradients.survey import survey


@dataclass(frozen=True)
class Learner:
    """What the loop needs to know of the method that learns from it."""

    model: nn.Module
    adapted: Sequence[nn.Parameter]  # The score is over those of them that require grad.
    loss_fn: LossFunction  # It gives the (n,) losses that are scored.
    head: Head | None  # With a head, each pass also gives features. `needs_head` says when it must.
    generator: torch.Generator | None
    backend: Backend
    find_head: Callable[[], Head] | None = None  # This serves a late request for features.

    def begin_stage(self, is_last: bool) -> None:
        torch.clear_autocast_cache()  # Its casts of the weights would outlive the last step.
        for input_filter in input_filters(self.model):
            input_filter.begin_stage(is_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the logits, and the features if the head is known."""
        if self.head is None:
            return compute_logits(self.model, images), None
        return self.head.forward(images)

    def features_or_getter(
        self, features: Tensor | None, images: Tensor
    ) -> Tensor | Callable[[], Tensor]:
        """Return the features, or else a function that computes them with a pass of its own."""
        return partial(self._compute_features, images) if features is None else features

    @torch.enable_grad()  # The stage keeps them, so they need a graph whoever reads them first.
    def _compute_features(self, images: Tensor) -> Tensor:
        assert self.find_head is not None
        with trial_pass(self.model, images):
            return self.find_head().forward(images)[1]


def needs_head(curriculum: Curriculum) -> bool:
    return curriculum.criterion == "feature" or curriculum.parameters == "head"


def stage_loop(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None = None
) -> Iterator[Stage]:
    """Yield each stage of a batch. The caller takes its step before it asks for the next."""
    survey(learner.model, images)
    if difficulty is not None and curriculum.known_share == 0:
        difficulty = None
    elif difficulty is not None and curriculum.known_share < 1:
        difficulty = hide_difficulty(difficulty, curriculum.known_share, learner.generator)
    if curriculum.own_rows and len(stage_sizes(len(images), curriculum.stages)) > 1:
        yield from _stages_on_own_rows(learner, images, curriculum, difficulty)
    else:
        yield from _stages_on_whole_batch(learner, images, curriculum, difficulty)


def _stages_on_whole_batch(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None
) -> Iterator[Stage]:
    waiting = torch.arange(len(images), device=images.device)
    so_far = waiting[:0]
    for size in stage_sizes(len(images), curriculum.stages):
        is_last = size == len(waiting)
        learner.begin_stage(is_last)
        if is_last:  # It admits all the rest, so nothing needs a score.
            logits, features = learner.forward(images)
            new, ranking = waiting, None
        else:
            logits, features, costs = _forward_and_score(learner, images, waiting, curriculum)
            known = None if difficulty is None else difficulty[waiting]
            ranking = waiting[rank_samples(costs, known, curriculum.reverse)]
            new, waiting = ranking[:size].sort().values, ranking[size:].sort().values
        so_far = torch.cat([so_far, new]).sort().values
        admitted = so_far if curriculum.cumulative else new
        lazy_features = learner.features_or_getter(features, images)
        yield Stage(images, logits, lazy_features, admitted, new, ranking)


def _stages_on_own_rows(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None
) -> Iterator[Stage]:
    """Rank the batch once, and forward only each stage's admitted samples (CURRICULUM.OWN_ROWS).

    The other rows of a stage's logits keep their latest values, without a graph.
    """
    learner.begin_stage(is_last=False)
    logits, features, costs = _score_without_step(learner, images, curriculum)
    ranking, done = rank_samples(costs, difficulty, curriculum.reverse), 0
    for size in stage_sizes(len(images), curriculum.stages):
        is_first, is_last = done == 0, done + size == len(images)
        learner.begin_stage(is_last)
        new = ranking[done : done + size].sort().values
        admitted = ranking[: done + size].sort().values if curriculum.cumulative else new
        own_logits, own_features = learner.forward(images[admitted])
        # The first stage's logits are the prediction, so they keep the whole batch's values.
        logits = _replace_rows(logits, admitted, own_logits, graph_only=is_first)
        if features is not None and own_features is not None:
            features = _replace_rows(features, admitted, own_features, graph_only=is_first)
        lazy_features = learner.features_or_getter(features, images)
        yield Stage(
            images, logits, lazy_features, admitted, new, None if is_last else ranking[done:]
        )
        done += size


def _replace_rows(whole: Tensor, rows: Tensor, fresh: Tensor, graph_only: bool) -> Tensor:
    if graph_only:
        return whole.detach().index_add(0, rows, fresh - fresh.detach())
    return whole.detach().index_copy(0, rows, fresh)


def _score_without_step(
    learner: Learner, images: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Score the whole batch, and build no more of a graph than the score needs."""
    unscored = () if curriculum.parameters == "adapted" else learner.model.parameters()
    everyone = torch.arange(len(images), device=images.device)
    with (
        requiring_grad(unscored, False),
        torch.set_grad_enabled(curriculum.criterion == "gradient"),
    ):
        logits, features, costs = _forward_and_score(learner, images, everyone, curriculum)
    return logits.detach(), None if features is None else features.detach(), costs


def _forward_and_score(
    learner: Learner, images: Tensor, waiting: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Return the batch's logits and features, and the costs of the waiting samples.

    One forward pass serves both the score and the stage's step. Under the default criterion, a
    sample's cost is ‖G − g_i‖₁, the distance of its gradient from that of the waiting samples.
    The paper's consistency μ_i is its reciprocal.
    """
    if curriculum.criterion != "gradient":
        logits, features = learner.forward(images)
        constants = (
            at_least_float32(logits.detach()),
            None if features is None else features.detach(),
        )
        outputs = ForwardPass(waiting, *constants, learner.loss_fn, learner.generator)
        return logits, features, FORWARD_CRITERIA[curriculum.criterion](outputs)
    if curriculum.parameters == "head" and isinstance(learner.head, ProductHead):
        logits, inputs = learner.head.forward(images)
        form = over_class_vectors(logits, inputs, learner.loss_fn, waiting)
        return logits, inputs, learner.backend.distances(form, curriculum.reference == "mean")
    with _scored_parameters(learner, curriculum) as parameters:
        scorer = Scorer(learner.model, images, parameters, learner.backend)
        with scorer.tape:
            logits, features = learner.forward(images)
        rows = None if len(waiting) == len(images) else waiting
        costs = scorer.distances(
            logits, learner.loss_fn, rows, curriculum.reference, curriculum.exact
        )
    return logits, features, costs


@contextmanager
def _scored_parameters(learner: Learner, curriculum: Curriculum) -> Iterator[Sequence[Tensor]]:
    """Yield the parameters to score. Norm layers and the head are scored even if frozen."""
    if curriculum.parameters == "adapted":
        yield learner.adapted
        return
    if curriculum.parameters == "norm":
        parameters = norm_parameters(learner.model)
    else:
        assert learner.head is not None
        parameters = learner.head.parameters()
    with requiring_grad(parameters, True):
        yield parameters
