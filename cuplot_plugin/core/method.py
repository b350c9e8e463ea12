"""Methods that take gradient steps."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.losses import own_cross_entropy
from cuplot_plugin.base.modules import describe, norm_parameters
from cuplot_plugin.core.adapter import Adapter, traits_of, workings_of
from cuplot_plugin.core.feed import refuse_narrowing
from cuplot_plugin.core.layers import Layers
from cuplot_plugin.core.optimiser import Optim, Updater
from cuplot_plugin.core.step import rates_divided
from cuplot_plugin.core.traits import Protocol, Traits
from cuplot_plugin.curriculum.loop import Learner, Stage, needs_head, stage_loop
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.parts.batch_record import Admission
from cuplot_plugin.parts.part import parameters_of_parts, parts_in
from cuplot_plugin.parts.statistics import use_batch_statistics


class Method(Adapter, groups=(*Traits().groups, Optim, Layers)):
    """A method is its loss on chosen samples, and what it does once for each batch.

    Subclasses give `loss_calculation`, and override the rest as needed. State that is kept in
    buffers or submodules is saved and reset with the model's. docs/extending.md has the contract.
    """

    _updates: Tensor

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        groups, feed = workings_of(self).groups, workings_of(self).feed
        self._curriculum = groups.get(Curriculum) or Curriculum(stages=1)
        self._backend = Backend(self._curriculum.backend)
        feed.widen(self.model)
        self.model = groups[Layers].with_parts(self.model)
        self.make_parts()
        added = groups[Layers].groups(self.model)
        apart = {parameter for group in added for parameter in group["params"]}
        own: list[Any] = list(self.collect_params())
        own = own if own and isinstance(own[0], dict) else [{"params": own}]
        own = [group | {"params": [p for p in group["params"] if p not in apart]} for group in own]
        parameters = [parameter for group in own + added for parameter in group["params"]]
        _check_adaptable(parameters, type(self).__name__)
        ours = parameters_of_parts(self.model)
        in_model = set(self.model.parameters()) - ours  # a part's few values are not scored
        self._scorable = [parameter for parameter in parameters if parameter in in_model]
        if not self._scorable and self._curriculum.parameters == "adapted":
            self._curriculum = self._curriculum.replaced(parameters="head")
        self._updater = Updater(self.model, own + added, groups[Optim], feed.needs_loss_scale)
        self.register_buffer("_updates", torch.tensor(0))

    def configure_model(self) -> None:
        """By default: batch statistics, no dropout, and only normalisation layers require grad."""
        self.model.eval().requires_grad_(False)
        use_batch_statistics(self.model)
        for parameter in norm_parameters(self.model):
            parameter.requires_grad_()

    def make_parts(self) -> None:
        """Make the method's own modules. The model is ready, and the optimiser comes next."""

    def collect_params(self) -> list[Any]:
        """Parameters, or torch's groups of them. By default, the model's that require grad."""
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    def begin_batch(self, images: Tensor) -> None:
        """Runs once, before the batch's first stage."""

    def score_loss(self, logits: Tensor) -> Tensor:
        """The (n,) losses that a curriculum orders by."""
        return own_cross_entropy(logits)

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        """The loss on the samples `stage.admitted`, or None to take no step."""
        raise NotImplementedError(f"{type(self).__name__} must define loss_calculation(stage).")

    def end_batch(self) -> None:
        """Runs once, after the batch's last step."""

    def predict_from_stage(self, stage: Stage) -> Tensor:
        """The batch's logits before its update, given its first stage."""
        return stage.logits.detach()

    def labels_for_record(self, stage: Stage) -> Tensor:
        """The (n, c) logits that the stage has just learned from. Reports plot their accuracy."""
        return stage.logits

    def get_updater(self) -> Updater:
        """Its `adapted` are the parameters that learn, and `step(loss)` is the one update step."""
        return self._updater

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        """Learn from the batch, stage by stage, and return its logits from before the update."""
        workings = workings_of(self)
        steps, record = workings.groups[Optim].steps, workings.status.latest
        repeats_whole = traits_of(type(self)).repeats_whole
        for repeat in range(steps):
            if repeat == 0 or repeats_whole:
                self.begin_batch(images)
            stages = stage_loop(self._learner(images), images, self._curriculum, difficulty)
            for number, stage in enumerate(stages):
                # Unless it is told when, it follows the host: before the last of several steps.
                if number == 0 and not (repeat and workings.groups[Protocol].predict):
                    logits = self.predict_from_stage(stage)
                self._learn(stage.repeated() if repeat else stage)
                if repeat == 0:
                    labels = self.labels_for_record(stage)[stage.new].argmax(1)
                    ranking = stage.new[:0] if stage.ranking is None else stage.ranking
                    record.admissions.append(Admission(stage.new, labels, ranking))
            if repeat < steps - 1 and repeats_whole:
                self.end_batch()
        return logits

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        workings, updater = workings_of(self), self._updater
        optim, record, taken = workings.groups[Optim], workings.status.latest, updater.taken
        record.admissions = []
        logits = self.take_steps(images, difficulty)
        for part in parts_in(self.model):
            part.end_batch()
        self.end_batch()
        if workings.status.predicts == "after":
            logits = self.predict_as_is(images)
        if updater.taken == taken:
            record.learned, record.without_step = 0, len(images)
        record.skipped_updates, updater.skipped = record.skipped_updates + updater.skipped, 0
        record.backends |= self._backend.used
        self._backend.used.clear()
        self._updates += optim.steps
        if 0 < optim.reset_after_num_updates <= self._updates:
            Adapter.reset_learning(self)
        return logits

    def _learner(self, images: Tensor) -> Learner:
        find_head = partial(Adapter.head_for, self, images)
        known = workings_of(self).head is not None or needs_head(self._curriculum)
        return Learner(
            self.model,
            self._scorable,
            self.score_loss,
            find_head() if known else None,
            self.generator,
            self._backend,
            find_head,
            [part.begin_stage for part in parts_in(self.model)],
        )

    def _learn(self, stage: Stage) -> None:
        # Without a loss there is no step: the optimiser would still move on its momentum.
        loss = self.loss_calculation(stage) if len(stage.admitted) else None
        if loss is None:
            return
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            raise InputError(
                f"{type(self).__name__}.loss_calculation returned {describe(loss)}. Return one "
                "loss that is computed from stage.logits, or None to take no step."
            )
        divisor = self._curriculum.rate_divisor(len(stage.images))
        with rates_divided(self._updater.optimizer, divisor):
            self._updater.step(loss)

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        refuse_narrowing(fn)
        return super()._apply(fn, recurse)


def _check_adaptable(parameters: list[nn.Parameter], method: str) -> None:
    if not parameters:
        raise InputError(
            f"{method} finds nothing to adapt: the model has no parameters of the kind that it "
            "updates. Use a model with affine BatchNorm, LayerNorm or GroupNorm layers, or a "
            "method that adapts all layers (cuplot)."
        )
