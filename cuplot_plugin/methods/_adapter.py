"""What every method has: the way in for a batch, its whole state, and reset."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Self, TypeVar, cast

import torch
from torch import Tensor, nn

from cuplot_plugin._compat import is_autocast_enabled
from cuplot_plugin._errors import InputError, memory_advice
from cuplot_plugin._modules import accepts, check_batch, logits_of, unwrapped
from cuplot_plugin._options import Options, fill, option
from cuplot_plugin.curriculum._batch import Difficulty, FiniteBatch
from cuplot_plugin.methods._collapse import CollapseWatch
from cuplot_plugin.methods._filter import relax_filters
from cuplot_plugin.methods._half import half_type, widened
from cuplot_plugin.methods._outcome import Admission, Outcome, outcome_of
from cuplot_plugin.methods._robust import Robustness, RobustOptions
from cuplot_plugin.methods._statistics import warn_of_tiny_batch
from cuplot_plugin.methods._window import SlidingWindow

_O = TypeVar("_O", bound=Options)
_STATE_VERSION = 1
_LASTING = ("_window.", "_watch.")


@dataclass(frozen=True)
class Protocol(Options):
    node = "TEST"

    predict: str = option(
        "",
        "Predict before or after the batch's update. Unset: after for CUPLOT and T3A, else before.",
        choices=("before", "after"),
    )
    window_length: int = option(
        1,
        "For batches of one: predict within a window of the last samples, and update each time "
        "that it has been renewed.",
        least=1,
    )
    flip_average: bool = option(
        False, "Predict from the mean of the logits of an image and of its mirror image."
    )
    episodic: bool = option(False, "Reset before every batch.", key="MODEL.EPISODIC")
    mixed_precision: bool = option(
        False, "Autocast: float16 on CUDA, bfloat16 on the CPU.", key="MIXED_PRECISION"
    )
    channels_last: bool = option(
        False,
        "Feed images channels-last, if the model takes that. It is faster, and rounds differently.",
        key="CHANNELS_LAST",
    )
    rng_seed: int = option(
        1, "Seeds the stream's order and the method.", least=0, below=2**32, key="RNG_SEED"
    )


class _RemembersItsStart(type):
    """Takes the snapshot for `reset` once every subclass has finished its `__init__`."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        with torch.inference_mode(False):
            adapter = super().__call__(*args, **kwargs)
            adapter._start = adapter.state_dict()
        return adapter


class Adapter(nn.Module, metaclass=_RemembersItsStart):
    """A model that adapts as it predicts. All its state is in parameters and buffers."""

    _option_groups: ClassVar[tuple[type[Options], ...]] = (Protocol, RobustOptions)
    _defaults: ClassVar[dict[str, Any]] = {}  # keywords; a config gives every value itself
    _takes_source: ClassVar[bool] = False  # as the keyword `source`
    _start: dict[str, Tensor]
    _outcome: Outcome  # of the latest batch

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__()
        self.model = unwrapped(model)
        if isinstance(self.model, torch.jit.ScriptModule):
            raise InputError(
                "A TorchScript model cannot be adapted. Pass the module it was made of."
            )
        self._options = fill(list(self._option_groups), self._defaults | options)
        self._protocol = self._group(Protocol)
        self.generator = torch.Generator().manual_seed(self._protocol.rng_seed)
        self._window = SlidingWindow(self._protocol.window_length, self._device)
        self._watch = CollapseWatch()
        robust = self._group(RobustOptions)
        self._robust = Robustness(robust, self._device) if robust.robust else None
        if robust.robust and (self._protocol.episodic or self._window.length > 1):
            raise InputError(
                "ROBUST.ENABLED gathers samples over many batches in its own way. Unset it, or "
                "else MODEL.EPISODIC and TEST.WINDOW_LENGTH."
            )
        if self._protocol.flip_average and (robust.robust or self._window.length > 1):
            raise InputError(
                "TEST.FLIP_AVERAGE works on plain batches only. Unset it, or else ROBUST.ENABLED "
                "and TEST.WINDOW_LENGTH."
            )
        self._is_first_batch = True
        self._admissions: list[Admission] = []
        self._half: torch.dtype | None = None  # the type that the weights had, if we widened them
        self._channels_last: bool | None = None  # whether the model takes it, once that is known
        self.configure_model()

    def configure_model(self) -> None:
        """Set the model's modes, and which of its parameters require grad."""
        raise NotImplementedError

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        """Learn from a batch of finite samples, and return its logits."""
        return self._predict(images)

    def forward(self, images: Tensor, difficulty: Difficulty | None = None) -> Tensor:
        """Adapt to a batch and return its (n, c) logits; NaN for a sample that is not finite."""
        check_batch(images)
        advice = (
            f"The batch has {len(images)} samples. Pass or gather fewer, set mixed_precision=True, "
            "or learn in normalisation layers only (for cuplot: lr_scale=0, teacher=False)."
        )
        with torch.inference_mode(False), torch.enable_grad(), memory_advice(advice):
            images = self._as_the_model_takes(images)
            batch, self._admissions = FiniteBatch(images, difficulty), []
            if self._protocol.episodic:
                self._reset_learning()
            with self._autocast(images.device.type):
                if len(batch.images):
                    self._meet(batch.images)
                if not len(batch.images):  # the model still has to tell how many classes there are
                    logits = Adapter._predict(self, images.new_zeros(images.shape))[:0]
                elif self._robust is not None:
                    logits = self._forward_robustly(self._robust, batch)
                elif len(images) == 1 and self._window.length > 1:
                    logits = self._forward_in_window(self._laid_out(batch.images))
                elif self._protocol.flip_average:
                    logits = self._forward_both_ways(self._laid_out(batch.images), batch.difficulty)
                else:
                    logits = self.forward_and_adapt(self._laid_out(batch.images), batch.difficulty)
            self._outcome = outcome_of(logits, self._admissions)
            self._watch.see(self._outcome.predicted, logits.shape[1])
            return batch.expand(logits.detach())

    def reset(self) -> None:
        """Become exactly as new."""
        self._restore(self._start)

    def train(self, mode: bool = True) -> Self:
        """Does nothing: the method has chosen each layer's mode."""
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:  # type: ignore[override]
        """A copy of all state, as named tensors. Later batches do not change it."""
        state: dict[str, Tensor] = super().state_dict(*args, **kwargs)
        for key, value in state.items():
            if key.startswith(kwargs.get("prefix", "")) and isinstance(value, Tensor):
                state[key] = value.clone(memory_format=torch.contiguous_format)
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
        before = self.state_dict()
        try:
            return self._restore(state_dict, strict)
        except RuntimeError as error:
            self._restore(before)
            raise InputError(
                "The state does not fit. Load it into the same method, with the same model and "
                f"options, as it was saved from. {str(error)[:600]}"
            ) from error

    @classmethod
    def _create(cls, model: nn.Module, options: dict[str, Any]) -> "Adapter":
        return cls(model, **options)

    @property
    def _device(self) -> torch.device:
        return next(chain(self.model.parameters(), self.model.buffers(), [torch.empty(0)])).device

    @property
    def _timing(self) -> str:
        """Whether a batch is predicted "before" or "after" its update."""
        return "before"

    def _meet(self, images: Tensor) -> None:
        """Before any batch is predicted. What is found out here is no state."""
        if self._is_first_batch and self._robust is None and self._window.length == 1:
            warn_of_tiny_batch(self.model, len(images))
        self._is_first_batch = False

    def _take_diagnostics(self) -> tuple[int, list[str]]:
        """The updates skipped and the back ends used since the last call. Reset keeps them."""
        return 0, []

    def _group(self, group: type[_O]) -> _O:
        return cast(_O, self._options[group])

    def _autocast(self, device_type: str) -> torch.autocast:
        """Ours or the caller's, but never with the cache: its casts would outlive a step."""
        asked = self._protocol.mixed_precision or self._half is not None
        enabled = asked or is_autocast_enabled(device_type)
        return torch.autocast(device_type, self._half, enabled, cache_enabled=False)

    def _as_the_model_takes(self, images: Tensor) -> Tensor:
        if images.device.type == "cpu":  # DataParallel, which is gone, would have moved them
            images = images.to(self._device)
        if self._half:
            return widened(images)
        half = half_type(self.model)  # of a model that does not learn
        return images.to(half) if half and images.is_floating_point() else images

    def _laid_out(self, images: Tensor) -> Tensor:
        if not self._protocol.channels_last or images.dim() != 4:
            return images
        # Only the input: convolutions follow its layout, so the user's weights can keep theirs.
        converted = images.contiguous(memory_format=torch.channels_last)
        if self._channels_last is None:
            self._channels_last = accepts(self.model, converted)
        return converted if self._channels_last else images

    def _predict(self, images: Tensor) -> Tensor:
        with torch.no_grad():
            return logits_of(self.model, images)

    def _forward_in_window(self, sample: Tensor) -> Tensor:
        row = self._window.push(sample)
        run = self.forward_and_adapt if row == self._window.length - 1 else self._predict
        return run(self._window.samples)[row : row + 1]

    def _forward_both_ways(self, images: Tensor, difficulty: Tensor | None) -> Tensor:
        """The mirror images are predicted when the batch is, and are not learned."""
        if images.dim() != 4:
            raise InputError("TEST.FLIP_AVERAGE takes images of shape (n, C, H, W). Unset it.")
        before = self._predict(images.flip(3)) if self._timing == "before" else None
        logits = self.forward_and_adapt(images, difficulty)
        return (logits + (self._predict(images.flip(3)) if before is None else before)) / 2

    def _forward_robustly(self, robust: Robustness, batch: FiniteBatch) -> Tensor:
        images = self._laid_out(batch.images)
        logits = robust.predict(self, partial(self._predict, images), len(images))
        if robust.is_ordinary(logits):  # its own statistics are right, and do not lag
            return self.forward_and_adapt(images, batch.difficulty)
        learns = type(self).forward_and_adapt is not Adapter.forward_and_adapt
        if not learns:
            return logits
        if not (gathered := robust.gather(images, logits, batch.difficulty)):
            if not len(robust.gathered):  # dropped: a stale filter may be what skews predictions
                relax_filters(self)
            return logits
        self.forward_and_adapt(self._laid_out(gathered[0]), gathered[1])
        if len(gathered[0]) != len(images):
            self._admissions = []  # their rows are not the batch's
        if self._timing == "after":
            return robust.predict(self, partial(self._predict, images), 0)
        return logits

    def _reset_learning(self) -> None:
        """Reset, but for what spans many batches: the window, the watch and the loss scale."""
        now = super().state_dict()
        lasting = [key for key in now if key.startswith(_LASTING) or key.endswith(".loss_scale")]
        self._restore(self._start | {key: now[key] for key in lasting})

    def _restore(self, state: Mapping[str, Any], strict: bool = True) -> Any:
        with torch.inference_mode(False):
            return super().load_state_dict(state, strict)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, *rest: Any) -> None:
        super()._save_to_state_dict(destination, prefix, *rest)
        destination[prefix + "format_version"] = torch.tensor(_STATE_VERSION)
        destination[prefix + "generator"] = self.generator.get_state()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        state = dict(state_dict)
        state.pop(prefix + "format_version", None)
        if prefix + "generator" in state:
            self.generator.set_state(state.pop(prefix + "generator").cpu().clone())
        else:
            _, _, missing_keys, *_ = rest
            missing_keys.append(prefix + "generator")
        super()._load_from_state_dict(state, prefix, *rest)
