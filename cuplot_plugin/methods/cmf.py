"""CMF (Lee and Chang, 2024): ROID, with a Kalman filter in place of its pull to the source."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin import option, register_method
from cuplot_plugin.methods.roid import Roid
from cuplot_plugin.parts.state import frozen_copies

_VIT_B_NORMS = 38_400  # the parameters for which Q is given
_LEAST_KEPT, _ALL_KEPT = 0.89, 0.9999


@register_method("cmf")
class Cmf(Roid, fixed={"momentum_src": 0.99}):  # which it does not use
    class Options(Roid.Options):
        alpha: float = option(
            0.99, "The hidden weights keep this share; the rest is the source's.", least=0, most=1
        )
        gamma: float = option(
            0.99,
            "The weights keep this share; the rest is the hidden ones'.",
            least=0,
            most=1,
            search=[0.98, 0.99, 0.998],
        )
        q: float = option(0.005, "The filter's process noise, for 38,400 parameters.", least=0)

    _variance: Tensor

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._hidden = frozen_copies(self.get_updater().adapted)
        self.register_buffer("_variance", torch.tensor(0.0))

    def pull(self, weights: list[Tensor], source: list[Tensor]) -> None:
        own, hidden = self.options, [*self._hidden]
        noise = own.q * sum(weight.numel() for weight in weights) / _VIT_B_NORMS
        variance = own.alpha**2 * float(self._variance) + noise
        kept = max((1 - noise) / (variance + 1 - noise), _LEAST_KEPT)
        kept = kept if kept < _ALL_KEPT else 1
        self._variance.fill_(kept * variance)
        torch._foreach_lerp_(hidden, source, 1 - own.alpha)
        torch._foreach_lerp_(hidden, weights, 1 - kept)
        torch._foreach_lerp_(weights, hidden, 1 - own.gamma)
