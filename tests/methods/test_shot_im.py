import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin import adapt, stages
from tests.methods.authors_code import assert_matches_tsd_repository, needs_tsd_checkout
from tests.methods.plain_loops import assert_learns_as_a_plain_loop, shot_im_loss
from tests.support import batches, tiny_net


@pytest.mark.parametrize("cumulative", [True, False])
def test_shot_ims_diversity_is_that_of_the_admitted_samples(cumulative):
    tta = adapt(tiny_net().double(), "shot_im_curriculum", stages=3, cumulative=cumulative)
    plain, images = tiny_net().double().train(), batches(1)[0].double()
    plain[-1].requires_grad_(False)
    optimizer = torch.optim.Adam(plain[:-1].parameters(), 1e-4)
    assert_close(tta(images), plain(images))  # it predicts before any stage
    for logits, admitted in stages(plain, images, 3, cumulative=cumulative):
        optimizer.zero_grad()
        shot_im_loss(logits[admitted]).backward()
        optimizer.step()
    assert_close(list(tta.model.parameters()), list(plain.parameters()))


def test_shot_im_is_its_plain_loop():
    assert_learns_as_a_plain_loop("shot_im", "body", 1e-4, shot_im_loss)


@needs_tsd_checkout
def test_shot_im_matches_tsds_authors_code():
    assert_matches_tsd_repository("shot_im")
