"""Methods that take gradient steps."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cuplot_plugin._errors import InputError
from cuplot_plugin._head import find_head
from cuplot_plugin._losses import hard_cross_entropy
from cuplot_plugin._modules import describe, norm_parameters
from cuplot_plugin._options import Options
from cuplot_plugin.curriculum._loop import Learner, Stage, needs_head, stage_loop
from cuplot_plugin.curriculum._options import Curriculum
from cuplot_plugin.gradients.backends._choice import Backend
from cuplot_plugin.methods._adapter import Adapter, Protocol
from cuplot_plugin.methods._optimiser import Optim, Updater
from cuplot_plugin.methods._statistics import use_batch_statistics


class Method(Adapter):
    """A method is its loss on chosen samples, and what it does once for each batch.

    Subclasses give `loss_calculation`, and override the rest as needed. State that is kept in
    buffers or submodules is saved and reset with the model's.
    """

    _option_groups: ClassVar[tuple[type[Options], ...]] = (Protocol, Optim)
    _habit: ClassVar[str] = "before"  # when it predicts, if TEST.PREDICT is unset
    _uses_head: ClassVar[bool] = False
    _updates: Tensor

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._optim = self._group(Optim)
        staged = Curriculum in self._options
        self._curriculum = self._group(Curriculum) if staged else Curriculum(stages=1)
        self._backend = Backend(self._curriculum.backend)
        self._head: str | None = None
        parameters = self.collect_params()
        _check_adaptable(parameters, type(self).__name__)
        groups = self._parameter_groups(parameters)
        self._updater = Updater(model, groups, self._optim, self._protocol.mixed_precision)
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
        return hard_cross_entropy(logits, logits)

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        """The loss on the samples `stage.admitted`, or None to take no step."""
        raise NotImplementedError(f"{type(self).__name__} must define loss_calculation(stage).")

    def end_batch(self) -> None:
        """Runs once, after the batch's last step."""

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        if self._head is None and (self._uses_head or needs_head(self._curriculum)):
            self._head = find_head(self.model, images)
        self.begin_batch(images)
        learner = Learner(
            self.model,
            self._updater.adapted,
            self.score_loss,
            self._head,
            self.generator,
            self._backend,
        )
        for repeat in range(self._optim.steps):
            for number, stage in enumerate(
                stage_loop(learner, images, self._curriculum, difficulty)
            ):
                # Unless it is told when, it follows the host: before the last of several steps.
                if number == 0 and not (repeat and self._protocol.predict):
                    logits = stage.logits.detach()
                self._learn(replace(stage, new=stage.new[:0]) if repeat else stage)
        self.end_batch()
        if self._timing == "after":
            logits = self._predict(images)
        self._count_updates()
        return logits

    def _take_diagnostics(self) -> tuple[int, list[str]]:
        taken = self._updater.skipped, sorted(self._backend.used)
        self._updater.skipped = 0
        self._backend.used.clear()
        return taken

    @property
    def _timing(self) -> str:
        return self._protocol.predict or self._habit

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
    if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in parameters):
        raise InputError(
            "The model's weights are in half precision, where small steps are rounded away. Call "
            "model.float(), and pass mixed_precision=True."
        )
    if any(parameter.is_inference() for parameter in parameters):
        raise InputError(
            "The model was built under torch.inference_mode, so its weights cannot learn. Build "
            "and load it outside that block."
        )
