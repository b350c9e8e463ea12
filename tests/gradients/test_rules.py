"""Each rule against one backward pass per sample, in float64."""

from unittest import mock

import pytest
import timm
import torch
import torchvision
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from cuplot_plugin.base.compat import HAS_CHANNELS_LAST_GROUP_NORM
from cuplot_plugin.gradients.backends import torch_backend
from tests.gradients.layers import STRATEGIES
from tests.gradients.oracle import Around, Lambda, label_loss, oracle, randomised, score, spread

# The real sizes, and ones that send even a small layer down each way of tiling.
TILINGS = [
    {"_NARROW": torch_backend._NARROW},
    {"_PATCH_VALUES": 1, "_PRODUCT_VALUES": 20},
    {"_SMALL_LAYER": 0, "_TILE_VALUES": 150, "_FEW_POSITIONS": 10**6},
    {"_SMALL_LAYER": 0, "_TILE_VALUES": 150, "_FEW_POSITIONS": 0, "_NARROW": 0},
    {"_SMALL_LAYER": 0, "_TILE_VALUES": 1, "_FEW_POSITIONS": 10**6, "_NARROW": 0},
]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("kind", STRATEGIES)
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    data=st.data(),
    count=st.integers(2, 6),
    reference=st.sampled_from(["mean", "sum"]),
    tiling=st.sampled_from(TILINGS),
    channels_last=st.booleans(),
)
def test_a_rule_gives_the_definition(kind, data, count, reference, tiling, channels_last):
    torch.manual_seed(0)
    build, shape = data.draw(STRATEGIES[kind])
    model = randomised(Around(build()).double())
    inputs = torch.randn(count, *shape, dtype=torch.float64)
    if channels_last and (HAS_CHANNELS_LAST_GROUP_NORM or kind != "normalisation"):
        inputs = inputs.movedim(1, -1).contiguous().movedim(-1, 1)
    with mock.patch.multiple(torch_backend, **tiling):
        distances, used = score(model, inputs, reference)
    assert used == {"torch"}
    assert_close(distances, oracle(model, inputs, reference=reference))


def _resnext():
    block = torchvision.models.resnet.Bottleneck
    return torchvision.models.ResNet(block, [1] * 4, 10, groups=4, width_per_group=8)


MODELS = {
    "resnet": lambda: torchvision.models.resnet18(num_classes=10),
    "resnext": _resnext,
    "vit": lambda: timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=10),
    "vit with layer scale and registers": lambda: timm.create_model(
        "vit_tiny_patch16_224", img_size=32, depth=1, init_values=0.5, reg_tokens=2, num_classes=10
    ),
    "convnext": lambda: timm.create_model("convnext_atto", depths=(1, 1, 1, 1), num_classes=10),
    "mobilenet": lambda: timm.create_model("tf_mobilenetv3_small_minimal_100", num_classes=10),
}


@pytest.mark.parametrize("name", MODELS)
def test_real_architectures_need_no_slow_path(name):
    model = randomised(MODELS[name]().double().eval())
    inputs = torch.randn(5, 3, 32, 32, dtype=torch.float64)
    distances, used = score(model, inputs)
    assert used == {"torch"}
    assert_close(distances, oracle(model, inputs))


def test_windows_of_a_swin_count_as_positions_of_their_sample():
    model = timm.models.SwinTransformer(
        32, 4, num_classes=5, embed_dim=8, depths=(2,), num_heads=(2,), window_size=4
    )
    model = randomised(model.double().eval())
    inputs = torch.randn(3, 3, 32, 32, dtype=torch.float64)
    tables = [p for name, p in model.named_parameters() if "bias_table" in name]
    assert_close(score(model, inputs)[0], oracle(model, inputs))
    for table in tables:
        table.requires_grad_(False)
    assert score(model, inputs)[1] == {"torch"}


def test_under_batch_statistics_a_gradient_is_the_samples_share():
    convolution, norm, head = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Linear(12, 4)
    model = randomised(nn.Sequential(convolution, norm, nn.ReLU(True), nn.Flatten(), head).double())
    inputs = torch.randn(6, 2, 4, 4, dtype=torch.float64)
    # Each sample gets its own copy of the weights; its share is the total loss's gradient there.
    own = [p.detach().expand(6, *p.shape).clone().requires_grad_() for p in model.parameters()]
    w, b, gamma, beta, head_w, head_b = own
    y = torch.stack([nn.functional.conv2d(*args) for args in zip(inputs, w, b, strict=True)])
    variance, mean = torch.var_mean(y, (0, 2, 3), correction=0, keepdim=True)
    y = (y - mean) / (variance + norm.eps).sqrt() * gamma[..., None, None] + beta[..., None, None]
    logits = torch.einsum("ni,nci->nc", y.relu().flatten(1), head_w) + head_b
    shares = torch.autograd.grad(label_loss(logits).sum(), own)

    distances, used = score(model, inputs)
    assert used == {"torch"}
    assert_close(distances, spread(torch.cat([share.flatten(1) for share in shares], 1)))
    assert not torch.allclose(distances, oracle(model, inputs), rtol=1e-3)


def test_no_tensor_comes_near_samples_times_parameters():
    model = nn.Sequential(nn.Conv2d(128, 256, 3), nn.Flatten(), nn.Linear(1024, 1000))
    inputs = torch.randn(64, 128, 4, 4)
    with torch.profiler.profile(profile_memory=True) as profile:
        score(model, inputs)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    smallest_layer = 4 * len(inputs) * model[0].weight.numel()
    assert 0 < largest < smallest_layer / 8


def _attending(**call):
    def attend(m, x):
        given = {name: make(x) if callable(make) else make for name, make in call.items()}
        output, weights = m.attention(x, x, x, **given)
        return (
            output
            if weights is None
            else output + weights.square().flatten(1).sum(1)[:, None, None]
        )

    return Lambda(attend, attention=nn.MultiheadAttention(6, 2, batch_first=True))


def _causal(x):
    return torch.ones(5, 5, dtype=torch.bool).triu(1)


def _padding(x):
    return torch.arange(5) > 2 + (x[:, :1, 0] > 0)


ATTENTION = {
    "as torchvision calls it": {"need_weights": False},
    "with its weights": {},
    "with each head's weights": {"average_attn_weights": False},
    "causal": {"attn_mask": _causal, "is_causal": True, "need_weights": False},
    "padded": {"key_padding_mask": _padding, "attn_mask": _causal},
    "biased by head": {"attn_mask": lambda x: (x @ x.mT).repeat_interleave(2, 0)},
}


@pytest.mark.parametrize("name", ATTENTION)
def test_multihead_attention_takes_one_pass(name):
    model = Around(randomised(_attending(**ATTENTION[name]))).double().eval()
    inputs = torch.randn(4, 5, 6, dtype=torch.float64)
    distances, paths = score(model, inputs)
    assert_close(distances, oracle(model, inputs))
    assert paths == {"torch"}


def test_torchvisions_vit_takes_one_pass():
    vit = torchvision.models.VisionTransformer(8, 4, 2, 2, 6, 12, num_classes=3)
    model, inputs = randomised(vit).double().eval(), torch.randn(4, 3, 8, 8, dtype=torch.float64)
    distances, paths = score(model, inputs)
    assert_close(distances, oracle(model, inputs))
    assert paths == {"torch"}
