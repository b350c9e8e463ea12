import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.authors_code import assert_matches_tsd_repository, needs_tsd_checkout
from tests.methods.plain_loops import (
    STREAM,
    ListBank,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
)


def test_tsd_is_its_plain_loop():
    tta, (model, learning) = adapt(float64_net(), "tsd", bank_size=3), learning_net("body")
    optimizer, bank = torch.optim.Adam(learning, 1e-4), ListBank(3, model[-1])
    for images in STREAM:
        features, logits = model[:-1](images), model(images).detach()
        assert_close(tta(images), logits)
        bank.add(features, logits)
        prototypes = F.normalize(bank.sums(F.normalize(bank.items())), p=1)
        q = (F.normalize(features, p=1) @ prototypes.T).softmax(1)
        step(optimizer, (q * (q.log() - logits.softmax(1).log_softmax(1))).sum(1).mean())
    assert_same_learned_weights(tta, model)


@needs_tsd_checkout
def test_tsd_matches_tsds_authors_code():
    assert_matches_tsd_repository("tsd")
