"""The optimiser: its options, and its state as named tensors."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.compat import grad_scaler
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.options import Options, option
from cuplot_plugin.core.step import take_step


def _is_sgd(options: "Optim") -> bool:
    return options.method == "SGD"


class Optim(Options):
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

    def build(self, groups: list[dict[str, Any]], fused: bool) -> torch.optim.Optimizer:
        if self.method == "SGD":
            nesterov = self.nesterov and self.momentum > 0
            return torch.optim.SGD(
                groups, self.lr, self.momentum, self.dampening, self.wd, nesterov
            )
        adam = torch.optim.AdamW if self.method == "AdamW" else torch.optim.Adam
        return adam(groups, self.lr, betas=(self.beta, 0.999), weight_decay=self.wd, fused=fused)


class Updater(nn.Module):
    """The optimiser as a module. Its state is saved as `<parameter name>.<slot>` tensors."""

    def __init__(
        self, model: nn.Module, groups: list[dict[str, Any]], options: Optim, mixed_precision: bool
    ) -> None:
        super().__init__()
        self.adapted = [parameter for group in groups for parameter in group["params"]]
        self._groups, self._options, self._mixed_precision = groups, options, mixed_precision
        self.taken = self.skipped = 0  # counts of steps for the record, not state
        names = {parameter: name for name, parameter in model.named_parameters()}
        self._names = [names.get(p, f"extra_{at}") for at, p in enumerate(self.adapted)]
        sgd = options.method == "SGD"
        self._slots = ["momentum_buffer"] if sgd else ["step", "exp_avg", "exp_avg_sq"]
        self._build()

    def _build(self) -> None:
        device_type = self.adapted[0].device.type
        groups = [dict(group) for group in self._groups]
        self.optimizer = self._options.build(groups, fused=_can_fuse(self.adapted))
        self._scaler = grad_scaler(device_type, self._mixed_precision and device_type == "cuda")

    def _apply(self, *args: Any, **kwargs: Any) -> "Updater":
        """`to` has moved the model. The optimiser follows, and steps as that device does."""
        state = self.state_dict()
        self._build()
        self.load_state_dict(state)
        return self

    def set_rate(self, rate: float) -> None:
        """Times a group's "boost", where it has one."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("boost", 1)

    def scale_rates(self, part: float, whole: int) -> None:
        """To part / whole of what each group was given."""
        for group, given in zip(self.optimizer.param_groups, self._groups, strict=True):
            group["lr"] = given.get("lr", self._options.lr) * part / whole

    def forget(self) -> None:
        """Start the optimiser afresh."""
        self._build()

    def step(self, loss: Tensor, clip: float = 0) -> None:
        taken = take_step(loss, self.optimizer, self._scaler, clip)
        self.taken, self.skipped = self.taken + taken, self.skipped + (not taken)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, live: bool) -> None:
        for at, slots in self.optimizer.state_dict()["state"].items():
            for slot, value in slots.items():
                if value is not None:
                    destination[f"{prefix}{self._names[at]}.{slot}"] = value
        if not live and (scaler := self._scaler.state_dict()):  # which waits for the GPU
            destination[prefix + "loss_scale"] = torch.tensor(
                [scaler["scale"], scaler["_growth_tracker"]]
            )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        _, _, _, unexpected_keys, _ = rest
        left = {key: value for key, value in state_dict.items() if key.startswith(prefix)}
        state = {}
        for at, name in enumerate(self._names):
            keys = {slot: f"{prefix}{name}.{slot}" for slot in self._slots}
            if left.keys() >= set(keys.values()):
                state[at] = {
                    slot: _laid_out(left.pop(key), self.adapted[at]) for slot, key in keys.items()
                }
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        scale = left.pop(prefix + "loss_scale", None)
        if scale is not None and self._scaler.is_enabled():
            saved = {"scale": float(scale[0]), "_growth_tracker": int(scale[1])}
            self._scaler.load_state_dict(self._scaler.state_dict() | saved)
        unexpected_keys.extend(left)


def _can_fuse(parameters: list[Tensor]) -> bool:
    """On the CPU a step is no noticeable cost, and the plain one gives the host's bits."""
    return all(parameter.is_cuda for parameter in parameters)


def _laid_out(saved: Tensor, parameter: Tensor) -> Tensor:
    """A copy in the parameter's memory layout, which a fused step assumes."""
    if saved.shape != parameter.shape:  # the step count
        return saved.clone()
    return torch.empty_like(parameter).copy_(saved)
