"""The base class of methods that take gradient steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.casting import HALF_TYPES
from cuplot_plugin.base.compat import is_float16_autocast
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe, norm_parameters
from cuplot_plugin.base.status import Admission, BatchResult
from cuplot_plugin.blocks.batch_norm import use_batch_statistics
from cuplot_plugin.blocks.extra_layers import LayerOptions, add_input_filter, extra_param_groups
from cuplot_plugin.blocks.input_filter import input_filters, parameters_without_filter
from cuplot_plugin.blocks.losses import hard_cross_entropy
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.core.traits import ProtocolOptions
from cuplot_plugin.core.updater import OptimOptions, Updater
from cuplot_plugin.curriculum.loop import Learner, needs_head, stage_loop
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.curriculum.stage import Stage
from cuplot_plugin.gradients.backends.choice import Backend


class Method(Adapter, takes=[OptimOptions, LayerOptions]):
    """A method that minimises a loss. Subclass it, and define `loss_calculation`.

    Each batch calls `begin_batch`, then `loss_calculation` and an optimiser step for each stage,
    and then `end_batch`. There is one stage, with every sample, unless the method has a curriculum.
    Keep state in buffers or submodules, so that it is saved and reset with the model.

    Args:
        model: The classifier, which is adapted in place.
        **options: Config keys in lower case, and the fields of the subclass's own `Options`.

    Example:
        >>> class Tent(Method):
        ...     def loss_calculation(self, stage):
        ...         return blocks.entropy(stage.logits[stage.admitted]).mean()
        >>> logits = adapt(model, Tent, lr=1e-3)(images)
    """

    _updates: Tensor  # This counts towards MODEL.RESET_AFTER_NUM_UPDATES.

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        predicts_from_stage = type(self).predict_from_stage is not Method.predict_from_stage
        if predicts_from_stage and not self._has_custom_prediction():
            raise InputError(
                f"{type(self).__name__} defines predict_from_stage, so predict() and export() "
                "would disagree with it. Define predict_as_is(self, images) to match."
            )
        self._input_caster.upcast_weights(self.model)
        self.model = add_input_filter(self.model, self._option_groups[LayerOptions])
        self.make_parts()
        self._updater = Updater(self.model, self._param_groups(), self._option_groups[OptimOptions])
        self.register_buffer("_updates", torch.tensor(0))
        # The curriculum scores the network's parameters that learn, or its head if none does.
        in_network = set(parameters_without_filter(self.model))
        self._scored_parameters = [p for p in self._updater.adapted if p in in_network]
        self._curriculum = self._option_groups.get(Curriculum) or Curriculum(stages=1)
        if not self._scored_parameters and self._curriculum.parameters == "adapted":
            self._curriculum = self._curriculum.replaced(parameters="head")
        self._score_backend = Backend(self._curriculum.backend)
        self._batch_admissions: list[Admission] = []

    # These run once, in this order, when the method is built.

    def configure_model(self) -> None:
        """Set the model's modes. By default only norm layers learn, with batch statistics."""
        self.model.eval()
        self.model.requires_grad_(False)
        use_batch_statistics(self.model)
        for parameter in norm_parameters(self.model):
            parameter.requires_grad_()

    def make_parts(self) -> None:
        """Create the method's own modules. For one to learn, add it in `collect_params` too."""

    def collect_params(self) -> list[Any]:
        """Return the parameters to optimise, or torch's groups of them. By default, the model's."""
        return [parameter for parameter in self.model.parameters() if parameter.requires_grad]

    # These run for each batch.

    def begin_batch(self, images: Tensor) -> None:
        """Prepare for a batch, for example by labelling it with a teacher."""

    def score_loss(self, logits: Tensor) -> Tensor:
        """Return the (n,) losses whose gradients a curriculum orders the samples by."""
        return hard_cross_entropy(logits)

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        """Return one loss on the samples `stage.admitted`, or None to take no step."""
        raise NotImplementedError(f"{type(self).__name__} must define loss_calculation(stage).")

    def end_batch(self) -> None:
        """Finish a batch after its last step, for example by updating a teacher."""

    def predict_from_stage(self, stage: Stage) -> Tensor:
        """Return what `predict_as_is` gives before the update. Override it to save that pass."""
        if self._has_custom_prediction() and self.status().predicts == "before":
            return self.predict_as_is(stage.images)
        return stage.logits.detach()

    def labels_for_record(self, stage: Stage) -> Tensor:
        """Return the (n, c) logits that the stage learned from. Reports plot their accuracy."""
        return stage.logits

    def get_updater(self) -> Updater:
        """Return the optimiser. Its `adapted` are the parameters that `collect_params` gave."""
        return self._updater

    # The path of a batch.

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        logits = self.take_steps(images, difficulty)
        for input_filter in input_filters(self.model):
            input_filter.decay()
        self.end_batch()
        if self.status().predicts == "after":
            logits = self.predict_as_is(images)
        optim = self._option_groups[OptimOptions]
        self._updates += optim.steps
        if 0 < optim.reset_after_num_updates <= self._updates:
            self.reset_learning()
        return logits

    def take_steps(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        """Learn the batch stage by stage, and return its logits from before the update."""
        self.begin_batch(images)
        logits = self._learn_in_stages(images, difficulty, is_repeat=False)
        for _ in range(self._option_groups[OptimOptions].steps - 1):
            if self._traits.repeats_whole:
                self.end_batch()
                self.begin_batch(images)
            before_this_step = self._learn_in_stages(images, difficulty, is_repeat=True)
            # Unless TEST.PREDICT says otherwise, predict before the last step, as Tent's code does.
            if not self._option_groups[ProtocolOptions].predict:
                logits = before_this_step
        return logits

    def _learn_in_stages(
        self, images: Tensor, difficulty: Tensor | None, is_repeat: bool
    ) -> Tensor:
        """Take a step for each stage, and return the prediction from before the first."""
        stages = stage_loop(self._make_learner(images), images, self._curriculum, difficulty)
        for number, stage in enumerate(stages):
            if number == 0:
                logits = self.predict_from_stage(stage)
            with self._updater.scaled_learning_rates(self._curriculum.lr_scale(len(images))):
                self._take_step(stage.repeated() if is_repeat else stage)
            if not is_repeat:
                labels = self.labels_for_record(stage)[stage.new].argmax(1)
                ranking = stage.new[:0] if stage.ranking is None else stage.ranking
                self._batch_admissions.append(Admission(stage.new, labels, ranking))
        return logits

    def _take_step(self, stage: Stage) -> None:
        loss = self.loss_calculation(stage) if len(stage.admitted) else None
        if loss is None:  # A step on a zero loss would still move the weights by their momentum.
            return
        is_scalar = isinstance(loss, Tensor) and loss.numel() == 1
        if not is_scalar or (stage.logits.requires_grad and not loss.requires_grad):
            raise InputError(
                f"{type(self).__name__}.loss_calculation returned {describe(loss)}. Return one "
                "loss that is computed from stage.logits, or None to take no step."
            )
        self._updater.step(loss)

    def adapt_and_report(self, images: Tensor, difficulty: Tensor | None) -> BatchResult:
        updater = self._updater
        updater.scales_loss = is_float16_autocast(images.device.type)
        updater.steps_taken = updater.steps_skipped = 0
        self._batch_admissions.clear()
        self._score_backend.used.clear()
        result = super().adapt_and_report(images, difficulty)
        if not updater.steps_taken:
            result = replace(result, learned=0, without_step=len(images))
        elif not self.status().learned:
            updater.warn_of_left_out_parameters(self)
        return replace(
            result,
            skipped_updates=updater.steps_skipped,
            admissions=tuple(self._batch_admissions),
            backends=frozenset(self._score_backend.used),
        )

    def reset(self) -> None:
        self._updater.forget()  # Loading the initial state alone would keep the loss scale.
        super().reset()

    def _make_learner(self, images: Tensor) -> Learner:
        find_head = partial(self.head_for, images)
        wants_features = self._cached_head is not None or needs_head(self._curriculum)
        return Learner(
            model=self.model,
            adapted=self._scored_parameters,
            loss_fn=self.score_loss,
            head=find_head() if wants_features else None,
            generator=self.generator,
            backend=self._score_backend,
            find_head=find_head,
        )

    def _param_groups(self) -> list[dict[str, Any]]:
        """Return the method's own parameter groups, followed by those that LAYERS adds."""
        extra = extra_param_groups(self.model, self._option_groups[LayerOptions])
        in_extra = {parameter for group in extra for parameter in group["params"]}
        own: list[Any] = list(self.collect_params())
        if not (own and isinstance(own[0], dict)):
            own = [{"params": own}]
        own = [g | {"params": [p for p in g["params"] if p not in in_extra]} for g in own]
        if not any(group["params"] for group in own + extra):
            raise InputError(
                f"{type(self).__name__} finds nothing to adapt: the model has no parameters of the "
                "kind that it updates. Use a model with affine BatchNorm, LayerNorm or GroupNorm "
                "layers, or a method that adapts all layers (cuplot)."
            )
        return own + extra

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        if fn(torch.zeros(1)).dtype in HALF_TYPES:  # The user has called `half()`, for example.
            raise InputError(
                "A method's state must stay in float32. Convert the model before you call adapt, "
                "or pass mixed_precision=True."
            )
        return super()._apply(fn, recurse)
