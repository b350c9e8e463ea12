"""The stage loop (Algorithm 1). Every method and the public `stages` go through it."""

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
from cuplot_plugin.curriculum.criteria import FORWARD_CRITERIA, Evidence
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.curriculum.schedule import conceal, order, shares
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.distance import LossFunction, Scorer, over_class_vectors
from cuplot_plugin.gradients.survey import survey


class _OnRequest:
    """A field that may be given a function, which is called when the field is first read."""

    def __set__(self, stage: "Stage", value: Tensor | Callable[[], Tensor] | None) -> None:
        vars(stage)["features"] = value

    def __get__(self, stage: "Stage | None", _: object = None) -> Tensor:
        if stage is None:
            raise AttributeError  # so the field has no default
        if callable(value := vars(stage)["features"]):
            value = vars(stage)["features"] = value()
        return value


@dataclass(frozen=True)
class Stage:
    """One stage of a batch of n samples. `admitted` and `new` are indices, in arrival order."""

    images: Tensor  # the whole batch
    logits: Tensor  # (n, c): the whole batch's, fresh for this stage, with their graph
    features: _OnRequest = _OnRequest()  # (n, r): the head's input, with its graph
    admitted: Tensor  # type: ignore[misc]  # the samples to learn now
    new: Tensor  # type: ignore[misc]  # those of them that no earlier stage admitted
    ranking: Tensor | None = None  # the samples that were waiting, first to last, if scored

    def repeated(self) -> "Stage":
        """As it is for the second of several steps, when no sample is new."""
        return Stage(**vars(self) | {"new": self.new[:0]})


@dataclass(frozen=True)
class Learner:
    """What the loop needs of whoever learns from it."""

    model: nn.Module
    adapted: Sequence[nn.Parameter]  # those of them that require grad count
    loss_fn: LossFunction  # what is scored
    head: Head | None  # where it is known. It must be, if the curriculum `needs_head`.
    generator: torch.Generator | None
    backend: Backend
    find_head: Callable[[], Head] | None = None  # for features that are asked for unannounced
    before_stage: Sequence[Callable[[bool], None]] = ()  # each is told whether it is the last

    def begin_stage(self, is_last: bool) -> None:
        torch.clear_autocast_cache()  # its casts of the weights would outlive the last step
        for tell in self.before_stage:
            tell(is_last)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.head is None:
            return compute_logits(self.model, images), None
        return self.head.forward(images)

    def late_features(self, images: Tensor) -> Tensor:
        """By a pass of their own. From the next batch on, the stage's pass gives them."""
        assert self.find_head is not None
        with trial_pass(self.model, images):
            return self.find_head().forward(images)[1]


def needs_head(curriculum: Curriculum) -> bool:
    return curriculum.criterion == "feature" or curriculum.parameters == "head"


def stage_loop(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None = None
) -> Iterator[Stage]:
    """Yield each stage. The caller takes its step before it asks for the next."""
    survey(learner.model, images)
    if difficulty is not None and curriculum.known_share == 0:
        difficulty = None
    elif difficulty is not None and curriculum.known_share < 1:
        difficulty = conceal(difficulty, curriculum.known_share, learner.generator)
    is_staged = len(shares(len(images), curriculum.stages)) > 1
    loop = _on_own_rows if curriculum.own_rows and is_staged else _on_the_whole_batch
    yield from loop(learner, images, curriculum, difficulty)


def _on_the_whole_batch(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None
) -> Iterator[Stage]:
    waiting = torch.arange(len(images), device=images.device)
    learned = waiting[:0]
    for share in shares(len(images), curriculum.stages):
        learner.begin_stage(is_last=share == len(waiting))
        if share == len(waiting):  # the last stage admits the rest without scoring
            logits, features = learner.forward(images)
            new, ranked = waiting, None
        else:
            logits, features, costs = _forward_and_score(learner, images, waiting, curriculum)
            told = None if difficulty is None else difficulty[waiting]
            ranked = waiting[order(costs, told, curriculum.reverse)]
            new, waiting = ranked[:share].sort().values, ranked[share:].sort().values
        learned = torch.cat([learned, new]).sort().values
        admitted = learned if curriculum.cumulative else new
        late = partial(learner.late_features, images)
        yield Stage(images, logits, late if features is None else features, admitted, new, ranked)


def _on_own_rows(
    learner: Learner, images: Tensor, curriculum: Curriculum, difficulty: Tensor | None
) -> Iterator[Stage]:
    """The rows that a stage does not learn keep their latest values, without a graph."""
    learner.begin_stage(is_last=False)
    everyone = torch.arange(len(images), device=images.device)
    logits, features, costs = _ranking_pass(learner, images, everyone, curriculum)
    ranked, done = order(costs, difficulty, curriculum.reverse), 0
    for share in shares(len(images), curriculum.stages):
        is_last = done + share == len(images)
        learner.begin_stage(is_last)
        new = ranked[done : done + share].sort().values
        admitted = ranked[: done + share].sort().values if curriculum.cumulative else new
        own_logits, own_features = learner.forward(images[admitted])
        logits = _with_rows(logits, admitted, own_logits, keep_values=not done)
        if features is not None and own_features is not None:
            features = _with_rows(features, admitted, own_features, keep_values=not done)
        late = partial(learner.late_features, images)
        ranking = None if is_last else ranked[done:]
        yield Stage(images, logits, late if features is None else features, admitted, new, ranking)
        done += share


def _with_rows(whole: Tensor, rows: Tensor, fresh: Tensor, keep_values: bool) -> Tensor:
    """The first stage keeps the values that the whole batch's statistics gave: they predict."""
    if keep_values:
        return whole.detach().index_add(0, rows, fresh - fresh.detach())
    return whole.detach().index_copy(0, rows, fresh)


def _ranking_pass(
    learner: Learner, images: Tensor, everyone: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """No step follows, so it builds no more of a graph than the score needs."""
    unscored = () if curriculum.parameters == "adapted" else learner.model.parameters()
    with (
        requiring_grad(unscored, False),
        torch.set_grad_enabled(curriculum.criterion == "gradient"),
    ):
        logits, features, costs = _forward_and_score(learner, images, everyone, curriculum)
    return logits.detach(), None if features is None else features.detach(), costs


def _forward_and_score(
    learner: Learner, images: Tensor, waiting: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """One forward pass serves both the score and the stage's own step."""
    index = None if len(waiting) == len(images) else waiting
    is_by_gradient = curriculum.criterion == "gradient"
    if is_by_gradient and curriculum.parameters == "head" and isinstance(learner.head, ProductHead):
        logits, inputs = learner.head.forward(images)
        form = over_class_vectors(logits, inputs, learner.loss_fn, waiting)
        return logits, inputs, learner.backend.distances(form, curriculum.reference == "mean")
    if is_by_gradient:
        with _scored_parameters(learner, curriculum) as parameters:
            scorer = Scorer(learner.model, images, parameters, learner.backend)
            with scorer.tape:
                logits, features = learner.forward(images)
            reference, exact = curriculum.reference, curriculum.exact
            costs = scorer.distances(logits, learner.loss_fn, index, reference, exact)  # 1 / μ_i
        return logits, features, costs
    logits, features = learner.forward(images)
    plain = at_least_float32(logits.detach())
    detached = None if features is None else features.detach()
    evidence = Evidence(waiting, plain, detached, learner.loss_fn, learner.generator)
    return logits, features, FORWARD_CRITERIA[curriculum.criterion](evidence)


@contextmanager
def _scored_parameters(learner: Learner, curriculum: Curriculum) -> Iterator[Sequence[Tensor]]:
    """Layers that are asked for by kind are scored even if they are frozen, as a head mostly is."""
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
