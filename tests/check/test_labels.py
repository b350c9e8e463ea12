import numpy as np
import pytest

from cuplot_plugin.check import labels


@pytest.mark.parametrize(("labelled", "right"), [(100, 0.5), (40, 0.35), (10, 0.5), (100, 0.9)])
def test_the_interval_covers_the_true_gain(labelled, right):
    rng, paths, covered, errors = np.random.default_rng(0), list(map(str, range(600))), 0, []
    for seed in range(200):
        predicted = (rng.random((600, 3)) > [0.35, right, 0.6]) * rng.integers(1, 4, (600, 3))
        disputes = labels.disputes_among(paths, predicted, seed)
        gain = labels.gain(disputes, {one["path"]: 0 for one in disputes[:labelled]}, 1, 600)
        true = 100 * ((predicted[:, 1] == 0).mean() - (predicted[:, 0] == 0).mean())
        covered += gain.least <= true <= gain.most
        errors.append(gain.estimate - true)
    assert covered >= 183
    assert labelled <= labels.MOST_DISPUTED or abs(np.mean(errors)) < 2.5
