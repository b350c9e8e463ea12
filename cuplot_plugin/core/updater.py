"""A method's optimiser: its options, and a module that saves its state as named tensors."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from cuplot_plugin.base.compat import grad_scaler
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.core.step import Gradients, scaled_learning_rates, take_step


def _is_sgd(options: "OptimOptions") -> bool:
    return options.method == "SGD"


class OptimOptions(Options):
    node = "OPTIM"

    method: str = option("Adam", "The optimiser.", choices=("Adam", "AdamW", "SGD"))
    lr: float = option(
        1e-3, "The learning rate. For CUPLOT, that of normalisation layers.", least=0
    )
    steps: int = option(1, "How often a batch is learned, each time in all its stages.", least=1)
    beta: float = option(0.9, "Adam's β₁.", least=0, below=1, only_if=lambda o: not _is_sgd(o))
    momentum: float = option(0.9, "SGD's momentum.", least=0, below=1, only_if=_is_sgd)
    dampening: float = option(0.0, "SGD's dampening.", least=0, most=1, only_if=_is_sgd)
    nesterov: bool = option(True, "Whether SGD's momentum is Nesterov's.", only_if=_is_sgd)
    wd: float = option(0.0, "Weight decay.", least=0)
    reset_after_num_updates: int = option(
        0,
        "Reset at the end of the batch that completes this many OPTIM.STEPS. 0: never.",
        least=0,
        key="MODEL.RESET_AFTER_NUM_UPDATES",
    )

    def check(self) -> None:
        if self.method == "SGD" and self.nesterov and self.momentum and self.dampening:
            raise InputError(
                "Nesterov momentum allows no dampening. Set OPTIM.DAMPENING 0 or OPTIM.NESTEROV "
                "false."
            )

    def build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        if self.method == "SGD":
            nesterov = self.nesterov and self.momentum > 0
            return torch.optim.SGD(
                groups, self.lr, self.momentum, self.dampening, self.wd, nesterov
            )
        # On the CPU a step costs little, and the plain one matches other code bit for bit.
        fused = all(parameter.is_cuda for group in groups for parameter in group["params"])
        adam = torch.optim.AdamW if self.method == "AdamW" else torch.optim.Adam
        return adam(groups, self.lr, betas=(self.beta, 0.999), weight_decay=self.wd, fused=fused)


class Updater(nn.Module):
    """An optimiser as a module, so that it is saved, reset and moved with its method.

    Its state has a tensor `<parameter name>.<slot>` for each of the optimiser's, and `loss_scale`.
    """

    def __init__(
        self, model: nn.Module, groups: list[dict[str, Any]], options: OptimOptions
    ) -> None:
        super().__init__()
        self.adapted = [parameter for group in groups for parameter in group["params"]]
        self.scales_loss = False  # Its owner sets this when losses are computed in float16.
        self.steps_taken = self.steps_skipped = 0
        self._groups, self._options, self._lr_scale = groups, options, 1.0
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._names = [names.get(p, f"extra_{index}") for index, p in enumerate(self.adapted)]
        self.forget()

    def step(
        self, loss: Tensor | None = None, gradients: Gradients | None = None, max_norm: float = 0
    ) -> None:
        """Take one optimiser step. If the gradient is not finite, skip it and warn.

        Args:
            loss: The scalar to minimise.
            gradients: Gradients that you have computed, by parameter. They add to the loss's.
            max_norm: The norm that the gradient is clipped to, or 0 for no clipping.

        Example:
            >>> adapt(model, "tent").get_updater().step(blocks.entropy(model(images)).mean())
        """
        if loss is not None and not loss.requires_grad:  # The model runs under no_grad.
            loss = None
            if not gradients:
                return
        scaler = self._get_scaler() if self.scales_loss and loss is not None else None
        with scaled_learning_rates(self.optimizer, self._lr_scale):
            if take_step(self.optimizer, loss, gradients, scaler, max_norm):
                self.steps_taken += 1
            else:
                self.steps_skipped += 1

    def forget(self) -> None:
        """Start the optimiser afresh, without its momentum or its loss scale."""
        self.optimizer = self._options.build([dict(group) for group in self._groups])
        self._scaler: Any = None

    @contextmanager
    def scaled_learning_rates(self, scale: float) -> Iterator[None]:
        """Multiply the learning rates of the steps that are taken inside the block."""
        before, self._lr_scale = self._lr_scale, scale
        try:
            yield
        finally:
            self._lr_scale = before

    def warn_of_left_out_parameters(self, method: nn.Module) -> None:
        """After a step, warn of an added module that has a gradient which nothing will apply."""
        for name, parameter in method.named_parameters():
            if parameter.grad is not None and not name.startswith("model."):
                warnings.warn(
                    f"{name} gets a gradient, but does not learn. Return it from collect_params(), "
                    "or freeze it.",
                    RuntimeWarning,
                    stacklevel=2,
                )
                return

    def _get_scaler(self) -> Any:
        self._scaler = self._scaler or grad_scaler(self.adapted[0].device.type)
        return self._scaler

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        """Follow the model, which `to()` has just moved, and step as its new device does."""
        state = self.state_dict()
        self.forget()
        self.load_state_dict(state)
        return self

    def _save_to_state_dict(
        self, destination: dict[str, Any], prefix: str, keep_vars: bool
    ) -> None:
        for index, slots in self.optimizer.state_dict()["state"].items():
            for slot, value in slots.items():
                if value is not None:
                    destination[f"{prefix}{self._names[index]}.{slot}"] = value
        # Reading the scale waits for the GPU, so a session's copy before each batch leaves it out.
        if self._scaler and not keep_vars and (scaler := self._scaler.state_dict()):
            saved = [scaler["scale"], scaler["_growth_tracker"]]
            destination[prefix + "loss_scale"] = torch.tensor(saved)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        unread = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        slots = ["momentum_buffer"] if _is_sgd(self._options) else ["step", "exp_avg", "exp_avg_sq"]
        state = {}
        for index, (name, parameter) in enumerate(zip(self._names, self.adapted, strict=True)):
            keys = {slot: f"{prefix}{name}.{slot}" for slot in slots}
            if unread.keys() >= set(keys.values()):
                state[index] = {s: _copy_like(parameter, unread.pop(k)) for s, k in keys.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        if (scale := unread.pop(prefix + "loss_scale", None)) is not None:
            scaler = self._get_scaler()
            saved = {"scale": float(scale[0]), "_growth_tracker": int(scale[1])}
            scaler.load_state_dict(scaler.state_dict() | saved)
        _, _, _, unexpected_keys, _ = rest
        unexpected_keys.extend(unread)


def _copy_like(parameter: Tensor, saved: Tensor) -> Tensor:
    """Copy a slot into its parameter's memory format, which a fused step assumes."""
    if saved.shape != parameter.shape:  # It is the step count.
        return saved.clone()
    return torch.empty_like(parameter).copy_(saved)
