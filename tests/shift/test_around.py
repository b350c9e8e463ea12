"""Restoration and the temporal prior, round our methods and a user's."""

import warnings

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import cuplot_plugin
from cuplot_plugin import Adapter, adapt, option
from cuplot_plugin.shift.natural import natural_signature
from cuplot_plugin.shift.spectrum import restore, signature
from tests.digits import CLEAN, FADED, IMAGES, error, served, trained
from tests.shift.photos import noisy, photos
from tests.support import ROOT, assert_same, tiny_net
from tests.variants import assert_is_plain

RESTORE = {"reference_images": IMAGES[:256], "restore": True}


@pytest.mark.parametrize(
    "method", ["source", "tent", "shot_im", f"{ROOT}/examples/margin.py:Margin"]
)
def test_any_method_gets_restored_images_under_a_shift_and_clean_ones_as_they_are(method):
    plain, restoring = adapt(trained("group"), method), adapt(trained("group"), method, **RESTORE)
    assert_same(served(restoring, CLEAN[:128]), served(plain, CLEAN[:128]))
    assert error(served(restoring, FADED)) < 0.6 * error(trained("group")(FADED))


def test_predict_the_export_and_a_loaded_state_all_restore():
    tta, other = (adapt(trained(), "source", **RESTORE) for _ in range(2))
    served(tta, FADED[:256])
    other.load_state_dict(tta.state_dict())
    mixed, exported = torch.cat([FADED[256:288], CLEAN[:32]]), tta.export()
    expected = tta.predict(mixed)
    assert not torch.allclose(expected[:32], trained()(mixed[:32]), atol=0.1)
    assert_close(expected[32:], trained()(mixed[32:]))
    assert_same(other.predict(mixed), expected)
    assert_is_plain(exported)
    assert_close(exported(mixed), expected, atol=1e-4, rtol=0)


def test_photographs_are_restored_without_a_reference_and_clean_ones_hardly_change():
    tta = adapt(nn.Flatten(), "source", restore=True, assume_photos=True)
    clean = photos(256).clamp(0, 1)
    gap = signature(clean).mean(0) - natural_signature(clean, torch.tensor([0, 1]))[0].view(3, -1)
    clean = restore(clean, gap).clamp(0, 1)  # These follow the formula.
    assert (tta(clean) - clean.flatten(1)).abs().mean() < 0.02
    shifted = noisy(clean).clamp(0, 1)
    before, after = ((x.flatten(1) - clean.flatten(1)) for x in (shifted, tta(shifted)))
    assert after.square().mean() < 0.6 * before.square().mean()
    assert_close(tta.export()(shifted), tta.predict(shifted), atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [RESTORE, {"restore": True, "assume_photos": True}])
def test_restored_pixels_stay_between_black_and_white_as_roid_needs(options):
    tta = adapt(nn.Flatten(), "source", **options)
    restored = tta(FADED[:256])
    assert not torch.allclose(restored, FADED[:256].flatten(1), atol=0.05)
    for pixels in (restored, tta.export()(FADED[:256])):
        assert 0 <= pixels.min() < pixels.max() <= 1
    assert adapt(trained(), "roid", **options)(FADED[:256]).isfinite().all()


def test_an_export_has_the_statistics_of_restored_images():
    tta = adapt(trained(), "norm_test", **RESTORE)
    tta(FADED[:256])
    gaps = (tta.export()(FADED[:256]) - tta.predict(FADED[:256])).abs().amax(1)
    assert (
        gaps.median() < 0.1
    )  # A few images go to the source model, and are not in the statistics.


@pytest.mark.parametrize(
    ("options", "is_kept"), [({"reset_after_num_updates": 1}, True), ({"episodic": True}, False)]
)
def test_a_methods_own_reset_keeps_the_domains_and_an_episode_does_not(options, is_kept):
    tta = adapt(trained(), "tent", **RESTORE, **options)
    tta(FADED[:64]), tta(CLEAN[:64])
    assert tta.state_dict()["_around_method.router.counts"].any() == is_kept


def test_a_state_loads_with_or_without_these_options():
    plain, both = adapt(trained(), "tent"), adapt(trained(), "tent", temporal=True, **RESTORE)
    both(FADED[:64])
    plain.load_state_dict(both.state_dict())
    assert_same(plain.model.state_dict(), both.model.state_dict())
    plain(FADED[:64])
    both.load_state_dict(plain.state_dict())
    assert_same(plain.model.state_dict(), both.model.state_dict())


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="needs a reference"):
        adapt(tiny_net(), "tent", restore=True)
    with pytest.raises(ValueError, match="takes floating-point images"):
        adapt(nn.Linear(4, 5), "source", restore=True, reference_images=torch.rand(32, 4))(
            torch.rand(8, 4)
        )
    with warnings.catch_warnings(action="error"):
        adapt(tiny_net(), restore=True, temporal=True)


def test_a_users_own_option_may_be_called_restore():
    class Mine(Adapter):
        class Options(cuplot_plugin.Options):
            restore: float = option(0.0)

    tta = adapt(tiny_net(), Mine, restore=0.5)
    assert (tta.options.restore, tta.setting("TEST.RESTORE")) == (0.5, False)
