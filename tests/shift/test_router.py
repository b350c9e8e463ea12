import pytest
import torch

from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import NO_DOMAIN, Router
from tests.shift.photos import dim, noisy, photos
from tests.support import assert_same, tiny_net

REFERENCE = Reference.of(tiny_net(), photos(256))


def routed(router, images, size):
    return torch.cat([router.update(batch, REFERENCE).domains for batch in images.split(size)])


@pytest.mark.parametrize("size", [1, 8, 64])
def test_a_shift_gets_a_domain_and_the_first_clean_image_after_it_has_none(size):
    router, clean = Router(), photos(384, seed=1)
    assert (routed(router, clean[:128], size) == NO_DOMAIN).all()
    (domain,) = routed(router, noisy(clean[128:256]), size)[8:].unique()
    assert domain != NO_DOMAIN
    assert (routed(router, clean[256:], size) == NO_DOMAIN).all()
    assert (routed(router, noisy(clean[:16], seed=1), size) == domain).all()


def test_shifts_in_one_batch_are_told_apart():
    clean = photos(192, seed=1)
    kinds = torch.arange(192) % 3
    mixed = torch.stack([clean, noisy(clean), dim(clean)])[kinds, torch.arange(192)]
    domains = routed(Router(), mixed, 64)[64:]
    found = [domains[kinds[64:] == kind].mode().values.item() for kind in range(3)]
    assert (found[0], len(set(found))) == (NO_DOMAIN, 3)
    assert (domains == torch.tensor(found)[kinds[64:]]).float().mean() > 0.95


def test_the_frames_of_a_video_count_as_one_image():
    router, frames = Router(), noisy(photos(2, seed=1)).repeat_interleave(32, 0)
    routing = router.update(frames, REFERENCE)
    assert (routing.weights.sum(), routing.founded) == (2, [])


def test_one_odd_image_founds_no_domain():
    images = photos(64, seed=1)
    images[40] = torch.rand(3, 32, 32) * 50
    assert (routed(Router(), images, 1) == NO_DOMAIN).all()


def test_assigning_changes_nothing():
    router, images = Router(), noisy(photos(64, seed=1))
    router.update(images, REFERENCE)
    before = {key: value.clone() for key, value in router.state_dict().items()}
    assert (router.assign(images, REFERENCE) == 0).all()
    assert_same(router.state_dict(), before)


def test_a_shift_that_varies_far_more_than_the_reference_gets_a_domain():
    generator = torch.Generator().manual_seed(0)
    reference, size = Reference.of(tiny_net(), photos(256)), len(REFERENCE.mean)
    points = (12 + 4 * torch.randn(64, size, generator=generator)) / size**0.5
    reference.signatures = lambda _: reference.mean + points @ reference.whitening.inverse()
    assert (Router().update(photos(64), reference).domains != NO_DOMAIN).float().mean() > 0.9


def test_a_stored_reference_needs_no_statistics_for_monitoring():
    note = {k: v for k, v in REFERENCE.note().items() if "." not in k and "logit" not in k}
    loaded = Reference.from_note(note)
    assert (loaded.mean.equal(REFERENCE.mean), loaded.detects_drift) == (True, False)
