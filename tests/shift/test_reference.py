import json

import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from cuplot_plugin import adapt
from cuplot_plugin.shift.natural import guess_range
from cuplot_plugin.shift.reference import Reference
from tests.shift.photos import dim, photos
from tests.support import assert_same, tiny_net

IMAGES, LABELS = photos(64), torch.zeros(64)


@pytest.mark.parametrize(
    "images",
    [
        TensorDataset(IMAGES),
        TensorDataset(IMAGES, LABELS),
        DataLoader(TensorDataset(IMAGES, LABELS), 20),
        list(IMAGES.split(30)),
        list(IMAGES),
        list(zip(IMAGES, LABELS.tolist(), strict=True)),
        IMAGES.double(),
    ],
    ids=["Dataset", "labelled", "loader", "batches", "images", "pairs", "float64"],
)
def test_any_form_of_the_same_images_gives_the_same_statistics(images):
    expected = Reference.of(tiny_net(), IMAGES).state_dict()
    assert_close(Reference.of(tiny_net(), images).state_dict(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES[:5], "has 5 images"),
        ([], "has 0 images"),
        ("photos/", "gave a str"),
        (IMAGES.numpy(), "gave a ndarray"),
        (IMAGES / 0, "NaN or infinite"),
        (IMAGES.movedim(1, 3), "fails on the reference"),
    ],
)
def test_a_bad_reference_is_named_and_leaves_the_model_as_it_was(images, message):
    model = tiny_net().train()
    with pytest.raises(ValueError, match=message):
        adapt(model, reference_images=images)
    assert model.training
    assert_same(model.state_dict(), tiny_net().state_dict())


@pytest.mark.parametrize("as_loader", [False, True])
def test_a_large_sorted_set_is_read_from_end_to_end(as_loader):
    brightness = torch.linspace(0, 1, 3000).view(-1, 1, 1, 1)
    images = TensorDataset(torch.rand(3000, 3, 4, 4) * 0.01 + brightness)
    reference = Reference.of(tiny_net(), DataLoader(images, 500) if as_loader else images)
    assert (reference.count, reference.mean[0]) == (1000, pytest.approx(0.5 * 3**0.5, abs=0.02))


def test_a_usual_image_lies_at_a_distance_of_about_one():
    reference = Reference.of(tiny_net(), photos(256))
    distances = reference.whiten(reference.signatures(photos(256, seed=1))).square().sum(1)
    assert 0.5 < distances.mean() < 1.3


def test_only_a_real_shift_is_restored():
    reference, images = Reference.of(tiny_net(), photos(256)), photos(64, seed=1)
    assert not reference.shift_to(reference.signatures(images).mean(0), 64).any()
    shift = reference.shift_to(reference.signatures(dim(images)).mean(0), 64)
    before = (dim(images) - images).abs().mean()
    assert (reference.restored(dim(images), shift) - images).abs().mean() < before / 3


def test_a_state_has_the_statistics_and_no_image():
    few, many = (adapt(tiny_net(), reference_images=photos(n)).state_dict() for n in (70, 200))
    assert {key: value.shape for key, value in few.items()} == {k: v.shape for k, v in many.items()}
    restarted = adapt(tiny_net())
    restarted.load_state_dict(many)
    assert_same(restarted.state_dict(), many)


def count_in(tta):
    return tta.get_reference().count


def test_a_given_reference_outlasts_a_states_and_a_checkpoints_does_not():
    stored = Reference.from_note(Reference.of(tiny_net(), IMAGES).note())
    for other, count_after_stored in ((None, 64), (IMAGES[:20], 20)):
        earlier = adapt(tiny_net(), reference_images=other)
        earlier(dim(IMAGES))
        for own, expected in ((IMAGES, 64), (stored, count_after_stored)):
            tta = adapt(tiny_net(), reference_images=own)
            tta.load_state_dict(earlier.state_dict())
            assert count_in(tta) == expected
            tta.reset()
            assert count_in(tta) == 64


def test_a_state_in_other_units_keeps_its_own_reference_until_a_reset():
    state = adapt(tiny_net(), reference_images=IMAGES[:20]).state_dict()
    tta = adapt(tiny_net(), reference_images=IMAGES)
    with pytest.warns(UserWarning, match="keeps its own reference"):
        tta.load_state_dict(state | {"_around_method.reference.to_pixels": torch.eye(4)})
    assert count_in(tta) == 20
    tta.reset()
    assert count_in(tta) == 64


def test_an_episode_keeps_a_loaded_reference():
    tta = adapt(tiny_net(), episodic=True)
    tta.load_state_dict(adapt(tiny_net(), reference_images=IMAGES).state_dict())
    tta(IMAGES)
    assert count_in(tta) == 64


def test_a_note_holds_all_of_it():
    reference = Reference.of(tiny_net(), IMAGES)
    read = Reference.from_note(json.loads(json.dumps(reference.note())))
    assert_same(read.state_dict(), reference.state_dict())


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
def test_the_overshoot_of_a_resize_does_not_change_the_guess_of_black_and_white(black, white):
    resized = black + (white - black) * torch.tensor([-0.05, 1.05])
    assert guess_range(resized).tolist() == [black, white]


def test_black_and_white_are_found_from_all_of_a_references_images():
    images = torch.cat([2 * torch.rand(16, 3, 8, 8) - 1, torch.rand(16, 3, 8, 8)])
    assert Reference.of(tiny_net(), images).pixel_range.tolist() == [-1, 1]
