import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    entropy_of,
    float64_net,
    learning_net,
    step,
)
from tests.support import batches, source_batches, tiny_net


@pytest.mark.parametrize("with_source", [True, False])
def test_eata_is_its_plain_loop(with_source):
    source = [(images.double(), labels) for images, labels in source_batches()]
    if not with_source:
        source = []
    tta = adapt(float64_net(), "eata", d_margin=0.7, fisher_alpha=50, source=source or None)
    (model, learning), start, margin = (
        learning_net("norm"),
        learning_net("norm")[1],
        0.4 * math.log(5),
    )
    fisher, average = [0] * 4, None
    for images, _ in source:
        logits = model(images)
        gradients = torch.autograd.grad(F.cross_entropy(logits, logits.argmax(1)), learning)
        fisher = [f + g**2 / 3 for f, g in zip(fisher, gradients, strict=True)]
    optimizer, dropped = torch.optim.Adam(learning, 1e-3), 0
    for images in STREAM:
        logits = model(images)
        assert_close(tta(images), logits)
        kept = logits[entropy_of(logits) < margin]
        if average is not None:
            novel = F.cosine_similarity(kept.softmax(1), average[None]) < 0.7
            kept, dropped = kept[novel], dropped + (~novel).sum()
        if len(kept):
            mean = kept.detach().softmax(1).mean(0)
            average = mean if average is None else 0.9 * average + 0.1 * mean
            held = sum(
                (f * (p - q.detach()) ** 2).sum()
                for f, p, q in zip(fisher, learning, start, strict=True)
            )
            step(
                optimizer,
                ((margin - entropy_of(kept).detach()).exp() * entropy_of(kept)).mean() + 50 * held,
            )
    assert dropped
    assert_same_learned_weights(tta, model)


def test_eatas_fisher_term_takes_channels_last_convolutions():
    models = tiny_net(), tiny_net().to(memory_format=torch.channels_last)
    options = {"source": source_batches(), "early_lr": 0.01, "optim_method": "SGD"}
    options |= {"d_margin": 0.9, "fisher_alpha": 5}  # The default weight makes SGD diverge here.
    plain, last = (adapt(model, "eata", **options) for model in models)
    without = adapt(tiny_net(), "eata", **options | {"source": None})
    for images in batches(3):
        plain(images), last(images), without(images)
    assert_close(last.model[0].weight, plain.model[0].weight)
    assert not torch.allclose(without.model[0].weight, plain.model[0].weight, atol=1e-4, rtol=0)
