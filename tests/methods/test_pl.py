import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.authors_code import assert_matches_tsd_repository, needs_tsd_checkout
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
)


def test_pl_is_its_plain_loop():
    tta, (model, learning) = adapt(float64_net(), "pl"), learning_net("all")
    optimizer = torch.optim.Adam(learning, 1e-4)
    for images in STREAM:
        logits = model(images)
        confidence, labels = logits.softmax(1).max(1)
        assert 0 < (confidence > 0.9).sum() < 12
        assert_close(tta(images), logits)
        step(optimizer, F.cross_entropy(logits[confidence > 0.9], labels[confidence > 0.9]))
    assert_same_learned_weights(tta, model)


@needs_tsd_checkout
def test_pl_matches_tsds_authors_code():
    assert_matches_tsd_repository("pl")
