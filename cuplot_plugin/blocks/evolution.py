"""CMA-ES, which minimises a function without its gradient (Hansen, "A tutorial", 2016)."""

import math

import torch
from torch import Tensor

from cuplot_plugin.blocks.state import CpuState

_TREND_RATE = 0.3


class CmaEs(CpuState):
    """A search distribution N(mean, σ² C) over d numbers, which starts as the standard normal.

    Each generation calls `ask`, and then `tell`. Worse candidates have negative weights in C.
    σ follows two-point adaptation, which the package `cma` also uses from 300 dimensions on.
    """

    mean: Tensor
    sigma: Tensor
    covariance: Tensor
    axes: Tensor  # C = axes · diag(scales²) · axesᵀ, as of its last decomposition
    scales: Tensor
    last_step: Tensor  # of the mean, in units of σ
    trend: Tensor  # The moving average of whether a longer step would have been better.
    covariance_path: Tensor
    generation: Tensor

    def __init__(self, size: int, population: int) -> None:
        super().__init__()
        for name in ("mean", "last_step", "covariance_path"):
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("covariance", torch.eye(size))
        self.register_buffer("axes", torch.eye(size))
        self.register_buffer("scales", torch.ones(size))
        self.register_buffer("sigma", torch.tensor(1.0))
        self.register_buffer("trend", torch.tensor(0.0))
        self.register_buffer("generation", torch.tensor(0))

        # The weights by rank, and the learning rates, are the tutorial's defaults.
        weights = math.log((population + 1) / 2) - torch.arange(1, population + 1).log()
        good, bad = weights[: population // 2], weights[population // 2 :].clamp(max=0)
        mu, mu_bad = (float(part.sum() ** 2 / part.square().sum()) for part in (good, bad))
        self._mu = mu  # This is the effective number of candidates that the mean follows.
        self._damping = 0.7 + 2 * math.log(size) + 2 * math.log(max(1, population - size))
        self._c_path = (4 + mu / size) / (size + 4 + 2 * mu / size)
        self._c_one = c_one = 2 / ((size + 1.3) ** 2 + mu)
        self._c_mu = c_mu = min(1 - c_one, 2 * (mu + 1 / mu - 1.75) / ((size + 2) ** 2 + mu))
        bad_sum = min(1 + c_one / c_mu, 1 + 2 * mu_bad / (mu + 2), (1 - c_one - c_mu) / size / c_mu)
        self._weights = torch.cat([good / good.sum(), -bad_sum * bad / bad.sum()])

    @torch.autocast("cpu", enabled=False)
    def ask(self, generator: torch.Generator) -> Tensor:
        """Draw (population, d) candidates. The first two lie along the last step and against it."""
        noise = torch.randn(len(self._weights), len(self.mean), generator=generator)
        steps = self._times_power(noise, 0.5)
        if self.last_step.any():
            stretch = noise[0].norm() / self._times_power(self.last_step, -0.5).norm()
            steps[0], steps[1] = stretch * self.last_step, -stretch * self.last_step
        return self.mean + self.sigma * steps

    @torch.autocast("cpu", enabled=False)
    def tell(self, candidates: Tensor, losses: Tensor) -> None:
        """Move the distribution towards the better candidates. Others may follow those of `ask`."""
        size, weights, mu = len(self.mean), self._weights, self._mu
        c_path, c_one, c_mu = self._c_path, self._c_one, self._c_mu
        order, good = losses.argsort(stable=True), len(weights) // 2
        ranked = candidates[torch.cat([order[:good], order[good - len(weights) :]])]
        steps = (ranked - self.mean) / self.sigma
        # A candidate that was not drawn may be far out, so its step is shortened (Hansen, 2011).
        lengths = self._times_power(steps, -0.5).norm(dim=1).clamp(min=1e-8)
        clipped = lengths.clamp(max=math.sqrt(size) + 2 * size / (size + 2))
        steps = steps * (clipped / lengths)[:, None]
        step = weights.clamp(min=0) @ steps
        self.mean = self.mean + self.sigma * step
        self.generation = self.generation + 1

        if self.last_step.any():  # Lengthen σ if going on was better than going back.
            onward, back = ((losses < loss).sum() for loss in losses[:2])
            lead = (back - onward) / (len(losses) - 1)
            self.trend = self.trend.lerp(lead.sign() * lead.abs().sqrt(), _TREND_RATE)
            self.sigma = self.sigma * (self.trend / self._damping).exp()
        self.last_step = step

        path = (1 - c_path) * self.covariance_path + math.sqrt(c_path * (2 - c_path) * mu) * step
        decay = c_one + c_mu * float(weights.sum())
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
