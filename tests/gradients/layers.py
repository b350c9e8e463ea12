"""Hypothesis strategies: each draws a function that builds a layer, and a sample's shape."""

import torch
from hypothesis import strategies as st
from torch import nn

from tests.gradients.oracle import Lambda


def _sizes(axes, least, most):
    return st.tuples(*[st.integers(least, most)] * axes)


@st.composite
def linears(draw):
    tokens = draw(st.lists(st.integers(1, 7), max_size=2))
    inputs, outputs = draw(_sizes(2, 1, 40))
    bias = draw(st.booleans())
    return lambda: nn.Linear(inputs, outputs, bias), (*tokens, inputs)


@st.composite
def products(draw):
    tokens = draw(st.lists(st.integers(1, 7), max_size=2))
    inputs, outputs = draw(_sizes(2, 1, 40))
    product, shape = draw(
        st.sampled_from(
            [
                (lambda m, x: x @ m.weight, (inputs, outputs)),
                (lambda m, x: torch.matmul(x, m.weight.T), (outputs, inputs)),
            ]
        )
    )
    return lambda: Lambda(product, weight=torch.randn(shape)), (*tokens, inputs)


@st.composite
def convolutions(draw):
    axes = draw(st.sampled_from([1, 2, 2, 2, 3]))
    groups, per_group, outputs = draw(
        st.sampled_from([(1, 3, 5), (1, 17, 20), (1, 1, 1), (4, 5, 2), (2, 1, 3), (6, 1, 1)])
    )
    kernel, dilation = draw(_sizes(axes, 1, 3)), draw(_sizes(axes, 1, 2))
    padding = draw(st.sampled_from(["same", "valid"]) | _sizes(axes, 0, 3))
    stride = 1 if padding == "same" else draw(_sizes(axes, 1, 3))
    spare = draw(_sizes(axes, 0, 6 if axes < 3 else 2))
    sides = [d * (k - 1) + 1 + more for d, k, more in zip(dilation, kernel, spare, strict=True)]
    bias, mode = draw(st.booleans()), draw(st.sampled_from(["zeros", "zeros", "replicate"]))
    kind = getattr(nn, f"Conv{axes}d")
    channels = (groups * per_group, groups * outputs)
    return (
        lambda: kind(*channels, kernel, stride, padding, dilation, groups, bias, mode),
        (channels[0], *sides),
    )


@st.composite
def normalisations(draw):
    groups, per_group = draw(_sizes(2, 2, 4))
    channels = groups * per_group
    sides = draw(st.lists(st.integers(3, 5), min_size=1, max_size=3))
    shape = (channels, *sides)
    trailing = shape[-draw(st.integers(1, len(shape))) :]
    axes = len(sides)
    builders = [
        lambda: getattr(nn, f"BatchNorm{axes}d")(channels).eval(),
        lambda: getattr(nn, f"InstanceNorm{axes}d")(channels, affine=True),
        lambda: getattr(nn, f"InstanceNorm{axes}d")(channels, 1e-5, 0.1, True, True).eval(),
        lambda: nn.GroupNorm(groups, channels),
        lambda: nn.LayerNorm(trailing),
        lambda: nn.LayerNorm(trailing, bias=False),
    ]
    if hasattr(nn, "RMSNorm"):
        builders.append(lambda: nn.RMSNorm(trailing, eps=1e-5))
    return draw(st.sampled_from(builders)), shape


@st.composite
def broadcasts(draw):
    shape = tuple(draw(st.lists(st.integers(2, 6), min_size=1, max_size=3)))
    own = (1, *(size if draw(st.booleans()) else 1 for size in shape))
    own = own[draw(st.integers(0, len(own))) :]
    functions = [
        lambda m, x: x + m.p,
        lambda m, x: m.p * x,
        lambda m, x: torch.mul(x, m.p.reshape(-1).view(own)),
        lambda m, x: x * m.p.expand(len(x), *shape),
    ]
    function = draw(st.sampled_from(functions))
    return lambda: Lambda(function, p=torch.randn(own)), shape


STRATEGIES = {
    "linear": linears(),
    "product": products(),
    "convolution": convolutions(),
    "normalisation": normalisations(),
    "broadcast": broadcasts(),
}
