"""Testing whether the predicted classes come in other proportions than in the reference."""

import torch
from torch import Tensor

from cuplot_plugin.shift.reference import Reference

_CONCENTRATIONS = (2.0, 16.0, 128.0)  # A new mix may be far from the reference's, or near it.


def log_evidence_of_change(predicted: Tensor, reference: Reference) -> float:
    """Return the log of a Bayes factor, which exceeds 1/α with a chance of α at most by chance.

    Both hypotheses are Dirichlet-multinomial, round the reference's frequencies. With no change
    those are as certain as the reference's images make them, and otherwise they are a loose guess.
    """
    is_allowed = reference.allowed_classes()
    counts = predicted.bincount(minlength=len(is_allowed))[is_allowed].double()
    totals = torch.tensor([float(reference.count) + len(counts), *_CONCENTRATIONS]).double()
    priors = totals[:, None] * reference.class_frequencies[is_allowed]
    log_likelihoods = ((priors + counts).lgamma() - priors.lgamma()).sum(1)
    log_likelihoods -= (totals + counts.sum()).lgamma() - totals.lgamma()
    return float((log_likelihoods[1:] - log_likelihoods[0]).exp().mean().log())
