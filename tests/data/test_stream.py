import pickle
import random
from itertools import groupby, islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.loader import in_order, load
from cuplot_plugin.data.samples import ArraySamples, Joined, split
from cuplot_plugin.data.sets.cifar_arrays import CifarArrays
from cuplot_plugin.data.source import SourceLoader
from cuplot_plugin.data.stream import Stream
from tests.support import assert_same, seeded, write_arrays

LABELS = np.arange(20) % 10
NAMES, ROWS = ["fog", "snow"], ArraySamples(None, LABELS)


def segments(setting, severities=(5,), limit=-1, seed=1, delta=0.0, labels=LABELS):
    stream = Stream(setting, severities, False, limit, seed, delta)
    return stream.segments(NAMES, lambda *_: ArraySamples(None, labels))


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


def test_mixed_severities_are_one_segment_for_each_corruption():
    fog, snow = Stream("reset_each_shift", [3, 5], True, -1, 1, 0).segments(NAMES, lambda *_: ROWS)
    assert (fog.name, fog.severity, fog.parts, snow.reset) == (
        "fog",
        0,
        [("fog", 3), ("fog", 5)],
        True,
    )
    assert sorted(fog.order) == list(range(40))
    with pytest.raises(InputError, match="none to step through"):
        Stream("gradual", [0], False, -1, 1, 0)


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_hold_the_segments_images_and_touch_no_global_generator(tmp_path, workers):
    data = CifarArrays(write_arrays(tmp_path), NAMES, 10)
    states = random.getstate(), torch.get_rng_state()
    (segment,) = Stream("mixed_domains", [3], False, -1, 1, 0).segments(NAMES, data.samples)
    loaded = list(load(segment.samples, in_order(segment.batches(13)), torch.clone, workers))
    assert [len(images) for images, _ in loaded] == [13, 13, 13, 1]
    images, labels = map(torch.cat, zip(*loaded, strict=True))
    corruption, severity, row = (images[:, :, 0, 0] * 255).round().long().T
    assert (20 * corruption + row).tolist() == segment.order.tolist()
    assert severity.unique().tolist() == [3]
    assert torch.equal(labels, row % 10)
    assert segment.samples.locate(segment.order)[0].tolist() == corruption.tolist()
    assert random.getstate() == states[0]
    assert torch.equal(torch.get_rng_state(), states[1])


def test_a_spawned_worker_is_sent_no_pixels(tmp_path):
    samples = CifarArrays(write_arrays(tmp_path), NAMES, 10).samples("fog", 1)
    image = samples.read(3)
    assert len(pickle.dumps(samples)) < 1000
    assert torch.equal(pickle.loads(pickle.dumps(samples)).read(3), image)


@seeded
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=200), st.floats(0.05, 0.5), st.integers(0, 9)
)
def test_a_split_holds_out_its_share_of_each_class(labels, share, seed):
    pixels = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1, 1)
    parts = split(ArraySamples(pixels, np.array(labels)), share, seed)
    assert sorted(int(part.read(at)) for part in parts for at in range(len(part))) == list(
        range(len(labels))
    )
    for label in set(labels):
        assert abs((parts[1].labels == label).sum() - share * labels.count(label)) <= 1


@pytest.mark.parametrize("per_domain", [False, True])
def test_source_batches_are_the_same_from_any_start_and_with_any_workers(per_domain):
    pixels = np.arange(20, dtype=np.uint8).reshape(-1, 1, 1, 1)
    domains = Joined([ArraySamples(pixels, LABELS[:7]), ArraySamples(pixels, LABELS[7:], first=7)])

    def taken(first, workers):
        loader = SourceLoader(domains, lambda x: x + torch.rand(()) / 2, 6, 1, workers, per_domain)
        return [
            images.flatten() * 255 for images, _ in islice(loader.batches_from(first), 9 - first)
        ]

    whole = taken(0, 0)
    assert_same(taken(5, 2), whole[5:])
    if per_domain:
        assert all((batch < 7).tolist() == [True] * 6 + [False] * 6 for batch in whole)
    else:
        epochs = [torch.cat(whole[at : at + 4]).long().tolist() for at in (0, 4)]
        assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(20))
        assert epochs[0] != epochs[1]


@seeded
@given(st.integers(0, 2**32 - 1), st.integers(1, 10))
def test_every_domain_has_all_the_images_of_the_same_few_classes(seed, classes):
    fog, snow = Stream("continual", [5], False, -1, seed, 0, classes).segments(
        NAMES, lambda *_: ROWS
    )
    assert len(set(LABELS[fog.order])) == classes
    assert sorted(fog.order) == sorted(snow.order)
    assert len(set(fog.order)) == 2 * classes


def test_more_classes_than_there_are_is_refused():
    with pytest.raises(InputError, match="first domain has 10"):
        Stream("continual", [5], False, -1, 1, 0, 11).segments(NAMES, lambda *_: ROWS)


@pytest.mark.parametrize(("share", "count"), [(0.3, 3), (0.99, 9)])
def test_junk_takes_the_place_of_a_share_of_the_stream(share, count):
    black = ArraySamples(np.zeros((20, 4, 4, 3), np.uint8), LABELS)
    (fog,) = Stream("continual", [5], False, 10, 1, 0, 0, share).segments(["fog"], lambda *_: black)
    assert fog.order.tolist() == segments("continual", limit=10)[0].order.tolist()
    noisy = [bool(fog.samples.read(at).any()) for at in fog.order]
    assert noisy == (fog.samples.labels[fog.order] == -1).tolist()
    assert (sum(noisy), black.labels.min()) == (count, 0)
    assert_same(*(torch.stack([fog.samples.read(at) for at in fog.order]) for _ in range(2)))


def test_dirichlet_runs_have_a_chunk_for_each_class_that_is_kept():
    labels = np.arange(3000) % 100
    stream = Stream("correlated", [5], False, -1, 1, 1.0, 3)
    (fog,) = stream.segments(["fog"], lambda *_: ArraySamples(None, labels))
    assert (len(fog.order), len(set(labels[fog.order]))) == (90, 3)
    assert np.count_nonzero(np.diff(labels[fog.order])) < 3 * 3


@pytest.mark.parametrize(("limit", "lengths"), [(10, [4, 4, 2]), (-1, [4] * 6)])
def test_repeats_come_in_a_row_and_count_towards_the_limit(limit, lengths):
    stream = Stream("continual", [5], False, limit, 1, 0, repeats=4)
    (fog,) = stream.segments(["fog"], lambda *_: ArraySamples(None, np.arange(6)))
    assert [len(list(run)) for _, run in groupby(fog.order)] == lengths


def test_a_domain_without_severities_comes_once():
    def parts(setting):
        stream = Stream(setting, [5, 3], setting != "continual", -1, 1, 0)
        return [one.parts for one in stream.segments(["fog", "clean"], lambda *_: ROWS, ["clean"])]

    assert parts("continual") == [[("fog", 5)], [("fog", 3)], [("clean", 0)]]
    assert parts("mixed_domains") == [[("fog", 5), ("fog", 3), ("clean", 0)]]


def test_class_runs_have_ten_images_even_in_a_short_stream_of_many_classes():
    labels = np.arange(2000) % 100
    whole, short = (segments("class_runs", limit=n, labels=labels)[0].order for n in (-1, 50))
    assert sorted(whole) == list(range(2000))
    assert short.tolist() == whole[:50].tolist()
    runs = labels[whole].reshape(-1, 10)
    assert (runs == runs[:, :1]).all()
    assert np.count_nonzero(np.diff(runs[:, 0])) > 190  # A class's two runs seldom meet.


def test_alternating_domains_take_turns_with_new_images_each_time():
    (segment,) = segments("mixed_domains_alternating", labels=np.zeros(300, int))
    domains, _ = segment.samples.locate(segment.order)
    turns = [(domain, len(list(run))) for domain, run in groupby(domains)]
    assert turns == [(0, 128), (1, 128), (0, 128), (1, 128), (0, 44), (1, 44)]
    assert sorted(segment.order) == list(range(600))
