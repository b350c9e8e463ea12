"""Models whose logits are a product with class vectors. CLIP's weights here are random."""

import pytest
import torch
import torch.nn.functional as F
from open_clip.model import CLIP
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt, gradient_distance
from cuplot_plugin.base.find_head import find_head
from cuplot_plugin.blocks.losses import entropy
from tests.gradients.oracle import Lambda
from tests.support import GENERAL, QUICK, batch_result, batches, tiny_net

TOWERS = {
    "vit": {"layers": 2, "width": 16, "head_width": 8, "patch_size": 8, "image_size": 32},
    "resnet": {"layers": (1, 1, 1, 1), "width": 4, "head_width": 32, "image_size": 32},
}
IMAGES = torch.rand(2, 12, 3, 32, 32, generator=torch.Generator().manual_seed(0))


class ZeroShot(nn.Module):
    def __init__(self, tower):
        super().__init__()
        torch.manual_seed(0)
        text = {"context_length": 4, "vocab_size": 9, "width": 8, "heads": 2, "layers": 1}
        self.clip = CLIP(8, TOWERS[tower], text).eval()
        with torch.no_grad():
            self.vectors = self.clip.encode_text(torch.randint(9, (5, 4)), normalize=True)

    def forward(self, images):
        features = self.clip.encode_image(images, normalize=True)
        return self.clip.logit_scale.exp() * features @ self.vectors.T


# CLIP's random weights give unconfident predictions, which these options let through the filters.
UNFILTERED = {
    "deyo": {"margin": 1, "plpd": -1},
    "eata": {"margin_e0": 1, "d_margin": 1},
    "pl": {"threshold": 0},
    "rdumb": {"margin_e0": 1, "d_margin": 1},
    "sar": {"margin_e0": 1},
}


@pytest.mark.parametrize(
    ("name", "tower"),
    [
        (name, tower)
        for name in GENERAL
        for tower in TOWERS
        if (name, tower) != ("norm_test", "vit")
    ],
)
def test_every_method_adapts_clip(name, tower):
    model = ZeroShot(tower)
    with torch.no_grad():
        # Random class vectors would put every image in one class, which gives nothing to learn.
        features = model.clip.encode_image(IMAGES[0], normalize=True)
        model.vectors = F.normalize(features - features.mean(0))[:5]
        model.vectors -= (model.vectors @ features.mean(0))[:, None] * features.mean(0)
        unadapted = model(IMAGES[1])
    tta = adapt(model, name, **QUICK.get(name, {}) | UNFILTERED.get(name, {}))
    logits = torch.stack([tta(images) for images in IMAGES])
    assert logits.shape == (2, 12, 5)
    assert logits.isfinite().all()
    if name == "cuplot_auto":  # It measures the shift, and decides for itself whether to adapt.
        assert tta.status().shift is not None
    else:
        assert torch.allclose(logits[1], unadapted, rtol=0, atol=1e-5) == (name == "source")
        assert (tta.status().learned > 0) == (name not in ("lame", "norm_test", "source"))


def test_norm_test_refuses_clips_transformer():
    with pytest.raises(ValueError, match="no BatchNorm"):
        adapt(ZeroShot("vit"), "norm_test")


@pytest.mark.filterwarnings("error")  # the slow path warns
def test_the_score_of_clips_image_tower_is_the_definitions():
    model, images = ZeroShot("vit").double(), IMAGES[0].double()
    model.vectors = model.vectors.double()
    model.requires_grad_(False).clip.visual.requires_grad_()
    fast, exact = (gradient_distance(model, images, entropy, exact=e) for e in (False, True))
    assert_close(fast, exact)


PRODUCTS = {
    "matmul": lambda m, x: m.body(x) @ m.vectors.T + m.bias,
    "transposed": lambda m, x: (m.vectors @ m.body(x).T).T + m.bias,
    "einsum": lambda m, x: torch.einsum("nr,cr->nc", m.body(x), m.vectors) + m.bias,
    "linear": lambda m, x: F.linear(m.body(x), m.vectors, m.bias),
}


def with_product(form):
    model = tiny_net().double()
    return Lambda(PRODUCTS[form], body=model[:-1], vectors=model[-1].weight, bias=model[-1].bias)


@pytest.mark.parametrize("form", PRODUCTS)
@pytest.mark.parametrize("name", ["cuplot", "shot_im", "t3a", "tsd", "neo", "zerosiam"])
def test_a_product_is_adapted_as_the_layer_that_it_equals(name, form):
    options = {"parameters": "norm"} if name == "cuplot" else {}
    ours, layer = (adapt(m, name, **options) for m in (with_product(form), tiny_net().double()))
    for images in batches(3).double():
        assert_close(ours(images), layer(images))


def test_the_score_over_the_head_is_over_the_class_vectors():
    vectors, model = tiny_net()[-1].weight.detach(), tiny_net()
    model[-1].bias = None
    product = Lambda(lambda m, x: m.body(x) @ vectors.T, body=tiny_net()[:-1])
    ours, layer = (adapt(m, "cuplot", parameters="head", stages=3) for m in (product, model))
    results = [batch_result(tta, batches(1)[0]) for tta in (ours, layer)]
    assert_close(*(result.admissions[0].ranking for result in results))


def test_clips_temperature_stays_fixed_with_its_head():
    model = ZeroShot("vit")
    assert [*find_head(model, IMAGES[0]).others] == ["clip.logit_scale"]
    adapt(model, "shot_im")(IMAGES[0])
    assert_close(model.clip.logit_scale, ZeroShot("vit").clip.logit_scale)
    assert not torch.equal(model.clip.visual.proj, ZeroShot("vit").clip.visual.proj)


def test_t3a_cannot_export_its_prototypes_into_a_product():
    tta = adapt(with_product("matmul"), "t3a")
    tta(batches(1)[0].double())
    with pytest.raises(ValueError, match=r"Serve with predict"):
        tta.export()
