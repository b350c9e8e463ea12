"""The stage loop (Algorithm 1). Every method and the public `stages` go through it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import at_least_float32, logits_of, norm_parameters, trial_pass
from cuplot_plugin.curriculum.criteria import FORWARD_CRITERIA, Evidence
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.curriculum.schedule import conceal, order, shares
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.distance import LossFunction, Scorer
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

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.head is None:
            return logits_of(self.model, images), None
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
    waiting = torch.arange(len(images), device=images.device)
    learned = waiting[:0]
    survey(learner.model, images)
    if difficulty is not None and curriculum.known_share == 0:
        difficulty = None
    elif difficulty is not None and curriculum.known_share < 1:
        difficulty = conceal(difficulty, curriculum.known_share, learner.generator)
    for share in shares(len(images), curriculum.stages):
        torch.clear_autocast_cache()  # its casts of the weights would outlive the last step
        for tell in learner.before_stage:
            tell(share == len(waiting))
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


def _forward_and_score(
    learner: Learner, images: Tensor, waiting: Tensor, curriculum: Curriculum
) -> tuple[Tensor, Tensor | None, Tensor]:
    """One forward pass serves both the score and the stage's own step."""
    if curriculum.criterion == "gradient":
        with _scored_parameters(learner, curriculum) as parameters:
            scorer = Scorer(learner.model, images, parameters, learner.backend)
            with scorer.tape:
                logits, features = learner.forward(images)
            index = None if len(waiting) == len(images) else waiting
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
    frozen = nn.ParameterList(p for p in parameters if not p.requires_grad).requires_grad_()
    try:
        yield parameters
    finally:
        frozen.requires_grad_(False)
