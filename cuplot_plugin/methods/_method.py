"""Methods that take gradient steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cuplot_plugin._errors import InputError
from cuplot_plugin._head import find_head
from cuplot_plugin._losses import own_cross_entropy
from cuplot_plugin._modules import describe, norm_parameters
from cuplot_plugin._options import Options
from cuplot_plugin.curriculum._loop import Learner, Stage, needs_head, stage_loop
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.curriculum._schedule import shares
from cuplot_plugin.gradients.backends._choice import Backend
from cuplot_plugin.methods._adapter import Adapter
from cuplot_plugin.methods._filter import Filtered, unfiltered
from cuplot_plugin.methods._half import refuse_narrowing, widen
from cuplot_plugin.methods._layers import Layers
from cuplot_plugin.methods._optimiser import Optim, Updater
from cuplot_plugin.methods._outcome import Admission
from cuplot_plugin.methods._statistics import use_batch_statistics


class Method(Adapter):
    """A method is its loss on chosen samples, and what it does once for each batch.

    Subclasses give `loss_calculation`, and override the rest as needed. State that is kept in
    buffers or submodules is saved and reset with the model's.
    """

    _option_groups: ClassVar[tuple[type[Options], ...]] = (*Adapter._option_groups, Optim, Layers)
    _habit: ClassVar[str] = "before"  # when it predicts, if TEST.PREDICT is unset
    _uses_head: ClassVar[bool] = False
    _repeats_whole: ClassVar[bool] = False  # each of OPTIM.STEPS begins and ends as a batch does
    _updates: Tensor

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._optim = self._group(Optim)
        if self._protocol.flip_average and self._optim.reset_after_num_updates:
            raise InputError(
                "TEST.FLIP_AVERAGE would predict some mirror images after a reset. Unset it, or "
                "else MODEL.RESET_AFTER_NUM_UPDATES."
            )
        staged = Curriculum in self._options
        self._curriculum = self._group(Curriculum) if staged else Curriculum(stages=1)
        self._backend = Backend(self._curriculum.backend)
        self._head: str | None = None
        self._half = widen(self.model)
        self.model = self._group(Layers).with_filter(self.model)
        self._add_parts()
        added = self._group(Layers).groups(self.model)
        apart = [parameter for group in added for parameter in group["params"]]
        own = [p for p in self.collect_params() if p not in set(apart)]
        parameters = own + apart
        _check_adaptable(parameters, type(self).__name__)
        in_model = set(unfiltered(self.model).parameters())  # the filter's few gains are not scored
        self._scorable = [parameter for parameter in parameters if parameter in in_model]
        if not self._scorable and self._curriculum.parameters == "adapted":
            self._curriculum = replace(self._curriculum, parameters="head")
        groups = self._parameter_groups(own) + added
        scaled = self._protocol.mixed_precision or self._half == torch.float16
        self._updater = Updater(self.model, groups, self._optim, scaled)
        self.register_buffer("_updates", torch.tensor(0))

    def configure_model(self) -> None:
        """By default: batch statistics, no dropout, and only normalisation layers require grad."""
        self.model.eval().requires_grad_(False)
        use_batch_statistics(self.model)
        for parameter in norm_parameters(self.model):
            parameter.requires_grad_()

    def collect_params(self) -> list[nn.Parameter]:
        """The parameters to optimise. By default, the model's that require grad."""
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

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        self._meet(images)
        self._admissions = []
        learner = Learner(
            self.model, self._scorable, self.score_loss, self._head, self.generator, self._backend
        )
        for repeat in range(self._optim.steps):
            if repeat == 0 or self._repeats_whole:
                self.begin_batch(images)
            for number, stage in enumerate(self._stages(learner, images, difficulty)):
                # Unless it is told when, it follows the host: before the last of several steps.
                if number == 0 and not (repeat and self._protocol.predict):
                    logits = self._prediction(stage)
                self._learn(replace(stage, new=stage.new[:0]) if repeat else stage)
                if repeat == 0:
                    labels = self._pseudo_labels(stage)[stage.new].argmax(1)
                    ranking = stage.new[:0] if stage._ranking is None else stage._ranking
                    self._admissions.append(Admission(stage.new, labels, ranking))
            if repeat == self._optim.steps - 1 or self._repeats_whole:
                self.end_batch()
        if self._timing == "after":
            logits = self._predict(images)
        self._count_updates()
        return logits

    def _stages(
        self, learner: Learner, images: Tensor, difficulty: Tensor | None
    ) -> Iterator[Stage]:
        stages = stage_loop(learner, images, self._curriculum, difficulty)
        if not isinstance(self.model, Filtered):
            yield from stages
            return
        # A filter's steps are large. It takes one, in the last stage: a second would undo it.
        for left in reversed(range(len(shares(len(images), self._curriculum.stages)))):
            self.model.learns = not left
            yield next(stages)
        self.model.relax()

    def _meet(self, images: Tensor) -> None:
        super()._meet(images)
        if self._head is None and (self._uses_head or needs_head(self._curriculum)):
            self._head = find_head(self.model, self._laid_out(images))

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        refuse_narrowing(fn)
        return super()._apply(fn, recurse)

    def _take_diagnostics(self) -> tuple[int, list[str]]:
        taken = self._updater.skipped, sorted(self._backend.used)
        self._updater.skipped = 0
        self._backend.used.clear()
        return taken

    @property
    def _timing(self) -> str:
        return self._protocol.predict or self._habit

    @property
    def _head_layer(self) -> nn.Module:
        assert self._head is not None
        return self.model.get_submodule(self._head)

    def _add_parts(self) -> None:
        """Make the method's own modules, before the optimiser is built."""

    def _prediction(self, stage: Stage) -> Tensor:
        """The batch's logits before its update, given its first stage."""
        return stage.logits.detach()

    def _pseudo_labels(self, stage: Stage) -> Tensor:
        """The (n, c) logits that the stage learned from."""
        return stage.logits

    def _parameter_groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        return [{"params": parameters}]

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
        self._updater.step(loss)

    def _count_updates(self) -> None:
        self._updates += self._optim.steps
        limit = self._optim.reset_after_num_updates
        if limit and self._updates >= limit:
            self._reset_learning()


def _check_adaptable(parameters: list[nn.Parameter], method: str) -> None:
    if not parameters:
        raise InputError(
            f"{method} finds nothing to adapt: the model has no parameters of the kind that it "
            "updates. Use a model with affine BatchNorm, LayerNorm or GroupNorm layers, or a "
            "method that adapts all layers (cuplot)."
        )
    if any(parameter.is_inference() for parameter in parameters):
        raise InputError(
            "The model was built under torch.inference_mode, so its weights cannot learn. Build "
            "and load it outside that block."
        )
