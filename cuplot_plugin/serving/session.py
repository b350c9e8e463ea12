"""A session: a method with the safeguards that serving needs, and that a benchmark does not."""

import gc
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from threading import RLock
from typing import Any, Self
from weakref import WeakSet

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, memory_advice
from cuplot_plugin.base.modules import check_batch, snapshot, unwrapped
from cuplot_plugin.base.status import MONITOR_PREFIX, Status
from cuplot_plugin.blocks.batch_norm import (
    MIN_BATCH_SIZE,
    batch_norm_layers,
    has_batch_statistics,
    warn_of_tiny_batch,
)
from cuplot_plugin.core.adapter import Adapter, traits_of
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.modes import Mode
from cuplot_plugin.monitoring.monitor import FALSE_ALARM_RATE, Monitor
from cuplot_plugin.serving.check_model import check_model
from cuplot_plugin.serving.export import disagreement, export_network, plain_copy
from cuplot_plugin.serving.model_snapshot import ModelSnapshot
from cuplot_plugin.serving.origin import ORIGIN_KEY, Origin
from cuplot_plugin.serving.recent import RecentImages
from cuplot_plugin.serving.rollback import rolled_back_on_failure
from cuplot_plugin.serving.routed_export import export_with_source
from cuplot_plugin.serving.source_model import SourceModel
from cuplot_plugin.serving.validation import InputValidator
from cuplot_plugin.serving.watcher import Watcher
from cuplot_plugin.shift.reference import Reference

_CONTEXT_IMAGES = 63  # So many recent images lend a tiny batch their statistics in `predict`.
_SESSIONS: "WeakSet[Session]" = WeakSet()
_SESSIONS_LOCK = RLock()


class Session(nn.Module):
    """What `adapt` returns. Calls take turns, bad input is refused, and a failure changes nothing.

    Any attribute that a session lacks is the method's, such as `model`, `options` or one of yours.

    Args:
        model: The classifier, which is adapted in place.
        build: A function that makes the method from the model, such as the method's class.
        keeps_source: Whether to copy the unadapted model first. With a reference, any method is
            then monitored. An export then sends images of other kinds to that copy.
        false_alarm_rate: See `adapt`.
        fallback: See `adapt`.

    Example:
        >>> tta = adapt(model, "tent")
        >>> logits = tta(images)
        >>> frozen = tta.export()
    """

    def __init__(
        self,
        model: nn.Module,
        build: Callable[[nn.Module], Adapter],
        keeps_source: bool = False,
        false_alarm_rate: float = FALSE_ALARM_RATE,
        fallback: bool | None = None,
    ) -> None:
        super().__init__()
        self._lock, self._is_unwrapped, self._has_checked_model = RLock(), False, False
        _free_from_earlier_sessions(model)
        self._original = ModelSnapshot(model)
        self._validator, self._recent = InputValidator(), RecentImages()
        self._source: SourceModel | None = None
        self._watcher: Watcher | None = None
        try:
            self._source = SourceModel.copy_of(model) if keeps_source else None
            self._method = build(model)
            self._start_watching(false_alarm_rate, fallback)
            self.register_load_state_dict_post_hook(_refresh_status)
        except BaseException:
            self._original.restore()
            raise
        self._register()

    def forward(self, images: Tensor, difficulty: Difficulty | None = None) -> Tensor:
        """Adapt to a batch, and return its (n, c) logits.

        Args:
            images: The batch, as the model takes it. A sample that is not finite gets NaN logits.
            difficulty: For CUPLOT-AT, a value for each sample: lower is easier, and NaN is unknown.

        Example:
            >>> classes = adapt(model)(images).argmax(1)
        """
        method = self._method
        with self._accepting(images, difficulty) as batch, self._rolled_back_on_failure():
            if self._watcher and len(batch.images):
                logits = self._watcher.forward(batch)
            else:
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
            if self._source and self.status().fallen_back:
                source = self._source
                logits = self._method.predict_finite(
                    batch, lambda _: source.outputs(batch.images)[0]
                )
                return batch.expand(logits)
            needs_context = has_batch_statistics(self._method) and not self._mode().pools_samples
            if needs_context and count < MIN_BATCH_SIZE:
                context = self._recent.like(batch.images, _CONTEXT_IMAGES)
                batch.images = torch.cat([batch.images, context])
                warn_of_tiny_batch(self._method.model, len(batch.images))
            return batch.expand(self._method.predict(batch.images)[:count])

    def export(self, images: Tensor | None = None) -> nn.Module:
        """Return an ordinary module in eval mode: a copy with all that has been adapted.

        Args:
            images: These give BatchNorm its statistics. With a reference, they also show which
                kinds of image to correct. By default the latest images do both.

        Example:
            >>> torch.export.export(adapt(model, "tent").export(images), (images,))
        """
        with self._exclusive():
            if images is not None:
                with self._accepting(images) as batch:
                    images = batch.images if len(batch.images) else None
            elif (recent := self._recent.latest()) is not None:
                images = self._method.finite_batch(recent).images
            if self._source and self.status().fallen_back:
                return plain_copy(self._source.model)
            export = partial(export_network, self._method, self._mode())
            if self._source and self._routes_exports():
                reference = self._method.get_reference() or Reference()
                return export_with_source(export, self._source, reference, images)
            return export(images)

    def disagreement(self, images: Tensor, logits: Tensor) -> float:
        """Return how far an export's logits for the images are from the method's, from 0 to 1."""
        with self._accepting(images) as batch:
            served = list[Tensor]()

            def note(logits: Tensor) -> Tensor:  # An export has no temporal prior.
                served.append(logits)
                return logits

            self._method.predict_finite(batch, note)
            has_source = self._routes_exports() or self.status().fallen_back
            source = self._source.outputs(batch.images)[0] if self._source and has_source else None
            return disagreement(logits, served[0], source)

    def unwrap(self) -> nn.Module:
        """End the session, and return the model exactly as it was given, with its first weights.

        Example:
            >>> assert adapt(model).unwrap() is model
        """
        with self._exclusive():
            self._is_unwrapped = True
            return self._original.restore()

    def status(self) -> Status:
        """Return the counts of samples since the last reset, and what monitoring has found.

        Example:
            >>> assert adapt(model).status().seen == 0
        """
        return self._watcher.status() if self._watcher else self._method.status()

    def reset(self) -> None:
        """Become exactly as new. The model keeps the method's modes, which `unwrap` removes.

        Example:
            >>> adapt(model).reset()
        """
        with self._exclusive():
            self._method.reset()
            if self._watcher:
                self._watcher.monitor.clear()
                self._watcher.refresh()
            self._validator, self._recent = InputValidator(), RecentImages()

    def train(self, mode: bool = True) -> Self:
        """Do nothing. In particular, `eval()` does not stop the learning: use `predict`."""
        return self

    def state_dict(self, *args: Any, keep_vars: bool = False, **kwargs: Any) -> Any:
        """Return a copy of all state as named tensors, which later batches do not change."""
        with self._exclusive():
            state = self._method.state_dict(*args, **kwargs)
            prefix = kwargs.get("prefix", "")
            state[prefix + ORIGIN_KEY] = self.state_origin().to_tensor()
            if self._watcher:
                state.update(
                    snapshot(self._watcher.monitor.state_dict(prefix=prefix + MONITOR_PREFIX))
                )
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
            with self._exclusive(), self._rolled_back_on_failure(frozen_may_change=True):
                outcome = self._method.load_state_dict(state_dict, strict)
                if self._watcher:
                    self._watcher.load(state_dict, "")
                    self._watcher.refresh()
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

    @contextmanager
    def _rolled_back_on_failure(self, frozen_may_change: bool = False) -> Iterator[None]:
        monitor = self._watcher.rolled_back_on_failure() if self._watcher else nullcontext()
        with rolled_back_on_failure(self._method, frozen_may_change), monitor:
            yield

    def _mode(self) -> Mode:
        return next(child for child in self._method.children() if isinstance(child, Mode))

    def _adapts_any_of(self, tensors: set[Tensor]) -> bool:
        return not self._is_unwrapped and not tensors.isdisjoint(self._method.model.parameters())

    def _move_to_a_copy(self) -> None:
        """Go on with a private copy of the model, unless it has been changed by learning."""
        name = type(self._method).__name__
        refusal = InputError(
            f"An earlier session, of {name}, is adapting this model in place. Call its unwrap() "
            "first, or give each session a copy.deepcopy of the model."
        )
        with self._exclusive():
            if self._method.status().seen and self._routes_exports():
                raise refusal
            try:
                copy = deepcopy(self)
            except (TypeError, RuntimeError) as error:
                raise refusal from error
            vars(self).update(vars(copy) | {"_lock": self._lock})

    def _start_watching(self, false_alarm_rate: float, fallback: bool | None) -> None:
        restores = traits_of(type(self._method)).restores
        monitor = Monitor(false_alarm_rate, restores if fallback is None else fallback)
        if restores:  # It leaves the model's weights alone, so it needs no copy.
            self._source = SourceModel(self._method.model, is_copy=False)
        reference = self._method.get_reference()
        if self._source and reference is not None and (restores or reference.is_measured):
            self._watcher = Watcher(self._method, self._source, monitor)

    def _routes_exports(self) -> bool:
        """Return whether the method changes the answers for every image, whatever its domain."""
        traits = traits_of(type(self._method))
        return not traits.restores and (traits.learns or has_batch_statistics(self._method))

    def _keeps_recent_images(self) -> bool:
        """Return whether an export may need them, for BatchNorm's statistics or for its routing."""
        if has_batch_statistics(self._method) or (self._source and self._routes_exports()):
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
        if self._watcher:
            self._watcher.load(state_dict, prefix)
        for key in [key for key in state_dict if key.startswith(prefix)]:
            state_dict[f"{prefix}_method.{key.removeprefix(prefix)}"] = state_dict.pop(key)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": RLock()})  # A copy has a lock of its own.
        self._register()

    def _register(self) -> None:
        with _SESSIONS_LOCK:
            _SESSIONS.add(self)


def _free_from_earlier_sessions(model: nn.Module) -> None:
    """Keep two sessions from changing each other's weights and modes."""
    tensors: set[Tensor] = set(unwrapped(model).parameters())
    if _sessions_adapting(tensors):
        gc.collect()  # A session that nobody holds any more may not have been freed yet.
    for session in _sessions_adapting(tensors):
        session._move_to_a_copy()


def _sessions_adapting(tensors: set[Tensor]) -> list[Session]:
    with _SESSIONS_LOCK:
        return [session for session in _SESSIONS if session._adapts_any_of(tensors)]


def _refresh_status(session: Session, _: Any) -> None:
    """Finish a load that came through an enclosing module, once the method has its reference."""
    if watcher := vars(session)["_watcher"]:
        watcher.refresh()
