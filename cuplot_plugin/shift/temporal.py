"""A temporal prior on a method's outputs, for streams in which neighbours tend to share a class.

Four hidden Markov models compete to explain the predictions so far. Each keeps an image's class for
the next image with some probability, and the first never does, so it is the plain model. On a
shuffled stream no other can expect to beat it, and then the outputs are left exactly as they are.
"""

import torch
from torch import Tensor

from cuplot_plugin.base.modules import MASKED, to_device
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.reference import MEMORY

MAX_ODDS = 50  # A prediction that is surer than this, against the run's class, is never overruled.
_STAYING = (0, 0.5, 0.9, 0.99)  # The chance that a class stays: runs of about 1, 2, 10 and 100.
_FALSE_ALARM = (
    0.01  # Another model's first weight, and the weight at which the plain one gives way.
)


class TemporalPrior(CpuState):
    seen: Tensor  # The number of images in `mean_probs`, up to MEMORY.
    mean_probs: Tensor  # (c,): the stream's long-run mean prediction, m.
    posteriors: Tensor  # (models, c): each model's belief about the latest image's class.
    weights: Tensor  # (models,): how well each has explained the stream. They add up to 1.

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("seen", torch.tensor(0.0))
        self.register_buffer("mean_probs", torch.empty(0))
        self.register_buffer("posteriors", torch.empty(0))
        self.register_buffer("weights", _first_weights())

    @torch.autocast("cpu", enabled=False)
    def forward(self, logits: Tensor) -> Tensor:
        """Take in the next (n, c) logits in order, and return them with the prior added.

        Buffers are replaced and not changed in place, so that `predict` can take a call back.
        """
        probs = logits.detach().float().softmax(1).cpu()
        if not len(self.mean_probs):
            self.mean_probs = torch.full_like(probs[0], 1 / probs.shape[1])
            self.posteriors = self.mean_probs.repeat(len(_STAYING), 1)
        staying, first_weights = torch.tensor(_STAYING)[:, None], _first_weights()
        seen, mean, posteriors, weights = self.seen, self.mean_probs, self.posteriors, self.weights
        ratios = torch.ones_like(probs)  # Each image's prior, divided by m.
        for row in probs.isfinite().all(1).nonzero()[:, 0].tolist():
            # The model's output p has m as its prior, so p / m is the image's likelihood.
            priors_over_mean = staying * posteriors / mean + (1 - staying)
            if weights[0] < _FALSE_ALARM:
                ratios[row] = weights @ priors_over_mean
            joint = priors_over_mean * probs[row]
            evidence = joint.sum(1)
            posteriors = joint / evidence[:, None]
            # Some of the first weights come back at each step, since the kind of order may change.
            weights = (weights * evidence / (weights @ evidence)).lerp(first_weights, 1 / MEMORY)
            seen = (seen + 1).clamp(max=MEMORY)
            mean = mean.lerp(probs[row], 1 / (seen + 1)).clamp(min=1e-12)
        self.seen, self.mean_probs, self.posteriors, self.weights = seen, mean, posteriors, weights
        log_prior = (ratios / ratios.amax(1, keepdim=True)).clamp(min=1 / MAX_ODDS).log()
        with_prior = logits + to_device(log_prior, logits.device).to(logits.dtype)
        return with_prior.where(logits > MASKED, logits)


def _first_weights() -> Tensor:
    others = len(_STAYING) - 1
    return torch.tensor([1 - others * _FALSE_ALARM, *[_FALSE_ALARM] * others])
