"""Pieces for writing a method out as a plain PyTorch loop in float64, to compare it with ours."""

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.support import batches, tiny_net


def shot_im_loss(logits):
    mean = logits.softmax(1).mean(0)
    return entropy_of(logits).mean() + (mean * torch.log(mean + 1e-5)).sum()


STREAM = batches(4).double()


def float64_net():
    return tiny_net().double()


def learning_net(learning):
    """Return a model with batch statistics, and its "norm", "body" or "all" parameters."""
    model = float64_net().train().requires_grad_(False)
    parts = {"norm": [model[1], model[4]], "body": [model[:-1]], "all": [model]}[learning]
    return model, [p for part in parts for p in part.requires_grad_().parameters()]


def step(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def entropy_of(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def symmetric(a, b):
    """Return each row's symmetric cross-entropy."""
    return (
        F.cross_entropy(a, b.softmax(1), reduction="none")
        + F.cross_entropy(b, a.softmax(1), reduction="none")
    ) / 2


def assert_same_learned_weights(tta, model):
    assert_close(list(tta.model.parameters()), list(model.parameters()))
    assert not torch.equal(model[1].bias, float64_net()[1].bias)


def average_into(into, other, share):
    for own, theirs in zip(into.parameters(), other.parameters(), strict=True):
        own.data = (1 - share) * own.data + share * theirs.data


class ListBank:
    """The memory bank as a list: the `size` entries of lowest entropy in each class."""

    def __init__(self, size, head=None):
        self.size, self.entries = size, []
        if head is not None:
            self.add(head.weight, head(head.weight))

    def add(self, items, logits):
        rows = zip(
            entropy_of(logits).tolist(),
            logits.argmax(1).tolist(),
            items.detach().clone(),
            strict=True,
        )
        ranked = sorted([*self.entries, *rows], key=lambda entry: entry[0])
        self.entries = [e for c in range(5) for e in [e for e in ranked if e[1] == c][: self.size]]

    def items(self):
        return torch.stack([entry[2] for entry in self.entries])

    def sums(self, rows):
        return F.one_hot(torch.tensor([entry[1] for entry in self.entries]), 5).double().T @ rows


def neighbour_vote(features, entries, bank, embed):
    """Return the output and the loss of one of TAST's heads."""
    centres = F.normalize(bank.sums(embed(entries)))
    own, theirs = ((10 * F.normalize(embed(z)) @ centres.T).softmax(1) for z in (features, entries))
    nearest = F.cosine_similarity(features[:, None], entries, dim=2).topk(2).indices
    target = F.one_hot(theirs[nearest].argmax(2), 5).double().mean(1)
    return theirs[nearest].mean(1), (torch.xlogy(target, target) - target * own.log()).mean()


def assert_learns_as_a_plain_loop(name, learning, lr, loss_fn):
    """Compare a method with one Adam step on `loss_fn(logits)` for each batch."""
    tta, (model, parameters) = adapt(float64_net(), name), learning_net(learning)
    optimizer = torch.optim.Adam(parameters, lr)
    for images in STREAM:
        logits = model(images)
        step(optimizer, loss_fn(logits))
        assert_close(tta(images), logits)
    assert_same_learned_weights(tta, model)
