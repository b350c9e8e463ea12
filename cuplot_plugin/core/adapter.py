"""What every method has: the way in for a batch, its options, its whole state, and reset."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.catalogue import METHODS
from cuplot_plugin.base.errors import InputError, unknown
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.base.head import Head
from cuplot_plugin.base.modules import (
    MASKED,
    compute_logits,
    device_of,
    unwrapped,
)
from cuplot_plugin.base.options import by_key, own_options, specs_of
from cuplot_plugin.core import origin
from cuplot_plugin.core.collapse import CollapseWatch
from cuplot_plugin.core.export import baked
from cuplot_plugin.core.feed import Feed
from cuplot_plugin.core.given import Given
from cuplot_plugin.core.recent import Recent
from cuplot_plugin.core.screen import Screen
from cuplot_plugin.core.traits import Protocol, Traits, values_of
from cuplot_plugin.core.turns import undone_on_failure
from cuplot_plugin.core.workings import Workings
from cuplot_plugin.curriculum.batch import Difficulty, FiniteBatch
from cuplot_plugin.curriculum.options import Curriculum
from cuplot_plugin.modes.mode import Inner
from cuplot_plugin.modes.table import MODES
from cuplot_plugin.parts.batch_record import BatchRecord, Status
from cuplot_plugin.parts.statistics import (
    FEWEST,
    batch_norm_layers,
    needs_a_batch,
    use_source_statistics,
    warn_of_tiny_batch,
)

_STATE_VERSION = 1
_COMPANY = 63  # recent images, whose statistics a tiny batch is predicted with
_LASTING = ("_watch.", *(f"{mode.stored_as}." for mode in MODES if mode.outlasts_resets))


class _RemembersItsStart(type):
    """Takes the snapshot for `reset` once every subclass has finished its `__init__`."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            adapter = cls.__new__(cls)  # type: ignore[call-overload]
            try:
                adapter.__init__(*args, **kwargs)
            except BaseException:
                if "_workings" in vars(adapter):
                    Adapter.unwrap(adapter)
                raise
            adapter._start = _cloned(nn.Module.state_dict(adapter), "")
            workings, own_export = adapter._workings, type(adapter).network_for_export
            workings.needs_a_batch = needs_a_batch(adapter)
            may_use_them = (
                batch_norm_layers(adapter) and own_export is not Adapter.network_for_export
            )
            workings.recent = Recent() if workings.needs_a_batch or may_use_them else None
        return adapter


class Adapter(nn.Module, metaclass=_RemembersItsStart):
    """A model that adapts as it predicts. All its state is in parameters and buffers.

    Subclass it for a method that takes no gradient steps. docs/extending.md has the contract.
    """

    _traits: ClassVar[Traits] = Traits()
    _start: dict[str, Tensor]
    options: Any  # an instance of the subclass's own `Options`

    def __init_subclass__(cls, **declared: Any) -> None:
        by_keyword = {name: declared.pop(name, {}) for name in ("defaults", "fixed")}
        own = {f.name: declared.pop(f.name) for f in fields(Traits) if f.name in declared}
        if more := declared.pop("takes", ()):
            own["groups"] = (*cls._traits.groups, *more)
        super().__init_subclass__(**declared)
        cls._traits = replace(cls._traits, **own)
        if cls._traits.predicts not in ("before", "after"):
            raise unknown("value of predicts", cls._traits.predicts, ["before", "after"])
        groups = traits_of(cls).groups
        if taken := specs_of(own_options(cls)).keys() & specs_of(cls._traits.groups):
            raise InputError(
                f"{min(taken)} is every method's. Give {cls.__name__}.Options a `node`."
            )
        for name, values in by_keyword.items():  # they add to those that it inherits
            merged: Any = {**getattr(cls._traits, name), **by_key(groups, values)}
            cls._traits = replace(cls._traits, **{name: merged})

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__()
        self.model = unwrapped(model)
        if isinstance(self.model, torch.jit.ScriptModule):
            raise InputError(
                "A TorchScript model cannot be adapted. Pass the module it was made of."
            )
        traits = traits_of(type(self))
        groups = traits.options(by_key(traits.groups, options))
        for own in own_options(type(self)):
            self.options = groups[own]
        protocol = groups[Protocol]
        self.generator = torch.Generator().manual_seed(protocol.rng_seed)
        feed = Feed(protocol.mixed_precision, protocol.channels_last)
        status = Status(protocol.predict or traits.predicts)
        self._workings = Workings(groups, feed, status, Given(model))
        self._watch = CollapseWatch()
        for kind in MODES:
            if (is_on := kind.is_on(groups[kind.Options])) or kind.is_always_stored:
                self.add_module(
                    kind.stored_as, mode := kind(groups[kind.Options], device_of(model))
                )
                self._workings.mode = mode if is_on else self._workings.mode
        self.configure_model()

    # For a subclass to override.

    def configure_model(self) -> None:
        """Set the model's modes, and what requires grad. By default it runs as at test time."""
        self.model.eval().requires_grad_(False)
        use_source_statistics(self.model)

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        """Learn from a batch of finite samples, and return its logits."""
        return self.predict_as_is(images)

    def predict_as_is(self, images: Tensor) -> Tensor:
        """The method's logits, with no learning."""
        with torch.no_grad():
            return compute_logits(self.model, images)

    def network_for_export(self, images: Tensor | None) -> nn.Module:
        """A module that gives `predict_as_is`, for images like these. `export` copies it."""
        if type(self).predict_as_is is not Adapter.predict_as_is:
            raise InputError(
                f"{type(self).__name__} predicts with more than its model, so that is no export "
                "of it. Serve with predict(), or define network_for_export(self, images)."
            )
        return self.model

    # For a subclass to call.

    def setting(self, key: str) -> Any:
        """The value of a config key that the method takes, such as OPTIM.LR."""
        values = values_of({Curriculum: Curriculum(stages=1)} | self._workings.groups)
        if key not in values:
            raise unknown("setting", key, values)
        return values[key]

    def head_for(self, images: Tensor) -> Head:
        """The classifier layer. The first call finds it, by a forward pass that leaves no trace."""
        workings = self._workings
        if workings.head is None or workings.head.model is not self.model:
            workings.head = find_head(self.model, images)
        return workings.head

    def reset_learning(self) -> None:
        """Reset, but for what spans many batches: the window, the watch and the loss scale."""
        now = super().state_dict(keep_vars=True)
        start = {
            key: value for key, value in self._start.items() if not key.endswith(".loss_scale")
        }
        self._restore(start | {key: now[key] for key in now if key.startswith(_LASTING)})

    # For its user.

    def forward(self, images: Tensor, difficulty: Difficulty | None = None) -> Tensor:
        """Adapt to a batch and return its (n, c) logits; NaN for a sample that is not finite."""
        workings, record = self._workings, BatchRecord()
        with workings.taking(self.model, images, difficulty) as batch, self._whole_or_not_at_all():
            status = workings.status = replace(workings.status, latest=record)
            if workings.groups[Protocol].episodic:
                Adapter.reset_learning(self)
            if len(batch.images):
                logits = self._masked(self._forward_finite(batch, status))
            else:
                logits = self._no_logits(batch)
            record.finish(logits)
            self._watch.see(record.predicted, logits.shape[1])
            skipped = len(images) - len(logits) + record.without_step + record.too_uneven
            counts = (
                status.seen + len(images),
                status.learned + record.learned,
                status.skipped + skipped,
            )
            workings.status = Status(status.predicts, *counts, self._watch.collapsed, record)
            workings.screen = workings.screen.after(batch)
            if workings.recent and len(batch.images):
                workings.recent.add(batch.images)
            return batch.expand(logits.detach())

    def predict(self, images: Tensor) -> Tensor:
        """The (n, c) logits of the method as it stands. Nothing is learned, kept or counted."""
        workings = self._workings
        with workings.taking(self.model, images) as batch, workings.at_rest(self, self.generator):
            mode, count = workings.mode, len(batch.images)
            if not count:
                return batch.expand(self._no_logits(batch))
            rows = batch.images
            is_alone = workings.needs_a_batch and not (mode and mode.pools_samples)
            if count < FEWEST and is_alone and workings.recent:
                rows = torch.cat([rows, workings.recent.like(rows, _COMPANY)])
                warn_of_tiny_batch(self.model, len(rows))
            rows = workings.feed.laid_out(self.model, rows)
            logits = mode.predict(self.predict_as_is, rows) if mode else self.predict_as_is(rows)
            return batch.expand(self._masked(logits[:count].detach()))

    def export(self, images: Tensor | None = None) -> nn.Module:
        """An ordinary module in eval mode: a copy, with all that has been adapted baked in.

        BatchNorm's statistics are those of `images`, or else of the latest that it adapted to.
        """
        workings = self._workings
        with workings.turns, torch.inference_mode(False), torch.no_grad():
            images = workings.images_for_export(self.model, images)
            with workings.at_rest(self, self.generator):
                network = self.network_for_export(images)
            network = workings.mode.round_export(network) if workings.mode else network
            return baked(network, images, workings.at_rest(self, self.generator))

    def unwrap(self) -> nn.Module:
        """The model exactly as it was given, with its first weights. The method ends here."""
        with self._workings.turns, torch.inference_mode(False):
            self._workings.turns.have_ended = True
            return self._workings.given.restored()

    def status(self) -> Status:
        return self._workings.status

    def reset(self) -> None:
        """Become exactly as new. The model keeps the method's modes: see `unwrap`."""
        workings = self._workings
        with workings.turns:
            self._restore(self._start)
            workings.status, self._watch.collapsed = Status(workings.status.predicts), False
            workings.screen, workings.recent = Screen(), workings.recent and Recent()

    def train(self, mode: bool = True) -> Self:
        """Does nothing, and so `eval` stops no learning: see `predict`."""
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """A copy of all state, as named tensors. Later batches do not change it."""
        with self._workings.turns:
            prefix = kwargs.get("prefix", "")
            state = _cloned(super().state_dict(*args, **kwargs), prefix)
            state[prefix + origin.KEY] = origin_of(self).entry()
            return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        """Continue from `state_dict`. A state that does not fit is refused, and changes nothing."""
        if int(state_dict.get("format_version", _STATE_VERSION)) != _STATE_VERSION:
            raise InputError("The state has a later format. Upgrade cuplot_plugin to load it.")
        if assign:
            raise InputError(
                "assign=True would cut the optimiser off from the model. Leave it out."
            )
        remedy = "Load it into the same method, with the same model and options, as it is from"
        if strict and origin.KEY in state_dict:
            saved = origin.Origin.read(state_dict[origin.KEY])
            if fault := origin_of(self).difference(saved):
                raise InputError(f"The state {fault}. {remedy}; or pass strict=False.")
        workings = self._workings
        try:
            with workings.turns:
                with undone_on_failure(self, (), self._restore):
                    outcome = self._restore(state_dict, strict)
                workings.recent = workings.recent and Recent()
                return outcome
        except (RuntimeError, IndexError) as error:
            raise InputError(f"The state does not fit. {remedy}. {str(error)[:600]}") from error

    def _whole_or_not_at_all(self) -> AbstractContextManager[None]:
        workings = self._workings
        status, feed, collapsed = workings.status, copy.copy(workings.feed), self._watch.collapsed

        def undo(state: dict[str, Any]) -> None:
            self._restore(state)
            workings.status, self._watch.collapsed = status, collapsed
            vars(workings.feed).update(vars(feed))

        frozen = [parameter for parameter in self.model.parameters() if not parameter.requires_grad]
        return undone_on_failure(self, frozen, undo)

    def _masked(self, logits: Tensor) -> Tensor:
        """For predictions from a bank. Those from the model's logits have their own mask."""
        masked = self._workings.masked
        if type(self).predict_as_is is Adapter.predict_as_is:
            return logits
        return logits if masked is None else logits.masked_fill(masked.to(logits.device), MASKED)

    def _no_logits(self, batch: FiniteBatch) -> Tensor:
        """(0, c): the model still has to tell how many classes there are."""
        blank = batch.images.new_zeros(batch.count, *batch.images.shape[1:])
        return Adapter.predict_as_is(self, blank)[:0]

    def _forward_finite(self, batch: FiniteBatch, status: Status) -> Tensor:
        mode, laid_out = self._workings.mode, partial(self._workings.feed.laid_out, self.model)
        if not status.seen and not (mode and mode.pools_samples):
            warn_of_tiny_batch(self.model, len(batch.images))
        learns = type(self).forward_and_adapt is not Adapter.forward_and_adapt

        def learn(images: Tensor, difficulty: Tensor | None) -> Tensor:
            status.latest.learned = len(images) * learns
            return self.forward_and_adapt(images, difficulty)

        batch.images = laid_out(batch.images)
        if mode is None:
            return learn(batch.images, batch.difficulty)
        return mode(Inner(self, self.predict_as_is, learn, learns, laid_out, status), batch)

    def _restore(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        with torch.inference_mode(False):
            return super().load_state_dict(state, strict)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        destination[prefix + "format_version"] = torch.tensor(_STATE_VERSION)
        destination[prefix + "generator"] = self.generator.get_state()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state = dict(state_dict)
        for name, buffer in list(self.named_buffers(recurse=False)):
            if (
                prefix + name in state
                and not vars(self).get("_start", {}).get(name, buffer).numel()
            ):
                # It starts empty, so a batch gives it its shape.
                self._buffers[name] = torch.empty_like(state[prefix + name], device=buffer.device)
        state.pop(prefix + "format_version", None)
        state.pop(prefix + origin.KEY, None)
        if prefix + "generator" in state:
            self.generator.set_state(state.pop(prefix + "generator").cpu().clone())
        else:
            _, _, missing_keys, *_ = rest
            missing_keys.append(prefix + "generator")
        super()._load_from_state_dict(state, prefix, *rest)


def traits_of(method: type[Adapter]) -> Traits:
    """With all the groups of options that it takes."""
    traits = method._traits
    groups = *traits.groups, *[Curriculum] * traits.staged, *own_options(method)
    return replace(traits, groups=groups)


def origin_of(method: Adapter) -> origin.Origin:
    return origin.Origin(METHODS.name_of_class(type(method)), method._workings.given.weights_sha256)


def _cloned(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    for key, value in state.items():
        if key.startswith(prefix) and isinstance(value, Tensor):
            state[key] = value.clone(memory_format=torch.contiguous_format)
    return state


def workings_of(method: Adapter) -> Workings:
    return method._workings
