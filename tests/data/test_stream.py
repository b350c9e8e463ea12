import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cuplot_plugin._errors import InputError
from cuplot_plugin.data._cifar_c import CorruptionFolder
from cuplot_plugin.data._stream import Stream, batches
from tests.support import seeded, write_arrays

LABELS = np.arange(20) % 10


def segments(setting, severities=(5,), limit=-1, seed=1, delta=0.0, labels=LABELS):
    return Stream(setting, ["fog", "snow"], severities, limit, seed, delta).segments(labels)


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(1, 50) | st.just(-1), st.booleans(), st.booleans())
def test_the_order_is_a_shuffle_then_a_sample_then_a_stable_sort(seed, limit, mixed, correlated):
    samples = [(domain, row) for domain in range(1 + mixed) for row in range(20)]
    rng = random.Random(seed)
    rng.shuffle(samples)
    if limit != -1:
        samples = rng.sample(samples, min(limit, len(samples)))
    if correlated:
        samples.sort(key=lambda sample: LABELS[sample[1]])
    setting = ("mixed_domains" if mixed else "continual") + "_correlated" * correlated
    for segment in segments(setting, limit=limit, seed=seed):
        assert [divmod(index, 20) for index in segment.order] == samples


@pytest.mark.parametrize(
    ("setting", "severities", "expected"),
    [
        ("continual", [5, 1], "fog5 fog1 snow5 snow1"),
        ("reset_each_shift", [5, 1], "|fog5 fog1 |snow5 snow1"),
        ("reset_each_shift_correlated", [2], "|fog2 |snow2"),
        ("mixed_domains", [5, 1], "mixed5 mixed1"),
        ("gradual", [5, 1], "fog5 fog1 snow5 snow1"),
        ("gradual", [5], " ".join(name + s for name in ("fog", "snow") for s in "123454321")),
    ],
)
def test_a_setting_gives_its_segments_and_resets(setting, severities, expected):
    names = [f"{'|' * s.reset}{s.name}{s.severity}" for s in segments(setting, severities)]
    assert " ".join(names) == expected


def test_a_dirichlet_stream_has_every_sample_once_in_runs_that_delta_shortens():
    labels, changes = np.arange(1000) % 10, []
    for delta in (0.01, 0.1, 10):
        order = segments("correlated", delta=delta, labels=labels)[0].order
        assert sorted(order) == list(range(1000))
        changes.append(np.count_nonzero(np.diff(labels[order])))
    assert changes[0] < changes[1] < changes[2] < 100
    with pytest.raises(InputError, match=r"Raise TEST\.DELTA_DIRICHLET or CORRUPTION\.NUM_EX"):
        segments("correlated", delta=0.1)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_hold_the_segments_images_and_touch_no_global_generator(tmp_path, workers):
    data = CorruptionFolder(write_arrays(tmp_path), ["fog", "snow"], 10)
    states = random.getstate(), torch.get_rng_state()
    (segment,) = segments("mixed_domains", [3])
    loaded = list(batches(data, segment, 13, workers))
    assert [len(images) for images, _, _ in loaded] == [13, 13, 13, 1]
    images, labels, domains = map(torch.cat, zip(*loaded, strict=True))
    corruption, severity, row = (images[:, :, 0, 0] * 255).round().long().T
    assert (20 * corruption + row).tolist() == segment.order.tolist()
    assert severity.unique().tolist() == [3]
    assert torch.equal(labels, row % 10)
    assert torch.equal(domains, corruption)
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])
