import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.plain_loops import STREAM, float64_net


def test_lame_reaches_the_fixed_point():
    model, images = float64_net(), STREAM[0]
    unit = F.normalize(model[:-1](images))
    distances = (unit[:, None] - unit).norm(dim=2)
    affinity = (-(distances**2) / 2 / distances.sort().values[:, 4].mean() ** 2).exp()
    chances = adapt(float64_net(), "lame")(images).exp()
    expected = (model(images).log_softmax(1) + affinity @ chances).softmax(1)
    assert_close(chances, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(chances, model(images).softmax(1), atol=0.01)
