import json
from types import SimpleNamespace

import numpy as np
import torch

from cuplot_plugin.data.noise_images import NO_CLASS
from cuplot_plugin.experiment.metrics import Metrics


def two_segments():
    def segment(name):
        samples = SimpleNamespace(labels=np.arange(3))
        fields = {"name": name, "severity": 5, "parts": [(name, 5)], "samples": samples}
        return SimpleNamespace(**fields, batches=lambda _: [0, 1])

    return Metrics([segment("fog"), segment("snow")], batch_size=4)


def test_a_prediction_that_is_not_finite_is_an_error_and_noise_is_not_counted():
    metrics, labels = two_segments(), torch.tensor([0, 1, 2, NO_CLASS])
    is_finite = torch.tensor([True, True, False, False])
    result = SimpleNamespace(predicted=torch.tensor([0, 0, 2, 1]), is_finite=is_finite)
    metrics.add_predictions(1, torch.zeros(4, dtype=torch.long), result, labels, seconds=0.5)
    fog, snow = metrics.summary()["domains"]
    assert (fog["samples"], snow["samples"], snow["errors"], snow["non_finite"]) == (0, 3, 2, 1)
    assert (snow["class_samples"], snow["class_errors"]) == ([1, 1, 1], [0, 1, 1])


def test_a_domains_shift_is_the_mean_over_its_samples_also_across_a_restart():
    metrics = two_segments()
    result = SimpleNamespace(skipped_updates=1, too_imbalanced=0, backends=["torch"], admissions=[])
    for shift, size in ((None, 4), (0.1, 3), (0.5, 1)):
        status = SimpleNamespace(shift=shift, collapsed=False)
        metrics.add_learning(1, result, status, torch.zeros(size, dtype=torch.long))
        metrics.totals = json.loads(json.dumps(metrics.totals))
    summary = metrics.summary()
    assert [domain.get("shift") for domain in summary["domains"]] == [None, 0.2]
    assert (summary["skipped_updates"], summary["score_backends"]) == (3, ["torch"])
    assert "shift" not in summary
