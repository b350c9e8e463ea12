import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import strong_augment
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    average_into,
    entropy_of,
    float64_net,
    learning_net,
    step,
    symmetric,
)
from tests.support import assert_same, batches, tiny_net


def test_roid_is_its_plain_loop():
    tta, (model, learning) = adapt(float64_net(), "roid"), learning_net("norm")
    optimizer, rng = torch.optim.Adam(learning, 1e-3), torch.Generator().manual_seed(1)
    average = torch.full((5,), 0.2).double()
    for images in [*STREAM, STREAM[0, :4]]:
        logits = model(images)
        p = logits.detach().softmax(1)
        smoothing = max(1 / len(p), 1 / 5) / p.mean(0).max()
        assert_close(tta(images), logits * (p.mean(0) + smoothing) / (1 + 5 * smoothing))
        v, h = 1 - F.cosine_similarity(p, average[None]), -entropy_of(logits.detach())
        v, h = ((x - x.min()) / (x.max() - x.min()) for x in (v, h))
        kept, average = v >= v.mean(), 0.9 * average + 0.1 * p.mean(0)
        capped = logits[kept].softmax(1).clamp(max=0.99)
        ratio = -(capped * torch.log(capped / (1 - capped) + 1e-5)).sum(1)
        consistency = symmetric(model(strong_augment(images[kept], rng, mild=True)), logits[kept])
        step(optimizer, ((3 * v * h).exp()[kept] * (ratio + consistency)).sum() / 12)
        average_into(model, float64_net(), 0.01)
    assert_same_learned_weights(tta, model)


def test_roid_pulls_each_weight_to_its_own_start():
    tta = adapt(tiny_net(), "roid", filter_lr=0.3, early_lr=0.01, momentum_src=0)
    tta(batches(1)[0])
    assert_same(tta.model.network.state_dict(), tiny_net().state_dict())
