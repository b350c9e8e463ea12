import math

import pytest
from torch.utils.data import DataLoader, TensorDataset

from cuplot_plugin import adapt
from tests.support import assert_same, batches, source_batches, tiny_net


@pytest.mark.parametrize("name", ["rmt", "eata"])
def test_source_data_may_be_a_data_loader_and_a_wrong_one_is_named(name):
    images, labels = source_batches(1)[0]
    options = {"num_samples_warm_up": 30} if name == "rmt" else {}
    loader = DataLoader(TensorDataset(images, labels), 6)
    by_loader, by_list = (adapt(tiny_net(), name, source=s, **options) for s in (loader, [*loader]))
    assert_same(by_loader(batches(1)[0]), by_list(batches(1)[0]))
    for source, message in [
        (iter(loader), "more than once"),
        ([], "at least one batch"),
        ([images], "a pair of tensors"),
        ([(images * math.nan, labels)], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            adapt(tiny_net(), name, source=source, **options)
