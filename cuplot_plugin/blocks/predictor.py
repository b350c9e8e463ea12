"""The learned layer between the features and the head, which ZeroSiam and SPA train through."""

import torch
from torch import Tensor, nn

from cuplot_plugin.base.head import Head
from cuplot_plugin.blocks.state import LazyModule


class Predictor(LazyModule):
    """A matrix P between the features and the head, which starts as the identity."""

    jacobian: Tensor  # (c, r): of the logits by the features

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.matrix = nn.Parameter(torch.empty(0, device=device))
        self.register_buffer("jacobian", torch.empty(0, device=device))

    def initialise(self, head: Head, images: Tensor) -> None:
        """Take the head's shape at the first batch. Later calls change nothing."""
        if not len(self.jacobian):
            self.jacobian = head.slopes(images)
            self.matrix.data = torch.eye(self.jacobian.shape[1]).to(self.jacobian)

    def forward(self, logits: Tensor, features: Tensor) -> Tensor:
        """Return the logits that the head would give for P z."""
        with torch.autocast(logits.device.type, enabled=False):
            return logits + (features @ self.matrix.T - features) @ self.jacobian.T
