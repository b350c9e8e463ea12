import pytest
import torch
import torch.nn.functional as F

from cuplot_plugin.blocks.views import flip_and_shift
from tests.support import assert_same


@pytest.mark.parametrize("flip", [False, True])
def test_the_view_is_a_shift_of_up_to_two_pixels_and_perhaps_a_flip(flip):
    image = torch.arange(2 * 6 * 7.0).view(1, 2, 6, 7)
    padded = F.pad(image, (2,) * 4, mode="replicate")[0]
    allowed = [padded[:, y : y + 6, x : x + 7] for y in range(5) for x in range(5)]
    allowed += [view.flip(-1) for view in allowed] if flip else []
    views = flip_and_shift(image.repeat(600, 1, 1, 1), torch.Generator().manual_seed(0), 2, flip)
    assert_same(views.unique(dim=0), torch.stack(allowed).unique(dim=0))
