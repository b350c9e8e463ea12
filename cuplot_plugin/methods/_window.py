"""The sliding window over a stream of single samples (TEST.WINDOW_LENGTH)."""

import torch
from torch import Tensor

from cuplot_plugin.methods._state import Growing


class SlidingWindow(Growing):
    samples: Tensor  # (at most length, ...)
    next_slot: Tensor

    def __init__(self, length: int, device: torch.device) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("samples", torch.empty(0, device=device))
        self.register_buffer("next_slot", torch.tensor(0))

    def push(self, sample: Tensor) -> int:
        """Put a batch of one in place of the oldest sample, and return its row."""
        slot = int(self.next_slot)
        kept = self.samples.to(sample)
        self.samples = torch.cat([kept[:slot], sample, kept[slot + 1 :]])
        self.next_slot.fill_((slot + 1) % self.length)
        return slot
