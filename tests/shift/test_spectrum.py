import math

import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin.shift.spectrum import BANDS, restore, signature
from tests.shift.photos import photos
from tests.support import assert_same


def test_half_the_contrast_is_a_quarter_of_every_bands_power():
    images = torch.rand(4, 3, 32, 32)
    change = signature(images / 2) - signature(images)
    assert_close(change[..., 1:], torch.full((4, 3, BANDS), math.log(0.25)), atol=0.02, rtol=0)


@pytest.mark.parametrize("side", [32, 96])
def test_restoring_takes_back_a_change_of_contrast_and_colour(side):
    images = photos(32, side=side)
    mean = images.mean((2, 3), keepdim=True)
    faded = (images - mean) * 0.4 + mean + torch.tensor([0.2, 0, -0.1]).view(3, 1, 1)
    shift = (signature(faded) - signature(images)).mean(0)
    assert (restore(faded, shift) - images).abs().mean() < 0.01


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 5, 300), (4, 70, 33), (3, 1, 1)], ids=str)
def test_any_shape_has_a_signature_and_no_shift_changes_nothing(shape):
    images = torch.rand(2, *shape)
    assert signature(images).isfinite().sum() == 2 * 3 * (1 + BANDS)
    assert_same(restore(images, torch.zeros(3, 1 + BANDS)), images)


def test_each_image_may_have_its_own_shift():
    images, shifts = photos(3), torch.randn(3, 3, 1 + BANDS)
    alone = [restore(image[None], shift) for image, shift in zip(images, shifts, strict=True)]
    assert_close(restore(images, shifts), torch.cat(alone))
