"""A session: a method with the safeguards that serving needs, and that a benchmark does not."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from threading import RLock
from typing import Any, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, memory_advice
from cuplot_plugin.base.modules import check_batch
from cuplot_plugin.base.status import Status
from cuplot_plugin.blocks.batch_norm import (
    MIN_BATCH_SIZE,
    batch_norm_layers,
    has_batch_statistics,
    warn_of_tiny_batch,
)
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.modes import Mode
from cuplot_plugin.serving.check_model import check_model
from cuplot_plugin.serving.export import export_network
from cuplot_plugin.serving.model_snapshot import ModelSnapshot
from cuplot_plugin.serving.origin import ORIGIN_KEY, Origin
from cuplot_plugin.serving.recent import RecentImages
from cuplot_plugin.serving.rollback import rolled_back_on_failure
from cuplot_plugin.serving.validation import InputValidator

_CONTEXT_IMAGES = 63  # So many recent images lend a tiny batch their statistics in `predict`.


class Session(nn.Module):
    """What `adapt` returns. Calls take turns, bad input is refused, and a failure changes nothing.

    Any attribute that a session lacks is the method's, such as `model`, `options` or one of yours.

    Args:
        model: The classifier, which is adapted in place.
        build: A function that makes the method from the model, such as the method's class.

    Example:
        >>> tta = adapt(model, "tent")
        >>> logits = tta(images)
        >>> frozen = tta.export()
    """

    def __init__(self, model: nn.Module, build: Callable[[nn.Module], Adapter]) -> None:
        super().__init__()
        self._lock, self._is_unwrapped, self._has_checked_model = RLock(), False, False
        self._original = ModelSnapshot(model)
        self._validator, self._recent = InputValidator(), RecentImages()
        try:
            self._method = build(model)
        except BaseException:
            self._original.restore()
            raise

    def forward(self, images: Tensor, difficulty: Difficulty | None = None) -> Tensor:
        """Adapt to a batch, and return its (n, c) logits.

        Args:
            images: The batch, as the model takes it. A sample that is not finite gets NaN logits.
            difficulty: For CUPLOT-AT, a value for each sample: lower is easier, and NaN is unknown.

        Example:
            >>> classes = adapt(model)(images).argmax(1)
        """
        method = self._method
        with self._accepting(images, difficulty) as batch, rolled_back_on_failure(method):
            logits = method.forward_finite(batch).logits
            if len(batch.images) and self._keeps_recent_images():
                self._recent.add(batch.images)
            self._validator.remember(batch)
            return batch.expand(logits)

    def predict(self, images: Tensor) -> Tensor:
        """Return the (n, c) logits of the method as it stands. Nothing is learned or counted.

        Args:
            images: The batch. If it is too small for batch statistics, recent images join it.

        Example:
            >>> logits = adapt(model).predict(images)
        """
        with self._accepting(images) as batch:
            if not (count := len(batch.images)):
                return self._method.predict(images)
            needs_context = has_batch_statistics(self._method) and not self._mode().pools_samples
            if needs_context and count < MIN_BATCH_SIZE:
                context = self._recent.like(batch.images, _CONTEXT_IMAGES)
                batch.images = torch.cat([batch.images, context])
                warn_of_tiny_batch(self._method.model, len(batch.images))
            return batch.expand(self._method.predict(batch.images)[:count])

    def export(self, images: Tensor | None = None) -> nn.Module:
        """Return an ordinary module in eval mode: a copy with all that has been adapted.

        Args:
            images: These give BatchNorm its statistics. By default the latest images do.

        Example:
            >>> torch.export.export(adapt(model, "tent").export(images), (images,))
        """
        with self._exclusive():
            if images is not None:
                with self._accepting(images) as batch:
                    images = batch.images if len(batch.images) else None
            elif (recent := self._recent.latest()) is not None:
                images = self._method.finite_batch(recent).images
            return export_network(self._method, self._mode(), images)

    def unwrap(self) -> nn.Module:
        """End the session, and return the model exactly as it was given, with its first weights.

        Example:
            >>> assert adapt(model).unwrap() is model
        """
        with self._exclusive():
            self._is_unwrapped = True
            return self._original.restore()

    def status(self) -> Status:
        """Return the counts of samples since the last reset, and whether predictions collapsed.

        Example:
            >>> assert adapt(model).status().seen == 0
        """
        return self._method.status()

    def reset(self) -> None:
        """Become exactly as new. The model keeps the method's modes, which `unwrap` removes.

        Example:
            >>> adapt(model).reset()
        """
        with self._exclusive():
            self._method.reset()
            self._validator, self._recent = InputValidator(), RecentImages()

    def train(self, mode: bool = True) -> Self:
        """Do nothing. In particular, `eval()` does not stop the learning: use `predict`."""
        return self

    def state_dict(self, *args: Any, keep_vars: bool = False, **kwargs: Any) -> Any:
        """Return a copy of all state as named tensors, which later batches do not change."""
        with self._exclusive():
            state = self._method.state_dict(*args, **kwargs)
            state[kwargs.get("prefix", "") + ORIGIN_KEY] = self.state_origin().to_tensor()
            return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Continue from a saved state. One that does not fit is refused, and changes nothing.

        Args:
            state_dict: What `state_dict()` returned, in this release or an earlier one.
            strict: Whether it must come from the same method and source weights, and have the same
                keys. Options such as the learning rate are not stored, and stay as they are.
            assign: This must be False.

        Example:
            >>> tta = adapt(model)
            >>> tta.load_state_dict(tta.state_dict())
        """
        if assign:
            raise InputError("assign=True would cut the optimiser off from the model. Remove it.")
        remedy = "Load it into the same method, with the same model and options, as it is from"
        if strict and ORIGIN_KEY in state_dict:
            saved = Origin.from_tensor(state_dict[ORIGIN_KEY])
            if difference := self.state_origin().difference(saved):
                raise InputError(f"The state {difference}. {remedy}; or pass strict=False.")
        try:
            with self._exclusive(), rolled_back_on_failure(self._method, frozen_may_change=True):
                outcome = self._method.load_state_dict(state_dict, strict)
                self._recent = RecentImages()
                return outcome
        except (RuntimeError, IndexError) as error:
            raise InputError(f"The state does not fit. {remedy}. {str(error)[:600]}") from error

    def state_origin(self) -> Origin:
        """Return the method's name, and the hash of the weights that it started from."""
        return Origin.of(type(self._method), self._original.weights_sha256)

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        with self._lock, torch.inference_mode(False):
            if self._is_unwrapped:
                raise InputError("unwrap() has given this method's model back. Call adapt again.")
            yield

    @contextmanager
    def _accepting(
        self, images: Tensor, difficulty: Difficulty | None = None
    ) -> Iterator[FiniteBatch]:
        """Take the lock and check the batch. If the block fails, say what may have caused it."""
        check_batch(images)
        advice = (
            f"The batch has {len(images)} samples. Pass or gather fewer, set mixed_precision=True, "
            "or learn in normalisation layers only (for cuplot: lr_scale=0, teacher=False)."
        )
        with self._exclusive(), memory_advice(advice), self._validator.explaining_shape(images):
            batch = self._method.finite_batch(images, difficulty)
            self._validator.check_scale(self._method.model, batch)
            if len(batch.images) and not self._has_checked_model:
                check_model(self._method, batch)
                self._has_checked_model = True
            yield batch

    def _mode(self) -> Mode:
        return next(child for child in self._method.children() if isinstance(child, Mode))

    def _keeps_recent_images(self) -> bool:
        """Return whether an export may need them, for the statistics of BatchNorm layers."""
        if has_batch_statistics(self._method):
            return True
        traits = traits_of(type(self._method))
        return traits.learns and not traits.restores and bool(batch_norm_layers(self._method))

    # The rest makes a session stand in for its method.

    def __getattr__(self, name: str) -> Any:
        method = super().__getattr__("_method")
        return method if name == "_method" else getattr(method, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in vars(self) or hasattr(type(self), name) or "_method" not in self._modules
        if is_own:
            super().__setattr__(name, value)
        else:
            setattr(self._method, name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
        else:
            delattr(self._method, name)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """Inside another module, pass the state on. Its keys lack the attribute `_method`."""
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[f"{prefix}_method.{key.removeprefix(prefix)}"] = state_dict.pop(key)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": RLock()})  # A copy has a lock of its own.
