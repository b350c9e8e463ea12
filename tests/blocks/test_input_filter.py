import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks.input_filter import InputFilter, WideInputFilter
from tests.support import assert_same, batches, tiny_net


def test_the_wide_filter_starts_as_nothing_and_can_undo_low_contrast_and_specks():
    images, wide = batches(1)[0], WideInputFilter(nn.Identity(), torch.empty(0))
    assert_same(wide(images), images)
    mean = images.mean((2, 3), keepdim=True)
    wide.log_gains.data[:8] = math.log(4)
    assert_close(wide(mean + (images - mean) / 4), images)
    wide.log_gains.data[:8], wide.log_gains.data[10] = 0, -math.inf
    speckled = torch.zeros(1, 3, 8, 8)
    speckled[..., 3, 4] = 1
    assert not wide(speckled).any()


def apply_filter(images, brightness=(1, 1, 1), colour=(1, 1, 1)):
    module = InputFilter(nn.Identity(), images)
    with torch.no_grad():
        module.log_gains.copy_(torch.tensor([brightness, colour]).log())
        return module(images)


def test_a_new_filter_changes_nothing():
    images = batches(1)[0]
    assert_same(apply_filter(images), images)
    assert_same(adapt(tiny_net(), "tent", filter_lr=1)(images), adapt(tiny_net(), "tent")(images))


@pytest.mark.parametrize("period", [2, 4, 8])
def test_each_band_scales_a_wave_by_its_formula(period):
    wave = torch.cos(2 * torch.pi * torch.arange(24.0) / period).expand(1, 3, 24, 24)
    b = torch.tensor(torch.pi / period).cos() ** 2  # the response of [1, 2, 1] / 4
    response = 1 + (2 - 1) * (1 - b) ** 2 + (0.5 - 1) * b * (1 - b) + (3 - 1) * (b - b**4)
    assert_close(apply_filter(wave, (2, 0.5, 3))[..., 4:-4], response * wave[..., 4:-4])


def test_brightness_and_colour_are_apart_and_flat_images_stay():
    images, gains = batches(1)[0], (0.2, 3, 0.5)
    grey = images.mean(1, keepdim=True).expand_as(images)
    assert_close(apply_filter(grey, colour=gains), grey)
    assert_close(apply_filter(images - grey, brightness=gains), images - grey)
    flat = torch.rand(2, 3, 1, 1).expand(2, 3, 5, 5)
    assert_close(apply_filter(flat, gains, gains), flat)
