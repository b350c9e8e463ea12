"""Estimates of accuracy, the fall back to the source model, and the status after a restart."""

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from cuplot_plugin import Adapter, adapt
from tests.digits import CLEAN, IMAGES, TRUTH, error, served, trained
from tests.support import assert_same

USUAL, DARK = (CLEAN[512:], TRUTH[512:]), CLEAN[:512] * 0.2


def accuracy(logits):
    return 1 - error(logits[256:512], TRUTH[256:512]) / 100


@pytest.mark.parametrize("method", ["cuplot_auto", "norm_test"])
@pytest.mark.parametrize("images", [CLEAN[:512], DARK], ids=["clean", "dark"])
def test_accuracy_is_estimated_with_and_without_adapting(images, method):
    tta, source = adapt(trained(), method, reference_images=USUAL), trained()(images)
    logits, status = served(tta, images), tta.status()
    assert status.reference_accuracy == pytest.approx(
        1 - error(trained()(USUAL[0]), USUAL[1]) / 100
    )
    assert status.source_accuracy == pytest.approx(accuracy(source), abs=0.06)
    assert status.adapted_accuracy == pytest.approx(accuracy(logits), abs=0.06)
    changed = (logits.argmax(1) != source.argmax(1))[256:].float().mean()
    assert status.changed_share == pytest.approx(float(changed))


def test_confident_answers_that_a_drift_crowds_into_one_class_are_not_believed():
    model, blank = trained(), 0.05 * torch.rand(256, 1, 8, 8)
    model[-1].bias.data[model(blank).mean(0).argmax()] += 3
    tta = adapt(model, "source", reference_images=USUAL)
    assert served(tta, blank).softmax(1).amax(1).mean() > 0.7
    assert tta.status().source_accuracy < 0.5


def test_labels_count_in_every_form_and_others_are_left_out():
    data, (images, labels) = TensorDataset(*USUAL), USUAL
    pairs = list(zip(images, labels.tolist(), strict=True))
    found = {
        adapt(trained(), reference_images=form).status().reference_accuracy
        for form in (USUAL, data, DataLoader(data, 50), pairs)
    }
    assert len(found) == 1
    assert found.pop() > 0.9
    for form in (images, (images, 0 * labels), [(image, "a.png") for image in images]):
        assert adapt(trained(), reference_images=form).status().reference_accuracy is None
    for wrong in (labels + 1, labels.roll(1), labels - 1):
        with pytest.warns(UserWarning, match="accuracy is not estimated"):
            assert (
                adapt(trained(), reference_images=(images, wrong)).status().reference_accuracy
                is None
            )


def test_watching_a_method_changes_none_of_its_answers():
    plain, watched = (
        adapt(trained(), "cotta", n_augmentations=2),
        adapt(trained(), "cotta", n_augmentations=2, reference_images=USUAL),
    )
    assert_same(served(watched, DARK[:128]), served(plain, DARK[:128]))
    assert watched.status().drifted


class Erratic(Adapter):
    """Adds noise to the logits, for as long as the test says."""

    noise = 2

    def forward_and_adapt(self, images, difficulty=None):
        return self.predict_as_is(images)

    def predict_as_is(self, images):
        return super().predict_as_is(images) + self.noise * torch.randn(len(images), 10)


def test_the_source_model_answers_while_the_evidence_is_against_the_method():
    tta, images = adapt(trained(), Erratic, reference_images=USUAL, fallback=True), CLEAN[:64] * 0.7
    with pytest.warns(RuntimeWarning, match="turned against adapting"):
        logits = served(tta, images, 8)
    expected, status = trained()(images), tta.status()
    assert (status.fallen_back, status.changed_share > 0.2) == (True, True)
    assert_close(logits[32:], expected[32:])
    assert_close(tta.predict(images), expected)
    assert_close(tta.export()(images), expected)
    tta.noise = 0
    served(tta, CLEAN[64:192] * 0.7)
    assert not tta.status().fallen_back


@pytest.mark.filterwarnings("ignore:The evidence has turned")
def test_falling_back_saves_tent_from_sorted_classes_and_keeps_its_gain_under_a_drift():
    labels, order = TRUTH[:512].sort(stable=True)
    errors = [
        error(
            served(
                adapt(trained(), "tent", lr=1, reference_images=USUAL, fallback=on),
                CLEAN[order],
                32,
            ),
            labels,
        )
        for on in (None, True)
    ]
    assert errors[1] < error(trained()(CLEAN[order]), labels) + 2 < errors[0] - 5
    tta = adapt(trained(), "tent", reference_images=USUAL, fallback=True)
    assert_same(served(tta, DARK), served(adapt(trained(), "tent"), DARK))
    with pytest.raises(ValueError, match="needs a reference"):
        adapt(trained(), "tent", fallback=True)


@pytest.mark.parametrize("method", ["cuplot_auto", "tent"])
@pytest.mark.parametrize("nested", [False, True])
def test_a_restart_keeps_the_status_and_goes_on_alike(method, nested):
    tta = adapt(trained(), method, reference_images=USUAL)
    served(tta, DARK[:200])
    # cuplot_auto takes the reference from the state.
    restarted = adapt(trained(), method, reference_images=USUAL if method == "tent" else None)
    saved, loading = (nn.Sequential(one) if nested else one for one in (tta, restarted))
    loading.load_state_dict(safetensors.torch.load(safetensors.torch.save(saved.state_dict())))
    assert restarted.status() == tta.status()
    assert (restarted.status().seen, restarted.status().drifted) == (200, True)
    assert_same(served(restarted, DARK[200:300]), served(tta, DARK[200:300]))
    assert restarted.status() == tta.status()
    tta.reset()
    assert tta.status() == adapt(trained(), method, reference_images=USUAL).status()


def test_a_new_reference_starts_the_monitoring_again_and_keeps_the_counts():
    tta, other = (
        adapt(trained(), reference_images=USUAL),
        adapt(trained(), reference_images=IMAGES[:64]),
    )
    served(tta, DARK[:128])
    other.load_state_dict(tta.state_dict())
    assert (other.status().seen, other.status().drifted) == (128, False)
    served(other, DARK[128:192])
    assert other.status().drifted
