import torch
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


def test_zerosiam_is_its_plain_loop():
    (model, norms), predictor = learning_net("norm"), torch.eye(32).double().requires_grad_()
    optimizer = torch.optim.Adam([{"params": norms}, {"params": [predictor], "lr": 1e-2}], 1e-3)
    tta = adapt(float64_net(), "zerosiam", predictor_scale=10)
    for images in STREAM:
        features = model[:-1](images)
        logits = model[-1](features)
        p, u = logits.detach().softmax(1), model[-1](features @ predictor.T).softmax(1)
        both_ways = ((u - p) * (u.log() - p.log())).sum(1)
        step(optimizer, (entropy_of(u.log()) + both_ways).mean())
        assert_close(tta(images), logits)
    assert_same_learned_weights(tta, model)
