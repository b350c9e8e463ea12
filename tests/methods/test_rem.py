import copy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.methods.rem import class_attention, only_patches
from tests.methods.authors_code import (
    ON_THE_VIT,
    assert_same_predictions,
    load_definitions,
    needs_checkouts,
    pretrained_vit,
)
from tests.methods.plain_loops import STREAM, entropy_of, step
from tests.support import assert_same, tiny_net, tiny_vit


def test_the_class_tokens_attention_is_torchs():
    model, seen = tiny_vit("torchvision"), []
    layer = model.encoder.layers[-1].self_attention
    layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs))
    ours = class_attention(model, STREAM[0])
    assert_close(ours, layer(*seen[0])[1][:, 0, 1:])


def test_dropped_patches_are_unseen():
    for model in map(tiny_vit, ("timm", "torchvision")):
        changed, whole = STREAM[0].clone(), model(STREAM[0])
        changed[:, :, :2] = 0  # the first four patches
        with only_patches(model, torch.arange(4, 16).repeat(12, 1)):
            assert_close(model(changed), model(STREAM[0]))
            assert not torch.allclose(model(changed), whole)


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_rem_is_its_plain_loop(library):
    tta = adapt(tiny_vit(library), "rem", drop=0.2)
    model = copy.deepcopy(tta.model)
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-3)
    for images in STREAM:
        order, views = class_attention(model, images).argsort(1), []
        for kept in (16, 12, 9):
            with only_patches(model, order[:, :kept]):
                views.append(model(images))
        loss = sum(
            F.cross_entropy(views[j], views[i].detach().softmax(1))
            + (entropy_of(views[i]) - entropy_of(views[j]).detach()).relu().mean()
            for i, j in ((0, 1), (0, 2), (1, 2))
        )
        step(optimizer, loss)
        assert_close(tta(images), views[0])
    assert not torch.allclose(tta.predict(STREAM[0]), tiny_vit(library)(STREAM[0]))
    hooked, resumed = (adapt(tiny_vit(library), "rem_curriculum") for _ in range(2))
    hooked(STREAM[0])
    resumed.load_state_dict(hooked.state_dict())
    assert_same(resumed(STREAM[1]), hooked(STREAM[1]))


def test_rem_names_the_models_that_it_takes():
    with pytest.raises(ValueError, match="VisionTransformer of timm or torchvision"):
        adapt(tiny_net(), "rem")


@needs_checkouts
def test_rem_matches_its_authors_code():
    zoo = "rem/imagenet/robustbench/model_zoo"
    classes = ("Attention", "Block", "VisionTransformer", "_init_vit_weights")
    base = load_definitions(f"{zoo}/vision_transformer_rem.py", only=classes).VisionTransformer
    network = load_definitions(
        f"{zoo}/rem_vit.py", only=["vit_rem"], VisionTransformer_REM=base
    ).vit_rem
    model = network(img_size=96, embed_dim=192, num_heads=3, num_classes=100)
    model.load_state_dict(pretrained_vit().state_dict())
    code = load_definitions("rem/imagenet/rem.py", [("tokens = 196", "tokens = 36")])
    optimiser = torch.optim.Adam(code.collect_params(code.configure_model(model)), 1e-3)
    assert_same_predictions(
        "rem", adapt(pretrained_vit(), "rem"), code.REM(model, optimiser), **ON_THE_VIT
    )
