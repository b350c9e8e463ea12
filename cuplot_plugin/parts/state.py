"""State whose shape is not known until the first batch."""

from typing import Any

import torch
from torch import Tensor, nn


class Growing(nn.Module):
    """A module whose buffers and parameters take the shape and type of the state it loads."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                self._buffers[name] = torch.empty_like(
                    state_dict[prefix + name], device=buffer.device
                )
        for name, parameter in self.named_parameters(recurse=False):
            if prefix + name in state_dict:  # in place, since the optimiser holds it
                parameter.data = torch.empty_like(
                    state_dict[prefix + name], device=parameter.device
                )
        super()._load_from_state_dict(state_dict, prefix, *rest)


class Late(Growing):
    """One tensor, empty until it is set."""

    value: Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("value", torch.empty(0, device=device))

    @property
    def is_set(self) -> bool:
        return self.value.numel() > 0

    def average_in(self, value: Tensor, momentum: float) -> None:
        """A running average that starts at its first value. One that is not finite is left out."""
        if value.isfinite().all():
            self.value = momentum * self.value + (1 - momentum) * value if self.is_set else value


def frozen_copies(parameters: list[nn.Parameter]) -> nn.ParameterList:
    return nn.ParameterList(p.detach().clone() for p in parameters).requires_grad_(False)
