import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.plain_loops import (
    STREAM,
    ListBank,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
    symmetric,
)


def test_programs_labels_are_the_limit_of_propagation():
    tta, (model, learning) = adapt(float64_net(), "program", bank_size=3), learning_net("body")
    optimizer, bank = torch.optim.Adam(learning, 1e-4), ListBank(3, model[-1])
    for images in STREAM:
        unit, logits = F.normalize(model[:-1](images)).detach(), model(images)
        assert_close(tta(images), logits)
        bank.add(unit, logits)
        prototypes = F.normalize(bank.sums(F.normalize(bank.items())))
        links = (10 * torch.cat([prototypes, unit]) @ prototypes.T).softmax(1)
        labels = start = torch.cat([torch.eye(5), logits.detach().softmax(1)])
        for _ in range(60):
            labels = (links @ torch.diag(1 / links.sum(0)) @ links.T @ labels + start) / 2
        labels = labels[5:]
        hard = F.cross_entropy(logits, labels.argmax(1), reduction="none")
        agreed = labels.argmax(1) == logits.argmax(1)
        step(optimizer, torch.where(agreed, hard, symmetric(logits, labels.log())).mean())
    assert_same_learned_weights(tta, model)
