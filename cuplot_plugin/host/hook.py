"""`with_curriculum` for a class that was written for the host, and that takes its own steps.

Each early stage calls the class's `loss_calculation` on the admitted samples, steps, and undoes
its other effects. The last stage has every sample, so it is the class's own `forward_and_adapt`.
"""

import inspect
from contextlib import AbstractContextManager
from functools import cache, wraps
from typing import Any, cast
from unittest.mock import patch

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.hooked import SUFFIX, hooked_class
from cuplot_plugin.base.options import build_options, by_key
from cuplot_plugin.blocks.losses import hard_cross_entropy
from cuplot_plugin.core.registry import method_names
from cuplot_plugin.core.step import (
    has_finite_gradients,
    scaled_learning_rates,
    take_step,
    warn_of_skipped_step,
)
from cuplot_plugin.core.traits import ProtocolOptions
from cuplot_plugin.curriculum.batch import FiniteBatch
from cuplot_plugin.curriculum.loop import Learner, needs_head, stage_loop
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.curriculum.schedule import stage_sizes
from cuplot_plugin.curriculum.stage import Stage
from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.host.early_stage import AdmittedRows, side_effects_undone

_REQUIRED_METHODS = ("loss_calculation", "forward_and_adapt")


@cache
def hook_host_class(method: type[Any]) -> type[Any]:
    """Return the subclass that learns each batch in stages, or refuse a class that cannot."""
    if issubclass(method, _Staged):
        raise InputError(f"{method.__name__} has a curriculum already. Use it as it is.")
    missing = [] if issubclass(method, nn.Module) else ["torch.nn.Module as a base"]
    missing += [f"{name}(self, x)" for name in _REQUIRED_METHODS if not _implements(method, name)]
    if missing:
        raise _refusal(method, f"lacks {' and '.join(missing)}")
    hooked = hooked_class(hook_host_class, method, (_Staged,))
    hooked.unhooked_class = method
    return hooked


def _implements(method: type[Any], name: str) -> bool:
    """Return whether `name` takes a batch, and is not the host's abstract version."""
    owner = next((base for base in method.__mro__ if name in vars(base)), None)
    if owner is None or owner.__name__ == "TTAMethod":
        return False
    return len(inspect.signature(getattr(method, name)).parameters) > 1


def _refusal(method: type[Any], problem: str) -> InputError:
    ours = method.__name__.lower() + SUFFIX
    instead = f"Use our {ours}" if ours in method_names() else "Subclass cuplot_plugin.Method"
    return InputError(
        f"{method.__name__} {problem}, so it cannot be put in stages. {instead} instead; "
        "docs/hook.md says what a class must provide."
    )


class _Staged:
    """A mixin that goes before the host's class, which provides `model` and `optimizer`."""

    unhooked_class: type[Any]
    model: nn.Module
    optimizer: torch.optim.Optimizer

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        names = [name for name, _ in Curriculum.declared().values()]
        keywords = {name: kwargs.pop(name) for name in names if name in kwargs}
        super().__init__(*args, **kwargs)
        if not isinstance(getattr(self, "model", None), nn.Module):
            raise _refusal(self.unhooked_class, "has no network in self.model")
        if not isinstance(getattr(self, "optimizer", None), torch.optim.Optimizer):
            raise _refusal(self.unhooked_class, "has no optimiser in self.optimizer")
        cfg = getattr(self, "cfg", None)
        configured = {key.lower(): value for key, value in getattr(cfg, "CURRICULUM", {}).items()}
        curriculum = build_options(Curriculum, by_key([Curriculum], configured | keywords))
        if not curriculum.cumulative:
            raise _refusal(self.unhooked_class, "ends with all samples, against CUMULATIVE false")
        predict = getattr(getattr(cfg, "TEST", None), "PREDICT", "")
        protocol = ProtocolOptions(predict=predict, rng_seed=getattr(cfg, "RNG_SEED", 1))
        self._stages = _EarlyStages(curriculum, protocol)

    def reset(self) -> None:
        cast(Any, super()).reset()
        self._stages.generator.manual_seed(self._stages.protocol.rng_seed)

    def forward_and_adapt(self, x: list[Tensor]) -> Tensor:
        batch = FiniteBatch(x[0], None)
        if not len(batch.images):
            return batch.expand(self._plain_logits(torch.zeros_like(x[0]))[:0])
        views = [batch.images, *map(batch.select, x[1:])]
        timing = self._stages.protocol.predict
        before = self._plain_logits(views[0]) if timing == "before" else None
        with scaled_learning_rates(self.optimizer, self._stages.curriculum.lr_scale(len(views[0]))):
            self._stages.learn(self, views)
            with _skipping_non_finite_steps(self.optimizer):
                outputs = cast(Any, super()).forward_and_adapt(views)
        if timing:
            outputs = self._plain_logits(views[0]) if before is None else before
        return batch.expand(outputs)

    @torch.no_grad()
    def _plain_logits(self, images: Tensor) -> Tensor:
        return self.model(images)


def _skipping_non_finite_steps(optimizer: torch.optim.Optimizer) -> AbstractContextManager[Any]:
    """Patch `step`, since torch 2.2 turns step hooks off once anything has been compiled."""
    step = optimizer.step

    @wraps(step)
    def guarded_step(*args: Any, **kwargs: Any) -> Any:
        if not has_finite_gradients(optimizer):
            warn_of_skipped_step()
            optimizer.zero_grad(set_to_none=True)  # A parameter without a gradient does not move.
        return step(*args, **kwargs)

    return patch.object(optimizer, "step", guarded_step)


class _EarlyStages:
    """All stages but the last. Their state is kept apart from the method's, which they undo."""

    def __init__(self, curriculum: Curriculum, protocol: ProtocolOptions) -> None:
        self.curriculum, self.protocol = curriculum, protocol
        self.generator = torch.Generator().manual_seed(protocol.rng_seed)
        self._backend = Backend(curriculum.backend)
        self._head: Head | None = None

    def learn(self, method: Any, views: list[Tensor]) -> None:
        images, model = views[0], method.model
        if self._head is None and needs_head(self.curriculum):
            self._head = find_head(model, images)
        adapted = [p for group in method.optimizer.param_groups for p in group["params"]]
        learner = Learner(
            model, adapted, hard_cross_entropy, self._head, self.generator, self._backend
        )
        stages = stage_loop(learner, images, self.curriculum)
        uses_amp = images.is_cuda and getattr(method, "mixed_precision", False)  # As in the host.
        for _ in stage_sizes(len(images), self.curriculum.stages)[:-1]:
            with torch.enable_grad(), side_effects_undone(method):
                with torch.autocast(images.device.type, enabled=uses_amp):
                    loss = _stage_loss(method, next(stages), views)
                if loss is not None:
                    take_step(method.optimizer, loss, scaler=method.scaler if uses_amp else None)


def _stage_loss(method: Any, stage: Stage, views: list[Tensor]) -> Tensor | None:
    """Return the class's own loss on the admitted samples, or None if it wants no step."""
    rows = AdmittedRows(stage, views, method.model)
    with rows.intercepting(method):
        result = method.loss_calculation(rows.views)
    if not rows.reached_model:
        raise _refusal(method.unhooked_class, "never passes its batch, as it came, to self.model")
    if not (isinstance(result, tuple) and len(result) in (2, 3)):
        raise _refusal(method.unhooked_class, "returns no (outputs, loss) from loss_calculation")
    _, loss, *should_step = result  # Only EATA returns the third value.
    return cast(Tensor | None, loss) if all(should_step) else None
