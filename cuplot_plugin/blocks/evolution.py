"""CMA-ES, which minimises a function without its gradient (Hansen, "A tutorial", 2016)."""

import math

import torch
from torch import Tensor

from cuplot_plugin.blocks.state import CpuState


class CmaEs(CpuState):
    """A search distribution N(mean, σ² C) over d numbers, which starts as the standard normal.

    Each generation calls `ask`, and then `tell`. Worse candidates have negative weights in C.
    """

    mean: Tensor
    sigma: Tensor
    covariance: Tensor
    axes: Tensor  # C = axes · diag(scales²) · axesᵀ, as of its last decomposition
    scales: Tensor
    sigma_path: Tensor
    covariance_path: Tensor
    generation: Tensor

    def __init__(self, size: int, population: int) -> None:
        super().__init__()
        for name in ("mean", "sigma_path", "covariance_path"):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("covariance", torch.eye(size))
        self.register_buffer("axes", torch.eye(size))
        self.register_buffer("scales", torch.ones(size))
        self.register_buffer("sigma", torch.tensor(1.0))
        self.register_buffer("generation", torch.tensor(0))

        # The weights by rank, and the learning rates, are the tutorial's defaults.
        weights = math.log((population + 1) / 2) - torch.arange(1, population + 1).log()
        good, bad = weights[: population // 2], weights[population // 2 :].clamp(max=0)
        mu, mu_bad = (float(part.sum() ** 2 / part.square().sum()) for part in (good, bad))
        self._mu = mu  # This is the effective number of candidates that the mean follows.
        self._c_sigma = (mu + 2) / (size + mu + 5)
        self._damping = 1 + 2 * max(0, math.sqrt((mu - 1) / (size + 1)) - 1) + self._c_sigma
        self._c_path = (4 + mu / size) / (size + 4 + 2 * mu / size)
        self._c_one = c_one = 2 / ((size + 1.3) ** 2 + mu)
        self._c_mu = c_mu = min(1 - c_one, 2 * (mu + 1 / mu - 1.75) / ((size + 2) ** 2 + mu))
        bad_sum = min(1 + c_one / c_mu, 1 + 2 * mu_bad / (mu + 2), (1 - c_one - c_mu) / size / c_mu)
        self._weights = torch.cat([good / good.sum(), -bad_sum * bad / bad.sum()])

    def ask(self, generator: torch.Generator) -> Tensor:
        """Draw a generation's (population, d) candidates."""
        noise = torch.randn(len(self._weights), len(self.mean), generator=generator)
        with torch.autocast("cpu", enabled=False):
            return self.mean + self.sigma * self._times_power(noise, 0.5)

    @torch.autocast("cpu", enabled=False)
    def tell(self, candidates: Tensor, losses: Tensor) -> None:
        """Move the distribution towards the better candidates. They need not all be from `ask`."""
        size, weights, mu = len(self.mean), self._weights, self._mu
        c_sigma, c_path, c_one, c_mu = self._c_sigma, self._c_path, self._c_one, self._c_mu
        ranked = candidates[losses.argsort(stable=True)[: len(weights)]]
        steps = (ranked - self.mean) / self.sigma
        # A candidate that was not drawn may be far out, so its step is shortened (Hansen, 2011).
        lengths = self._times_power(steps, -0.5).norm(dim=1).clamp(min=1e-8)
        clipped = lengths.clamp(max=math.sqrt(size) + 2 * size / (size + 2))
        steps = steps * (clipped / lengths)[:, None]
        step = weights.clamp(min=0) @ steps
        self.mean = self.mean + self.sigma * step
        self.generation = self.generation + 1

        gain = math.sqrt(c_sigma * (2 - c_sigma) * mu)
        self.sigma_path = (1 - c_sigma) * self.sigma_path + gain * self._times_power(step, -0.5)
        expected = math.sqrt(size) * (1 - 1 / (4 * size) + 1 / (21 * size**2))  # E‖N(0, I)‖
        ratio = float(self.sigma_path.norm()) / expected
        self.sigma = self.sigma * math.exp(min(1, c_sigma / self._damping * (ratio - 1)))

        # While σ grows fast, the path of C pauses, or C would stretch in the same direction.
        warm_up = math.sqrt(1 - (1 - c_sigma) ** (2 * int(self.generation)))
        decay, path = c_one + c_mu * float(weights.sum()), (1 - c_path) * self.covariance_path
        if ratio / warm_up < 1.4 + 2 / (size + 1):
            path += math.sqrt(c_path * (2 - c_path) * mu) * step
        else:
            decay -= c_one * c_path * (2 - c_path)
        weights = weights.where(weights >= 0, weights * size / clipped**2)
        update = c_one * path.outer(path) + c_mu * (steps.T * weights) @ steps
        self.covariance_path, self.covariance = path, (1 - decay) * self.covariance + update
        # A decomposition costs d³, and C changes slowly if d is large.
        if int(self.generation) % max(1, int(1 / (10 * size * (c_one + c_mu)))) == 0:
            variances, axes = torch.linalg.eigh(self.covariance.double())
            self.scales = variances.clamp(min=1e-10 * float(variances.max())).sqrt().float()
            self.axes = axes.float().contiguous()

    def _times_power(self, vectors: Tensor, power: float) -> Tensor:
        """Multiply each row by that power of C."""
        return (vectors @ self.axes * self.scales ** (2 * power)) @ self.axes.T
