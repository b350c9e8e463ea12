"""CMF (Lee and Chang, 2024): ROID, with a Kalman filter in place of its decay to the source."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin import option, register_method
from cuplot_plugin.blocks import frozen_copies
from cuplot_plugin.methods.roid import Roid

_VIT_B_NORM_PARAMETERS = 38_400  # The process noise Q is given for so many.
_MIN_BETA, _MAX_BETA = 0.89, 0.9999


@register_method("cmf")
class Cmf(Roid, fixed={"momentum_src": 0.99}):  # CMF does not use that option of ROID's.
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

    _variance: Tensor  # of the hidden weights

    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__(model, **options)
        self._hidden = frozen_copies(self.get_updater().adapted)
        self.register_buffer("_variance", torch.tensor(0.0))

    def decay_to_source(self, weights: list[Tensor], source: list[Tensor]) -> None:
        options, hidden = self.options, list(self._hidden)
        noise = options.q * sum(weight.numel() for weight in weights) / _VIT_B_NORM_PARAMETERS
        variance = options.alpha**2 * float(self._variance) + noise
        beta = max((1 - noise) / (variance + 1 - noise), _MIN_BETA)  # This is 1 − the Kalman gain.
        if beta >= _MAX_BETA:
            beta = 1
        self._variance.fill_(beta * variance)
        torch._foreach_lerp_(hidden, source, 1 - options.alpha)  # The filter predicts,
        torch._foreach_lerp_(hidden, weights, 1 - beta)  # and then observes the learned weights.
        torch._foreach_lerp_(weights, hidden, 1 - options.gamma)
