import numpy as np
import pytest

from cuplot_plugin.config.load import load_config
from cuplot_plugin.config.own_keys import method_keys
from cuplot_plugin.core.registry import method_names
from cuplot_plugin.sweep.search import draw_trials

RANGES = [(0.8, 0.999), (0.1, 0.9), (0.0, 1.0), (-2.0, 2.0), (0.001, 10.0)]


def drawn(tmp_path, searches, budget, held=()):
    """Return the (budget - 1, axes) values that follow the config's own, for a user's options."""
    fields = "".join(
        f"        key{n}: {type(search[0]).__name__} = option({search[0]}, search={search})\n"
        for n, search in enumerate(searches)
    )
    (tmp_path / "mine.py").write_text(
        "from cuplot_plugin import Method, Options, option\n"
        f"class Mine(Method):\n    class Options(Options):\n{fields}"
        "    def loss_calculation(self, stage): return stage.logits.sum()\n"
    )
    cfg = load_config("cifar10_c/tent.yaml", ["MODEL.ADAPTATION", f"{tmp_path}/mine.py:Mine"])
    return np.array([list(trial.values()) for trial in draw_trials(cfg, budget, held)[1:]])


def positions(values, ranges):
    """Return where each value lies in its range, from 0 to 1. One above 0 goes by ratio."""
    columns = []
    for column, (low, high) in zip(values.T, ranges, strict=True):
        scale = np.log if low > 0 else np.asarray
        columns.append((scale(column) - scale(low)) / (scale(high) - scale(low)))
    return np.array(columns).T


@pytest.mark.parametrize("count", range(1, len(RANGES) + 1))
def test_eight_trials_cover_every_range_and_no_two_move_in_lockstep(tmp_path, count):
    points = positions(drawn(tmp_path, RANGES[:count], 8), [(1e-4, 1e-2), *RANGES[:count]])
    for column in points.T:
        assert sorted((7 * column).astype(int)) == list(range(7))  # Each seventh has one.
    assert np.abs(np.corrcoef(points.T) - np.eye(count + 1)).max() < 0.5


def test_a_budget_that_ends_inside_a_hypercube_has_both_ends_of_a_range(tmp_path):
    low, high = sorted(drawn(tmp_path, [(0.0, 1.0)], 3, ["OPTIM.LR"])[:, 0])
    assert (low, high) == (pytest.approx(1 / 14, abs=0.01), pytest.approx(13 / 14, abs=0.01))


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ((0.1, 10.0), [0.14, 0.27, 0.52, 1, 1.9, 3.7, 7.2]),
        ((0.99, 0.997), [0.9905, 0.9915, 0.9925, 0.9935, 0.9945, 0.9955, 0.9965]),
        ((2, 256), [3, 6, 11, 23, 45, 91, 181]),
        ([3, 4, 5, 6], [4, 5, 6]),
    ],
)
def test_a_range_gives_round_values_and_a_list_each_of_its_own_once(tmp_path, search, expected):
    assert sorted(drawn(tmp_path, [search], 8, ["OPTIM.LR"])[:, 0]) == expected


@pytest.mark.parametrize("name", method_names())
def test_trials_differ_in_keys_that_the_method_reads_and_add_no_layers(name):
    cfg = load_config("cifar10_c/source.yaml", ["MODEL.ADAPTATION", name])
    trials = draw_trials(cfg, 8)
    fewer = {"source": 1, "norm_test": 1, "cuplot_auto": 1, "neo": 4, "t3a": 5}
    assert len({repr(trial) for trial in trials}) == fewer.get(name, 8)
    assert draw_trials(cfg, 3) == trials[:3]
    for key, value in (item for trial in trials for item in trial.items()):
        assert not key.startswith(("LAYERS.", "OPTIM.BETA"))
        assert method_keys(name)[key].parse(key, value) == value


def test_the_recipe_offers_every_method_the_same_layers_unless_they_are_held():
    def offered(name, held=()):
        trials = draw_trials(load_config(f"cifar10_c/{name}.yaml"), 8, held, recipe=True)
        return [(trial.get("LAYERS.FILTER_LR"), trial.get("LAYERS.EARLY_LR")) for trial in trials]

    for name in ("roid", "shot_im", "cuplot_online"):
        assert offered(name)[:2] == [(0, 0), (0.5, 1e-3)]
        filters, early = map(set, zip(*offered(name), strict=True))
        assert (filters, early) == ({0, 0.1, 0.25, 0.5}, {0, 3e-4, 1e-3, 3e-3})
    assert {rate for rate, _ in offered("roid", ["LAYERS.FILTER_LR"])} == {None}
    assert offered("cuplot_auto") == [(None, None)]
