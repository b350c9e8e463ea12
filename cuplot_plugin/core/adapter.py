"""The base class of every method: its options, its state, and the path of a batch through it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base import modules
from cuplot_plugin.base.casting import InputCaster
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.options import by_key, own_options, specs_of, values_by_key
from cuplot_plugin.base.status import MONITOR_PREFIX, BatchResult, Status, StatusTracker
from cuplot_plugin.blocks.batch_norm import use_source_statistics, warn_of_tiny_batch
from cuplot_plugin.core.attributes import Originals, PlainAttributes
from cuplot_plugin.core.traits import ProtocolOptions, Traits
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.gradients.survey import survey
from cuplot_plugin.modes import MethodCalls, select_mode
from cuplot_plugin.shift.around import AroundMethod
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.storage.migrations import STATE_VERSION, migrate_state

Review = Callable[[Tensor], Tensor]
_MAX_NOTED = 1000  # This bounds the scalars of a method that only ever predicts.
_OUR_ATTRIBUTES = {"options", "generator", "_option_groups", "_state_for_reset", "_scalars"}
_OUR_ATTRIBUTES |= {"_cached_head", "_masked_classes", "offered_source_logits", "_was_asked"}
_OUR_ATTRIBUTES |= {"_attributes_for_reset", "_scored_parameters", "_batch_admissions"}
# The runner or a session would pass over these.
_NOT_FOR_OVERRIDING = {"forward": "forward_and_adapt", "export": "network_for_export"}


class _SnapshotAfterInit(type):
    """Stores the state that `reset` returns to, once every subclass's `__init__` has run."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            adapter = super().__call__(*args, **kwargs)
            adapter._state_for_reset = modules.snapshot(nn.Module.state_dict(adapter))
            adapter._attributes_for_reset = PlainAttributes.copy(
                adapter, adapter.model, _OUR_ATTRIBUTES
            )
        return adapter


class Adapter(nn.Module, metaclass=_SnapshotAfterInit):
    """A model that adapts as it predicts. Subclass it for a method that takes no gradient steps.

    Keep state in buffers or submodules, so that it is saved and reset with the model. Class
    keywords declare the method's behaviour: see `Traits`.

    Args:
        model: The classifier, which is adapted in place.
        reference_images: A few hundred of the model's usual inputs. See `adapt`.
        **options: Config keys in lower case, and the fields of the subclass's own `Options`.

    Example:
        >>> class Centred(Adapter):
        ...     def forward_and_adapt(self, images, difficulty=None):
        ...         logits = self.predict_as_is(images)
        ...         return logits - logits.mean(0)
        >>> logits = adapt(model, Centred)(images)
    """

    options: Any  # An instance of the subclass's inner class `Options`, if it has one.
    _traits: ClassVar[Traits] = Traits()
    _state_for_reset: dict[str, Any]
    _attributes_for_reset: Originals

    def __init_subclass__(cls, takes: Any = (), **keywords: Any) -> None:
        defaults, fixed = keywords.pop("defaults", {}), keywords.pop("fixed", {})
        declared = {f.name: keywords.pop(f.name) for f in fields(Traits) if f.name in keywords}
        declared.setdefault("learns", cls.forward_and_adapt is not Adapter.forward_and_adapt)
        super().__init_subclass__(**keywords)
        cls._traits = traits = replace(
            cls._traits, groups=(*cls._traits.groups, *takes), **declared
        )
        if traits.predicts not in ("before", "after"):
            raise unknown("value of predicts", traits.predicts, ["before", "after"])
        for name, instead in _NOT_FOR_OVERRIDING.items():
            if name in vars(cls):
                raise InputError(f"{cls.__name__} overrides {name}. Override {instead}.")
        if taken := specs_of(own_options(cls)).keys() & specs_of(traits.groups):
            raise InputError(f"{min(taken)} is every method's. Give {cls.__name__}.Options a node.")
        groups = traits_of(cls).groups
        defaults = {**traits.defaults, **by_key(groups, defaults)}
        fixed = {**traits.fixed, **by_key(groups, fixed)}
        cls._traits = replace(traits, defaults=defaults, fixed=fixed)

    def __init__(self, model: nn.Module, *, reference_images: Any = None, **options: Any) -> None:
        super().__init__()
        self.model = modules.adaptable(model)
        traits = traits_of(type(self))
        self._option_groups = traits.options(traits.by_key(options))
        for own_group in own_options(type(self)):
            self.options = self._option_groups[own_group]
        protocol = self._option_groups[ProtocolOptions]
        self.generator = torch.Generator().manual_seed(protocol.rng_seed)
        self._input_caster = InputCaster(protocol.mixed_precision, protocol.channels_last)
        self._status_tracker = StatusTracker(protocol.predict or traits.predicts)
        self._stream_mode = select_mode(self._option_groups)
        self._cached_head: Head | None = None
        self._masked_classes: Tensor | None = None
        self.offered_source_logits: Tensor | None = None  # See `forward_finite`.
        self._scalars: dict[str, list[Tensor | float]] = {}  # These are the latest batch's.
        self._was_asked = False  # This is set by the calls that can tell a method its timing.
        restore = protocol.restore and not traits.restores
        if restore and reference_images is None and not protocol.assume_photos:
            raise InputError(
                "TEST.RESTORE needs a reference: a few hundred of the model's usual inputs. Give "
                "reference_images= in Python, --reference DIR to a command, or source data to a "
                "run. For a model of photographs, TEST.ASSUME_PHOTOS true does without one."
            )
        self._around_method = AroundMethod(
            self.model, reference_images, traits.restores, restore, protocol.temporal
        )
        self.configure_model()

    # A subclass may override these.

    def configure_model(self) -> None:
        """Set the model's modes, and what requires grad. By default it is frozen, in eval mode."""
        self.model.eval()
        self.model.requires_grad_(False)
        use_source_statistics(self.model)

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        """Learn from a batch, whose samples are all finite, and return its (n, c) logits."""
        return self.predict_as_is(images)

    def predict_as_is(self, images: Tensor) -> Tensor:
        """Return the method's (n, c) logits, and change no state. By default, the model's.

        Override it if something else predicts, such as a teacher.
        """
        with torch.no_grad():
            return modules.compute_logits(self.model, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """Return a module that predicts as `predict_as_is` does. `images` are recent ones."""
        if self._has_custom_prediction():
            raise InputError(
                f"{type(self).__name__} predicts with more than its model, so that is no export "
                "of it. Serve with predict(), or define network_for_export(self, images)."
            )
        return self.model

    # A subclass may call these.

    def setting(self, key: str) -> Any:
        """Return the value of a config key that the method takes, such as "OPTIM.LR"."""
        self._was_asked |= key == "TEST.PREDICT"
        values = values_by_key([Curriculum(stages=1), *self._option_groups.values()])
        if key not in values:
            raise unknown("setting", key, values)
        return values[key]

    def head_for(self, images: Tensor) -> Head:
        """Return the classifier layer, which the first call finds with a trial pass on `images`.

        Its `forward(images)` gives logits and features, and `forward(images, teacher)` a teacher's.
        """
        if self._cached_head is None or self._cached_head.model is not self.model:
            self._cached_head = find_head(self.model, images)
        return self._cached_head

    def get_reference(self) -> Reference | None:
        """Return the statistics of the model's usual inputs, or None if nothing uses any."""
        return self._around_method.reference

    def reset_learning(self) -> None:
        """Forget all that was learned, but keep the status, the loss scale and a sliding window."""
        kept = self._status_tracker.state_dict(prefix="_status_tracker.")
        kept |= self._around_method.state_dict(prefix="_around_method.")
        if self._option_groups[ProtocolOptions].episodic:  # Each episode finds its own domains.
            kept = {k: v for k, v in kept.items() if not k.startswith("_around_method.router.")}
        if self._stream_mode.survives_resets:
            kept |= self._stream_mode.state_dict(prefix="_stream_mode.")
        with torch.inference_mode(False):
            super().load_state_dict(self._state_for_reset | kept)

    def status(self) -> Status:
        """Return the counts of samples so far, and whether the predictions have collapsed."""
        # A method that asks only for the counts has not thereby learned its timing.
        self._was_asked |= "predicts" in sys._getframe(1).f_code.co_names
        return self._status_tracker.status

    def log_scalar(self, name: str, value: Tensor | float) -> None:
        """Note a number, such as a loss. A run writes its mean over each batch for TensorBoard."""
        if isinstance(value, Tensor) and value.numel() != 1:
            raise InputError(f"log_scalar got {modules.describe(value)} for {name}. Pass its mean.")
        noted = value.detach().clone() if isinstance(value, Tensor) else float(value)
        self._scalars[name] = [*self._scalars.get(name, ())[-_MAX_NOTED:], noted]

    # The method's user calls these.

    def forward(self, images: Tensor, difficulty: Difficulty | None = None) -> Tensor:
        """Adapt to a batch and return its (n, c) logits. A sample that is not finite gets NaN."""
        batch = self.finite_batch(images, difficulty)
        return batch.expand(self.forward_finite(batch).logits)

    def predict(self, images: Tensor) -> Tensor:
        """Return the (n, c) logits of the method as it stands, and change nothing."""
        batch = self.finite_batch(images)
        return batch.expand(self.predict_finite(batch))

    def reset(self) -> None:
        """Return to the state that the method had when it was built."""
        with torch.inference_mode(False):
            super().load_state_dict(self._state_for_reset)
            self.plain_attributes().restore()

    def train(self, mode: bool = True) -> Self:
        """Do nothing, since `configure_model` owns the modes. To stop learning, use `predict`."""
        return self

    # These are the steps of `forward`. A session and the runner call them directly.

    @torch.inference_mode(False)
    def finite_batch(self, images: Tensor, difficulty: Difficulty | None = None) -> FiniteBatch:
        """Cast the images for the model, and set aside the samples that are not finite."""
        modules.check_batch(images)
        return FiniteBatch(self._input_caster.cast(self.model, images), difficulty)

    def predict_finite(self, batch: FiniteBatch, review: Review | None = None) -> Tensor:
        """Return the logits of the batch's finite samples. `review` is as in `forward_finite`."""
        with self.running_on(batch), self.without_learning():
            if not len(batch.images):
                return self._empty_logits(batch)
            restored = self._around_method.restored(batch.images, update=False)
            return self._finished(self._stream_mode.predict(self.predict_as_is, restored), review)

    def forward_finite(
        self, batch: FiniteBatch, review: Review | None = None, source_logits: Tensor | None = None
    ) -> BatchResult:
        """Adapt to the batch's finite samples, and return their logits in a report.

        A monitor passes the last two. `review` may replace the method's logits, and comes before
        the temporal prior. `source_logits` are the unadapted model's, and save cuplot_auto a pass.
        """
        mode, status, self._scalars = self._stream_mode, self.status(), {}
        with self.running_on(batch), self._offering(source_logits):
            if self._option_groups[ProtocolOptions].episodic:
                self.reset_learning()
                self.plain_attributes().restore()
            if len(batch.images):
                if not status.seen and not mode.pools_samples:
                    warn_of_tiny_batch(self.model, len(batch.images))
                restored = copy(batch)
                restored.images = self._around_method.restored(batch.images, update=True)
                result = mode(self._calls_for_mode(), restored)  # By default: `adapt_and_report`.
            else:
                result = BatchResult(self._empty_logits(batch))
        logits = self._finished(result.logits, review)
        result = replace(result, logits=logits, scalars=self._scalars).with_cpu_copies()
        self._status_tracker.update(result, batch.count)
        return result

    def adapt_and_report(self, images: Tensor, difficulty: Tensor | None) -> BatchResult:
        """Run `forward_and_adapt`, and return its logits with a count of what was learned."""
        learned = len(images) if self._traits.learns else 0
        return BatchResult(self._adapt_with_timing(images, difficulty), learned)

    @contextmanager
    def without_learning(self) -> Iterator[None]:
        """Let a prediction draw random numbers or start a bank, and then take both back."""
        random_state, mode = self.generator.get_state(), self._stream_mode
        try:
            with modules.buffers_preserved(self, copies=False), torch.no_grad(), mode.frozen(self):
                yield
        finally:
            self.generator.set_state(random_state)

    @contextmanager
    def running_on(self, batch: FiniteBatch) -> Iterator[None]:
        """Turn gradients and autocast on, and give the batch its memory format."""
        autocast = self._input_caster.autocast(batch.images.device.type)
        with torch.inference_mode(False), torch.enable_grad(), autocast:
            if len(batch.images):
                batch.images = self._input_caster.to_memory_format(self.model, batch.images)
                if any(parameter.requires_grad for parameter in self.model.parameters()):
                    survey(self.model, batch.images)  # It lets gradients into checkpointed layers.
                if self._masked_classes is None and self._has_custom_prediction():
                    self._masked_classes = modules.masked_classes(self.model, batch.images)
            yield

    def __getattr__(self, name: str) -> Any:
        if name in ("export", "unwrap"):
            raise AttributeError(f"For {name}(), build the method as adapt(model, its_class).")
        return super().__getattr__(name)

    def _adapt_with_timing(self, images: Tensor, difficulty: Tensor | None) -> Tensor:
        """Obey TEST.PREDICT, also if a user's `forward_and_adapt` knows only its own timing."""
        wanted, own = self._status_tracker.status.predicts, self._traits.predicts
        is_ours = self.forward_and_adapt.__module__.startswith("cuplot_plugin.")
        if wanted == own or is_ours or not self._traits.learns:
            return self.forward_and_adapt(images, difficulty)
        if self._has_custom_prediction():
            before = self._predict_unchanged(images) if wanted == "before" else None
            self.forward_and_adapt(images, difficulty)
            return self._predict_unchanged(images) if before is None else before
        self._was_asked = False
        logits = self.forward_and_adapt(images, difficulty)
        if not self._was_asked:
            raise InputError(
                f"TEST.PREDICT is {wanted}, and {type(self).__name__}.forward_and_adapt returns "
                f"logits from {own} the update. Define predict_as_is(self, images), or unset that."
            )
        return logits

    def _predict_unchanged(self, images: Tensor) -> Tensor:
        with modules.buffers_preserved(self, copies=False), torch.no_grad():
            return self.predict_as_is(images)

    def _calls_for_mode(self) -> MethodCalls:
        return MethodCalls(
            networks=self,
            adapt=self.adapt_and_report,
            predict=self.predict_as_is,
            to_memory_format=partial(self._input_caster.to_memory_format, self.model),
            learns=self._traits.learns,
            predicts_after=self.status().predicts == "after",
        )

    @contextmanager
    def _offering(self, source_logits: Tensor | None) -> Iterator[None]:
        self.offered_source_logits = source_logits
        try:
            yield
        finally:
            self.offered_source_logits = None

    def _finished(self, logits: Tensor, review: Review | None) -> Tensor:
        logits = self._mask_classes(logits)
        return self._around_method.with_prior(review(logits) if review else logits)

    def _has_custom_prediction(self) -> bool:
        return type(self).predict_as_is is not Adapter.predict_as_is

    def _mask_classes(self, logits: Tensor) -> Tensor:
        """Keep a prediction from prototypes, for example, to the classes that the model allows."""
        if self._masked_classes is None:
            return logits.detach()
        return logits.detach().masked_fill(self._masked_classes.to(logits.device), modules.MASKED)

    @torch.no_grad()
    def _empty_logits(self, batch: FiniteBatch) -> Tensor:
        """Return logits of shape (0, c). Only a forward pass tells how many classes there are."""
        blank = batch.images.new_zeros(batch.count, *batch.images.shape[1:])
        return modules.compute_logits(self.model, blank)[:0]

    # Saving and loading.

    def plain_attributes(self) -> PlainAttributes:
        """Return what keeps a user's attributes that are no buffers, and so are in no state."""
        return PlainAttributes(self, _OUR_ATTRIBUTES, self._attributes_for_reset)

    def state_as_built(self) -> dict[str, Any]:
        """Return a copy of the state that `reset` returns to."""
        return modules.snapshot(self._state_for_reset)

    def state_dict(self, *args: Any, keep_vars: bool = False, **kwargs: Any) -> Any:
        """Return a copy of all state as named tensors, which later batches do not change."""
        state = super().state_dict(*args, keep_vars=keep_vars, **kwargs)
        if not keep_vars:
            prefix = kwargs.get("prefix", "")
            state.update(modules.snapshot({k: v for k, v in state.items() if k.startswith(prefix)}))
        return state

    @torch.inference_mode(False)
    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Continue from a state of this or an earlier release."""
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        destination[prefix + "format_version"] = torch.tensor(STATE_VERSION)
        destination[prefix + "generator"] = self.generator.get_state()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        migrate_state(state_dict, prefix, self)
        state_dict.pop(prefix + "format_version", None)
        for key in [key for key in state_dict if key.startswith(prefix + MONITOR_PREFIX)]:
            del state_dict[key]  # These and the next are a session's own.
        state_dict.pop(prefix + "adapted_from", None)
        if prefix + "generator" in state_dict:
            self.generator.set_state(state_dict.pop(prefix + "generator").cpu().clone())
        else:
            _, _, missing_keys, *_ = rest
            missing_keys.append(prefix + "generator")
        initial_state = getattr(self, "_state_for_reset", {})
        for name, buffer in list(self.named_buffers(recurse=False)):
            # A buffer that starts empty gets its shape from a batch, or else from the state.
            if prefix + name in state_dict and not initial_state.get(name, buffer).numel():
                saved = state_dict[prefix + name]
                self._buffers[name] = torch.empty_like(saved, device=buffer.device)
        super()._load_from_state_dict(state_dict, prefix, *rest)


def traits_of(method: type[Adapter]) -> Traits:
    """Return a method's traits, with every group of options that it takes."""
    traits = method._traits
    curriculum = [Curriculum] if traits.staged else []
    return replace(traits, groups=(*traits.groups, *curriculum, *own_options(method)))
