import math

import pytest
import timm
import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.methods.deyo import occlude, shuffle_pixels, shuffle_tiles
from tests.methods.plain_loops import entropy_of
from tests.support import assert_same, batches, tiny_net


def test_deyo_is_its_plain_loop():
    tta, plain = adapt(tiny_net().double(), "deyo"), tiny_net().double().train()
    optimizer = torch.optim.Adam([*plain[1].parameters(), *plain[4].parameters()], 1e-3)
    generator, counts = torch.Generator().manual_seed(1), []
    for images in batches(3, 24).double():
        logits = plain(images)
        sure = [i for i in range(24) if entropy_of(logits[i]) < 0.5 * math.log(5)]
        shapeless = plain(shuffle_tiles(images[sure], 4, generator)).softmax(1)
        terms = []
        for p, h, other in zip(
            logits[sure].softmax(1), entropy_of(logits[sure]), shapeless, strict=True
        ):
            if (lost := (p.max() - other[p.argmax()]).item()) > 0.2:
                terms.append((math.exp(0.4 * math.log(5) - h.item()) + math.exp(lost)) * h)
        counts.append((len(terms), len(sure)))
        optimizer.zero_grad()
        torch.stack(terms).mean().backward()
        optimizer.step()
        assert_close(tta(images), logits)
    assert any(0 < kept < sure < 24 for kept, sure in counts)  # both filters were at work
    assert_close(list(tta.model.parameters()), list(plain.parameters()))


def test_deyo_leaves_the_top_layers_alone():
    vit = timm.models.VisionTransformer(8, 4, embed_dim=4, depth=12, num_heads=1)
    for model, last in ((vit, "blocks.8.norm2.bias"), (timm.create_model("resnet10t"), "layer3")):
        adapt(model, "deyo")
        assert [n for n, p in model.named_parameters() if p.requires_grad][-1].startswith(last)


def test_shapes_are_destroyed_as_described():
    images, generator = torch.arange(2 * 2 * 16.0).view(2, 2, 4, 4), torch.Generator()

    def tiles(x):
        return sorted(
            x.unfold(1, 2, 2).unfold(2, 2, 2).permute(1, 2, 0, 3, 4).reshape(4, -1).tolist()
        )

    shuffled = shuffle_tiles(images, 2, generator.manual_seed(0))
    assert [tiles(image) for image in shuffled] == [tiles(image) for image in images]
    assert not torch.equal(shuffled[1] - 32, shuffled[0])  # each image has its own permutation
    assert shuffle_tiles(torch.rand(2, 3, 7, 9), 2, generator).shape == (2, 3, 7, 9)
    pixels = shuffle_pixels(images, generator)
    assert not torch.equal(pixels, images)
    assert torch.equal(pixels.flatten(2).sort().values, images.flatten(2))
    assert occlude(images, 0, 1, 2)[0, 0, 1].tolist() == [4, 7.5, 7.5, 7]
    with pytest.raises(ValueError, match="OCCLUSION_SIZE"):
        occlude(images, 56, 56, 112)


def test_a_filter_that_leaves_nothing_takes_no_step():
    tta = adapt(tiny_net(), "deyo_curriculum", plpd=1)
    tta(batches(1)[0])
    assert_same(tta.model.state_dict(), tiny_net().state_dict())
    assert not tta.get_updater().optimizer.state


def test_deyo_filters_within_the_admitted_samples():
    tta = adapt(tiny_net(), "deyo_curriculum", criterion="sequential", margin=9, plpd=-9)
    sizes, reached = [], []

    def watch(_, inputs, logits):
        sizes.append(len(logits))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: reached.append(gradient.any(1).tolist()))

    tta(batches(1)[0])  # which has trial passes too
    tta.model.register_forward_hook(watch)
    tta(batches(1)[0])
    assert sizes == [12, 6, 12, 12]  # the batch, and then the shuffled tiles of the admitted
    assert reached == [[True] * 6 + [False] * 6, [True] * 12]
