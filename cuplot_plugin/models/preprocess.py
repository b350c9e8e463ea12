"""One input convention: every model takes RGB in [0, 1], and does the rest itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.resize import resized


@dataclass(frozen=True)
class InputFormat:
    """What a network expects. The defaults leave an image as it is."""

    side: int = 0
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    framing: Framing | None = None  # of photos, as its library states it
    class_names: Sequence[str] = ()
    bgr: bool = False  # whether it takes blue first. `mean` and `std` are still red first.


class Preprocessed(nn.Module):
    mean: Tensor
    std: Tensor
    kept: Tensor | None  # the network's classes that are the model's, if not all

    def __init__(self, network: nn.Module, expected: InputFormat) -> None:
        super().__init__()
        self.network = network
        self.side, self.framing = expected.side, expected.framing
        self.class_names, self.bgr = list(expected.class_names), expected.bgr
        self.register_buffer("mean", torch.tensor(expected.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(expected.std).view(-1, 1, 1))
        self.register_buffer("kept", None, persistent=False)

    def keep_only(self, classes: Sequence[int]) -> None:
        """Inside the model, so that a method's loss has these classes alone."""
        self.kept = torch.tensor(classes, device=self.mean.device)
        self.class_names = self.class_names and [self.class_names[at] for at in classes]

    def forward(self, images: Tensor) -> Tensor:
        if self.side and images.shape[-2:] != (self.side, self.side):
            images = resized(images, self.side, antialias=True)
        images = (images - self.mean) / self.std
        output = self.network(images.flip(-3) if self.bgr else images)
        return output if self.kept is None else getattr(output, "logits", output)[:, self.kept]
