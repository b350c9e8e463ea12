"""The one input convention: every model takes RGB in [0, 1], and does the rest itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import refuse_exported
from cuplot_plugin.models.framing import Framing, Size
from cuplot_plugin.models.resize import resized


@dataclass(frozen=True)
class InputFormat:
    """The input that a network expects. The defaults leave an image as it is."""

    side: int = 0
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    framing: Framing | None = None  # This is how the network's library resizes and crops photos.
    class_names: Sequence[str] = ()
    bgr: bool = False  # Even if the network takes BGR, `mean` and `std` are in RGB order.
    # The network takes this size in place of a square, unless `side` is not its longer side.
    oblong: Size | None = None


class Preprocessed(nn.Module):
    """A network behind the resizing and normalisation that its input format asks for."""

    mean: Tensor
    std: Tensor
    kept: Tensor | None  # These index the network's classes, if only some of them are predicted.

    def __init__(self, network: nn.Module, expected: InputFormat) -> None:
        super().__init__()
        refuse_exported(network)
        self.network = network
        self.side, self.framing = expected.side, expected.framing
        self.size = (self.side, self.side)
        if expected.oblong and max(expected.oblong) == self.side:
            self.size = expected.oblong
        self.class_names, self.bgr = list(expected.class_names), expected.bgr
        self.register_buffer("mean", torch.tensor(expected.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(expected.std).view(-1, 1, 1))
        self.register_buffer("kept", None, persistent=False)

    def keep_only(self, classes: Sequence[int]) -> None:
        """Return only these classes' logits from now on, so that a loss sees no others."""
        self.kept = torch.tensor(classes, device=self.mean.device)
        if self.class_names:
            self.class_names = [self.class_names[index] for index in classes]

    def forward(self, images: Tensor) -> Tensor:
        if self.side and images.shape[-2:] != self.size:
            images = resized(images, self.size, antialias=True)
        images = (images - self.mean) / self.std
        output = self.network(images.flip(-3) if self.bgr else images)
        if self.kept is None:
            return output
        return getattr(output, "logits", output)[:, self.kept]
