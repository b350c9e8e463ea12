import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.blocks.losses import entropy
from tests.support import assert_same, find_part, seeded, tiny_net
from tests.variants import after


@seeded
@given(st.integers(1, 4), st.lists(st.integers(0, 15), min_size=1, max_size=5), st.integers(0, 99))
def test_the_bank_keeps_each_classs_surest_entries(capacity, sizes, seed):
    generator = torch.Generator().manual_seed(seed)
    features, logits = (torch.randn(sum(sizes), width, generator=generator) for width in (2, 3))
    bank = MemoryBank(capacity, torch.device("cpu"))
    for part in zip(features.split(sizes), logits.split(sizes), strict=True):
        bank.add(*part)
    for label, prototype in enumerate(bank.prototypes()):
        own = logits.argmax(1) == label
        kept = features[own][entropy(logits[own]).argsort()[:capacity]]
        assert_close(prototype, kept.sum(0) / max(1, len(kept)))


def test_a_large_bank_is_stored_without_its_empty_slots():
    first, second = (adapt(tiny_net(200), "cuplot", teacher=False) for _ in range(2))
    state = after(first).state_dict()
    shapes = [tuple(tensor.shape) for tensor in state.values()]
    assert (200 + 24, 32) in shapes  # the head's rows and the samples
    assert sum(tensor.numel() for tensor in state.values()) < 200 * 100 * 32 / 10
    second.load_state_dict(state)
    assert_same(find_part(second, MemoryBank).entries(), find_part(first, MemoryBank).entries())
    assert_same(after(second).state_dict(), after(first).state_dict())


def test_a_new_bank_says_why_it_has_no_prototypes():
    bank = MemoryBank(2, torch.device("cpu"))
    with pytest.raises(ValueError, match="Call add first"):
        bank.prototypes()
    bank.add(torch.empty(0, 4), torch.empty(0, 3))
    assert bank.prototypes().tolist() == [[0] * 4] * 3
