"""The baselines against plain loops written from their definitions, and the shared options."""

import math

import pytest
import timm
import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.core import optimiser
from cuplot_plugin.parts.destroy import occlude, shuffle_pixels, shuffle_tiles
from tests.support import assert_same, batches, tiny_net


def entropy_of(logits):
    return torch.distributions.Categorical(logits=logits).entropy()


def shot_im_loss(logits):
    mean = logits.softmax(1).mean(0)
    return entropy_of(logits).mean() + (mean * torch.log(mean + 1e-5)).sum()


def test_source_is_the_model_in_eval_mode_even_after_another_method():
    images, model = batches(1)[0], tiny_net().train()
    adapt(model, "norm_test")(images)
    assert_same(adapt(model, "source")(images), tiny_net()(images))


def test_norm_test_uses_the_batchs_statistics_and_keeps_the_sources():
    images, model = batches(1)[0], tiny_net()
    assert_same(adapt(model, "bntest")(images), tiny_net().train()(images))
    assert_same(model.state_dict(), tiny_net().state_dict())


@pytest.mark.parametrize(
    ("name", "layers", "rate", "loss"),
    [
        ("tent", (1, 4), 1e-3, lambda logits: entropy_of(logits).mean()),
        ("shot_im", (0, 1, 3, 4), 1e-4, shot_im_loss),
    ],
)
def test_a_baseline_is_its_plain_loop(name, layers, rate, loss):
    tta, plain = adapt(tiny_net().double(), name), tiny_net().double().train()
    optimizer = torch.optim.Adam([p for at in layers for p in plain[at].parameters()], rate)
    for images in batches(4).double():
        logits = plain(images)
        optimizer.zero_grad()
        loss(logits).backward()
        optimizer.step()
        assert_close(tta(images), logits)
    assert_close(list(tta.model.parameters()), list(plain.parameters()))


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


def test_prediction_comes_before_or_after_the_update():
    images = batches(1)[0]
    before, after = (
        adapt(tiny_net(), "tent", predict=when, lr=0.1) for when in ("before", "after")
    )
    assert_same(before(images), tiny_net().train()(images))
    assert_same(after(images), before.model(images))


def test_several_steps_predict_before_the_last():
    images, once = batches(1)[0], adapt(tiny_net(), "tent")
    assert_same(adapt(tiny_net(), "tent", steps=3)(images), [once(images) for _ in range(3)][-1])


def test_before_means_before_all_steps_when_it_is_asked_for():
    images = batches(1)[0]
    logits = adapt(tiny_net(), "tent", steps=3, predict="before")(images)
    assert_same(logits, tiny_net().train()(images))


def test_it_resets_after_so_many_updates():
    tta, stream = adapt(tiny_net(), "tent", reset_after_num_updates=2), batches(2)
    first, second = ([tta(images) for images in stream] for _ in range(2))
    assert_same(first, second)
    assert not torch.equal(first[1], tiny_net().train()(stream[1]))


def test_a_window_gathers_single_samples_and_updates_when_renewed():
    samples = batches(1, 4)[0]
    windowed, whole = adapt(tiny_net(), "tent", window_length=3), adapt(tiny_net(), "tent")
    logits = [windowed(sample[None])[0] for sample in samples]
    assert_close(logits[1], whole.model(samples[:2])[1])
    assert_close(logits[2], whole(samples[:3])[2])
    assert_close(logits[3], whole.model(samples[[3, 1, 2]])[0])


def test_a_callers_autocast_does_not_keep_stale_weights():
    ours, callers = adapt(tiny_net(), mixed_precision=True, lr=0.1), adapt(tiny_net(), lr=0.1)
    expected = [ours(images) for images in batches(3)]
    with torch.autocast("cpu"):
        assert_same([callers(images) for images in batches(3)], expected)
    assert expected[0].dtype == torch.bfloat16


@pytest.mark.skipif(not hasattr(torch, "GradScaler"), reason="needs loss scaling on the CPU")
def test_the_cuda_way_of_stepping_saves_its_state(monkeypatch):
    """A fused step and a scaled loss, both of which also run on the CPU."""
    monkeypatch.setattr(optimiser, "_can_fuse", lambda parameters: True)
    monkeypatch.setattr(
        optimiser, "grad_scaler", lambda device, enabled: torch.GradScaler("cpu", 2.0**127)
    )

    def build():
        return adapt(tiny_net().to(memory_format=torch.channels_last), "shot_im", lr=0.01)

    def skipped_updates(tta):
        records = [(tta(images), tta.status().latest)[1] for images in batches(8)]
        return sum(record.skipped_updates for record in records)

    first, second = build(), build()
    assert 0 < skipped_updates(first) < 8  # the scale starts too high, and comes down in silence
    second.load_state_dict(first.state_dict())
    for images in batches(2, seed=2):
        assert_same(second(images), first(images))
    assert_same(second.state_dict(), first.state_dict())
    episodic = adapt(tiny_net(), "shot_im", episodic=True)
    assert 0 < skipped_updates(episodic) < 8  # its resets keep the scale that it has found


def test_a_gradient_that_is_not_finite_is_reported_and_skipped():
    tta = adapt(tiny_net(), "tent")
    tta.model[-1].weight.data[0, 0] = math.nan
    with pytest.warns(RuntimeWarning, match="update was skipped"):
        tta(batches(1)[0])
    assert_same(tta.model[:-1].state_dict(), tiny_net()[:-1].state_dict())
    assert (tta.status().latest.skipped_updates, tta.status().skipped) == (1, 12)
