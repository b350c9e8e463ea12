"""cuplot_auto's per-sample losses. Neither can fall by making every prediction more confident."""

from torch import Tensor

from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks.losses import detach_scale, diversity_loss, entropy

_PRIOR_SAMPLES = 8  # They have no particular class, and give an absent class a logarithm.


def information_loss(logits: Tensor) -> Tensor:
    """Return terms whose sum has the gradient of SHOT-IM's loss, less its part along the logits."""
    logits = detach_scale(at_least_float32(logits))
    return entropy(logits) + diversity_loss(logits)


def leave_one_out_diversity(logits: Tensor) -> Tensor:
    """Return linear terms whose gradient moves each prediction out of the others' classes.

    It is the gradient of Σ_j p_j log m_j, for the other samples' mean prediction m. Its regression
    on the logits under p is removed, since a change of temperature would have that effect.
    """
    logits = at_least_float32(logits)
    probs, constant = logits.detach().softmax(1), logits.detach()
    log_others = (probs.sum(0) - probs + _PRIOR_SAMPLES / logits.shape[1]).log()

    def expected(values: Tensor) -> Tensor:
        return (probs * values).sum(1, keepdim=True)

    log_others, constant = log_others - expected(log_others), constant - expected(constant)
    slope = expected(log_others * constant) / expected(constant * constant).clamp(min=1e-30)
    return (probs * (log_others - slope * constant) * logits).sum(1)
