"""The two forms in which a rule describes per-sample gradients g_i to a back end.

δ is ∂L/∂output of a layer, x is its input, and m is the number of samples that are scored.
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Products:
    """g_i[o, c, k] = Σ_l δ[i, l, o] · x[i, l·stride + k·dilation − padding, c], within groups.

    l and k run over any number of axes, and x is zero outside its bounds.
    """

    delta: Tensor  # (m, *output positions, output channels)
    inputs: Tensor  # (m, *input positions, input channels)
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]  # It counts the zeros before the first position.
    dilation: tuple[int, ...]
    groups: int = 1

    @classmethod
    def pointwise(cls, delta: Tensor, inputs: Tensor, groups: int = 1) -> "Products":
        """Describe (m, positions, channels) tensors that meet through a kernel of size 1."""
        return cls(delta, inputs, (1,), (1,), (0,), (1,), groups)

    @property
    def is_channelwise(self) -> bool:
        """Return whether each output channel depends on its own input channel only."""
        return self.groups == self.delta.shape[-1] == self.inputs.shape[-1]


@dataclass(frozen=True)
class Sums:
    """g_i[c] = Σ_l δ[i, l, c]."""

    delta: Tensor  # (m, positions, channels)


Form = Products | Sums
