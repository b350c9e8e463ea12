import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks.augmix import augmix, padded_crops, resized_crops
from tests.support import assert_same, batches, tiny_net


class WithPrior(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        variance, mean = torch.var_mean(x.detach(), (0, 2, 3))
        layer = self.layer
        mean, variance = 0.9 * layer.running_mean + 0.1 * mean, 0.9 + 0.1 * variance
        return F.batch_norm(x, mean, variance, layer.weight, layer.bias)


@pytest.mark.parametrize(("side", "crops"), [(8, padded_crops), (40, resized_crops)])
def test_each_image_trains_a_new_source_model_on_its_marginal_entropy(side, crops):
    images, draws = torch.rand(2, 3, side, side), torch.Generator().manual_seed(1)
    tta = adapt(tiny_net(), "memo", n_augmentations=3, lr=0.05, steps=2)
    for image, logits in zip(images, tta(images), strict=True):
        model = tiny_net()
        model[1], model[4] = WithPrior(model[1]), WithPrior(model[4])
        optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, nesterov=True)
        for _ in range(2):
            mean = model(augmix(crops(image, 3, draws), draws)).softmax(1).mean(0)
            optimizer.zero_grad()
            (-mean @ mean.log()).backward()
            optimizer.step()
        assert_close(logits, model(image[None])[0], atol=1e-4, rtol=0)
    assert_same(tta.model.state_dict(), tiny_net().state_dict())
    assert tta.status().learned == 2


def test_a_layer_with_one_value_for_a_channel_keeps_the_sources_statistics():
    model = tiny_net().insert(8, nn.BatchNorm1d(32))
    assert adapt(model, "memo", n_augmentations=2)(batches(1, 1)[0]).isfinite().all()


def test_normalised_images_are_refused():
    with pytest.raises(ValueError, match=r"MEMO changes colours.*Normalise inside the model"):
        adapt(tiny_net(), "memo")(batches(1)[0] * 4 - 2)


def test_views_differ_and_stay_in_range():
    image, draws = torch.rand(3, 20, 30), torch.Generator().manual_seed(0)
    views = augmix(resized_crops(image, 16, draws), draws)
    assert views.shape == (16, 3, 20, 30)
    assert 0 <= views.min() <= views.max() <= 1 + 1e-6
    assert len(views.mean((1, 2, 3)).unique()) == 16
