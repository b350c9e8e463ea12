import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.authors_code import assert_matches_tsd_repository, needs_tsd_checkout
from tests.methods.plain_loops import STREAM, ListBank, float64_net


def test_t3a_is_its_plain_loop():
    tta, model = adapt(float64_net(), "t3a", bank_size=3), float64_net().requires_grad_(False)
    bank = ListBank(3, model[-1])
    for images in STREAM:
        features = model[:-1](images)
        bank.add(features, model(images))
        assert_close(tta(images), features @ F.normalize(bank.sums(F.normalize(bank.items()))).T)


@needs_tsd_checkout
def test_t3a_matches_tsds_authors_code():
    assert_matches_tsd_repository("t3a")
