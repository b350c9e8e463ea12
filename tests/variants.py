"""Every method, and some in other modes, for the tests of serving and export."""

import pytest

from cuplot_plugin import adapt
from tests.support import GENERAL, QUICK, batches, source_batches, tiny_net

VARIANTS = {name: (name, {}) for name in GENERAL} | {
    "filtered": ("cuplot", {"filter_lr": 0.3}),
    "with source": ("rmt", {"source": source_batches(), "num_samples_warm_up": 24}),
    "robust": ("tent", {"robust": True, "gather": 20, "most_imbalance": 1}),
    "flip": ("tent", {"flip_average": True}),
    "window": ("tent", {"window_length": 3}),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def build(variant, model=None):
    name, options = VARIANTS[variant]
    return adapt(model or tiny_net(), name, **options, **QUICK.get(name, {}))


def after(tta, count=2):
    for images in batches(count):
        tta(images)
    return tta


def assert_is_plain(model):
    for module in model.modules():
        assert not any([module.training, module._forward_pre_hooks, module._forward_hooks])
