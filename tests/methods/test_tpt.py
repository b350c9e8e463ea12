import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import entropy
from cuplot_plugin.blocks.augmix import resized_crops
from cuplot_plugin.models.preprocess import InputFormat, Preprocessed
from tests.support import (
    ANIMALS,
    QUICK,
    assert_same,
    batches,
    clip_tokenizer,
    tiny_clip,
    tiny_net,
    tiny_open_clip,
)


def tuned_logits(views, steps):
    """Follow the paper with open_clip's own model, whose prompts have all their padding."""
    clip = tiny_open_clip().requires_grad_(False)
    tokens = clip_tokenizer()([f"a photo of a {name}.".replace("_", " ") for name in ANIMALS])
    context = clip.token_embedding(tokens[0, 1:5]).requires_grad_()
    clip.token_embedding.register_forward_hook(
        lambda _, __, x: torch.cat([x[:, :1], context.expand(5, -1, -1), x[:, 5:]], 1)
    )
    optimizer = torch.optim.AdamW([context], 5e-3)
    selected = entropy(clip.get_logits(views, tokens)[0]).argsort()[:2]
    for _ in range(steps):
        mean = clip.get_logits(views[selected], tokens)[0].softmax(1).mean(0)
        optimizer.zero_grad()
        (-mean @ mean.log()).backward()
        optimizer.step()
    return clip.get_logits(views[:1], tokens)[0][0]


@pytest.mark.parametrize("steps", [1, 2])
def test_each_image_tunes_the_initial_prompt_on_its_most_confident_views(steps):
    images, draws = batches(1, 2)[0], torch.Generator().manual_seed(1)
    tta = adapt(tiny_clip(), "tpt", n_augmentations=8, selection_p=0.25, steps=steps)
    for image, logits in zip(images, tta(images), strict=True):
        views = torch.cat([image[None], resized_crops(image, 7, draws)])
        assert_close(logits, tuned_logits(views, steps), atol=1e-4, rtol=0)
        assert not torch.allclose(logits, tuned_logits(views, 0), atol=1e-2)
    assert_close(tta.predict(images), tiny_clip()(images))


def test_classes_that_are_ruled_out_do_not_enter_the_loss():
    masked, narrow = Preprocessed(tiny_clip(), InputFormat()), tiny_clip()
    masked.keep_only([0, 1, 2])
    narrow.text.class_names = narrow.text.class_names[:3]
    narrow.class_vectors = narrow.class_vectors[:3]
    logits = (adapt(model, "tpt", **QUICK["tpt"])(batches(1, 2)[0]) for model in (masked, narrow))
    assert_close(*logits, atol=1e-4, rtol=0)


def test_a_context_without_words_is_random_and_seeded():
    first, second = (adapt(tiny_clip(), "tpt", ctx_init="", n_ctx=3).context for _ in range(2))
    assert first.shape == (3, 8)
    assert_same(first, second)
    assert F.pdist(first).min() > 0


def test_another_model_is_refused():
    with pytest.raises(ValueError, match=r"needs a CLIP.*MODEL\.USE_CLIP"):
        adapt(tiny_net(), "tpt")
