"""What a run measures beside its error: outputs, metrics, forgetting, cost and curves."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score, log_loss

from cuplot_plugin import benchmark
from cuplot_plugin.data.order import long_tailed
from cuplot_plugin.experiment.scores import score_all
from tests.support import ROOT, tiny_net


def saved(folder):
    return dict(np.load(folder / "predictions.npz"))


def test_every_scored_sample_is_saved_in_stream_order(run):
    record, folder, _ = run("source", "TEST.SAVE_LOGITS true CORRUPTION.JUNK 0.2")
    arrays = saved(folder)
    assert (
        np.bincount(arrays["domain"]).tolist()
        == [d["samples"] for d in record["domains"]]
        == [16, 16]
    )
    images = np.stack([np.load(f"data/CIFAR-10-C/{name}.npy")[80:] for name in ("fog", "snow")])
    logits = tiny_net(10)(
        torch.tensor(images[arrays["domain"], arrays["index"]]).movedim(3, 1) / 255
    )
    np.testing.assert_allclose(arrays["logits"], logits.detach(), atol=1e-4)
    np.testing.assert_allclose(arrays["confidence"], softmax(arrays["logits"], 1).max(1), atol=1e-5)
    assert (arrays["label"] == arrays["index"] % 10).all()
    assert 100 * np.mean(arrays["prediction"] != arrays["label"]) == pytest.approx(
        record["mean_error"]
    )
    nll = log_loss(arrays["label"], softmax(arrays["logits"].astype(float), 1), labels=range(10))
    assert record["metrics"]["nll"] == pytest.approx(nll, rel=1e-4)
    assert "logits" not in saved(run("source")[1])


def test_the_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    labels = rng.choice(6, 3000, p=[0.5, 0.2, 0.1, 0.1, 0.1, 0])
    probs = softmax(rng.normal(size=(3000, 6)) * 2 + 3 * np.eye(6)[labels], 1)
    predicted, confidence = probs.argmax(1), probs.max(1)
    nll = -np.log(probs[range(3000), labels])
    ours = score_all(
        {"label": labels, "prediction": predicted, "confidence": confidence, "nll": nll}
    )
    accuracies, confidences = calibration_curve(predicted == labels, confidence, n_bins=15)
    counts = np.histogram(confidence, 15, (0, 1))[0]
    with pytest.warns(UserWarning, match="classes not in y_true"):
        balanced_accuracy = balanced_accuracy_score(labels, predicted)
    assert ours == pytest.approx(
        {
            "ece": 100 * np.average(abs(accuracies - confidences), weights=counts[counts > 0]),
            "nll": log_loss(labels, probs, labels=range(6)),
            "balanced_error": 100 * (1 - balanced_accuracy),
        }
    )


def test_a_prediction_that_is_not_finite_leaves_no_calibration_and_valid_json(run):
    record, folder, _ = run("source", "MODEL.ARCH net.py:nan_on_fog")
    assert [metrics["ece"] is None for metrics in record["domain_metrics"]] == [True, False]
    assert (saved(folder)["prediction"][:20] == -1).all()
    json.dumps(record, allow_nan=False)


@pytest.mark.parametrize(
    ("method", "words", "passes", "trainable"),
    [
        ("source", "", (1, 0), 0),
        ("tent", "", (1, 1), 28),
        ("tent", "OPTIM.STEPS 2 TEST.PREDICT after", (3, 2), 28),
        ("tent", f"MODEL.ADAPTATION {ROOT}/examples/mean_teacher.py:MeanTeacher", (4, 1), 32),
    ],
)
def test_passes_and_trainable_parameters_are_counted(run, method, words, passes, trainable):
    record, _, _ = run(method, words)
    assert (record["forward_passes"], record["backward_passes"]) == tuple(40 * n for n in passes)
    assert (record["trainable_parameters"], record["images"]) == (trainable, 40)


def test_a_budget_lets_a_method_adapt_only_as_often_as_it_can_afford(run):
    free, afforded, short = (
        run("tent", f"TEST.BATCH_SIZE 2 TEST.BUDGET {budget}")[0] for budget in (0, 2, 1.25)
    )
    assert (afforded["backward_passes"], afforded["metrics"]) == (40, free["metrics"])
    assert (short["forward_passes"], short["backward_passes"]) == (40, 10)


def test_forgetting_is_measured_after_each_domain_and_changes_nothing(run):
    Path("digits.py").write_text("from tests.digits import for_rgb")
    words = f"CORRUPTION.DATASET {ROOT}/examples/worn_digits.py:WornDigits MODEL.INPUT_SIZE 8 "
    words += "CORRUPTION.TYPE faded,smudged CORRUPTION.NUM_EX 32 MODEL.ARCH digits.py:for_rgb"
    plain, tested, gentle = (
        run("tent", f"{words} OPTIM.LR {lr} TEST.FORGETTING {count}")[0]
        for lr, count in ((3, 0), (3, 100), (1e-6, 100))
    )
    assert (tested["domains"], tested["metrics"]["nll"]) == (
        plain["domains"],
        plain["metrics"]["nll"],
    )
    assert tested["forward_passes"] == plain["forward_passes"]
    before, after = (tested["metrics"][name] for name in ("clean_error_before", "clean_error"))
    assert before == gentle["metrics"]["clean_error"] < after - 10
    assert tested["domain_metrics"][1]["clean_error"] == after


def test_a_long_tail_has_its_ratio_and_the_same_head_in_every_domain(command):
    labels = np.arange(5000) % 10
    counts = np.bincount(labels[long_tailed(labels, 100, seed=1)])
    assert sorted(counts, reverse=True) == [round(500 * 100 ** (-k / 9)) for k in range(10)]
    assert (np.bincount(labels[::-1][long_tailed(labels[::-1], 100, seed=1)]) == counts).all()
    words = command("source", "CORRUPTION.IMBALANCE 4")
    cfg = benchmark.load_config(words[1], dict(zip(words[2::2], words[3::2], strict=True)))
    fog = torch.cat([b.labels for b in benchmark.build_stream(cfg) if b.domain == "fog5"])
    assert set(fog.bincount().tolist()) == {1, 2}


LOGGING = """
import logging, cuplot_plugin
class Chatty(cuplot_plugin.Method):
    def loss_calculation(self, stage):
        self.log_scalar("size", len(stage.images))
        self.log_scalar("size", stage.logits.sum() * 0)
        logging.getLogger(__name__).info("by name")
        logging.info("at the root")
        return stage.logits.logsumexp(1).mean()
"""


def test_a_methods_scalars_reach_tensorboard_and_its_logging_reaches_the_log(run):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    Path("chatty.py").write_text(LOGGING)
    for flag in ("", "--rerun"):
        record, folder, _ = run("tent", f"MODEL.ADAPTATION chatty.py:Chatty {flag}")
    board = events.EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
    sizes = [(event.step, event.value) for event in board.Scalars("method/size")]
    assert sizes == [(8, 4), (16, 4), (20, 2), (28, 4), (36, 4), (40, 2)]
    assert board.Scalars("error/running")[-1].value == pytest.approx(record["mean_error"])
    log = (folder / "log.txt").read_text()
    assert (log.count("by name"), log.count("at the root")) == (6, 6)
