"""The definition of the score, written out: one backward pass per sample, all gradients held."""

import torch
import torch.nn.functional as F
from torch import nn

from cuplot_plugin.gradients.backends.choice import Backend
from cuplot_plugin.gradients.distance import Scorer


def label_loss(logits):
    labels = torch.arange(len(logits), device=logits.device) % logits.shape[1]
    return F.cross_entropy(logits, labels, reduction="none")


def per_sample_gradients(model, inputs, loss_fn=label_loss):
    parameters = [p for p in model.parameters() if p.requires_grad]
    rows = []
    for loss in loss_fn(model(inputs)):
        gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
        rows.append(torch.cat([gradient.flatten() for gradient in gradients]))
    return torch.stack(rows)


def spread(gradients, reference="mean"):
    return (getattr(gradients, reference)(0) - gradients).abs().sum(1)


def oracle(model, inputs, loss_fn=label_loss, reference="mean"):
    return spread(per_sample_gradients(model, inputs, loss_fn), reference)


def score(model, inputs, reference="mean", backend="torch", index=None, exact=False):
    """Our distances, and the paths that gave them."""
    chosen = Backend(backend)
    scorer = Scorer(model, inputs, list(model.parameters()), chosen)
    with scorer.tape:
        logits = model(inputs)
    return scorer.distances(logits, label_loss, index, reference, exact), chosen.used


class Around(nn.Module):
    """Any layer as a classifier, through a fixed random projection of its output."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        y = self.layer(x).tanh().flatten(1)
        projection = torch.randn(y.shape[1], 3, generator=torch.Generator().manual_seed(0))
        return y @ projection.to(y) / y.shape[1] ** 0.5


class Lambda(nn.Module):
    """`function(self, x)` as a module that has the given parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)

    def forward(self, x):
        return self.function(self, x)


def randomised(model):
    """Without the ones and zeros of a fresh model, which can hide a wrong rule."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 2)
            elif tensor.is_floating_point() and (tensor == tensor.flatten()[0]).all():
                tensor.add_(0.3 * torch.randn_like(tensor))
    return model
