"""Small batches, kept until there are enough samples to judge."""

import torch
from torch import Tensor

from cuplot_plugin.parts.state import Growing


class Gathering(Growing):
    waiting: Tensor  # (fewer than enough, ...)

    def __init__(self, enough: int, device: torch.device) -> None:
        super().__init__()
        self._enough = enough
        self.register_buffer("waiting", torch.empty(0, device=device))

    def add(self, images: Tensor) -> Tensor | None:
        """All that have gathered, with these last, once they are enough."""
        if len(self.waiting) and self.waiting.shape[1:] == images.shape[1:]:  # or the size changed
            images = torch.cat([self.waiting.to(images), images])
        is_enough = len(images) >= self._enough
        self.waiting = images[: 0 if is_enough else None].clone()
        return images if is_enough else None
