"""Buffers whose shape is not known until the first batch."""

from typing import Any

import torch
from torch import nn


class GrowingBuffers(nn.Module):
    """A module whose buffers take the shape and type of the state that is loaded into them."""

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in list(self.named_buffers(recurse=False)):
            if prefix + name in state_dict:
                self._buffers[name] = torch.empty_like(
                    state_dict[prefix + name], device=buffer.device
                )
        super()._load_from_state_dict(state_dict, prefix, *rest)
