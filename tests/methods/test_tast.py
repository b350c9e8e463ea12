import math

import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.authors_code import assert_matches_tast_repository, needs_checkouts
from tests.methods.plain_loops import STREAM, ListBank, float64_net, neighbour_vote, step
from tests.support import assert_same


def test_tast_is_its_plain_loop():
    tta, model = (
        adapt(float64_net(), "tast", bank_size=3, neighbours=2, heads=2),
        float64_net().requires_grad_(False),
    )
    rng, bank = torch.Generator().manual_seed(1), ListBank(3, model[-1])
    a, before, after = (
        (torch.randn(shape, generator=rng) * math.sqrt(2 / shape[-1])).double()
        for shape in ((8, 32), (2, 1, 32), (2, 1, 8))
    )
    heads = [p.requires_grad_() for p in (a, before, after, torch.zeros_like(after))]
    optimizer = torch.optim.Adam(heads, 1e-3)
    for images in STREAM:
        features = model[:-1](images)
        bank.add(features, model(images))
        votes, losses = zip(
            *(
                neighbour_vote(
                    features,
                    bank.items(),
                    bank,
                    lambda z, e=e: F.linear(z * before[e], a) * after[e] + heads[3][e],
                )
                for e in range(2)
            ),
            strict=True,
        )
        assert_close(tta(images).exp(), sum(votes) / 2)
        step(optimizer, sum(losses))
    assert_close(tta.get_updater().adapted, heads)
    assert_same(tta.model.state_dict(), float64_net().state_dict())


@needs_checkouts
def test_tast_matches_its_authors_code():
    assert_matches_tast_repository("tast")
