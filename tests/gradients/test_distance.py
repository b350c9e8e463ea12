"""Models that no rule may be trusted on, and what `gradient_distance` promises."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from cuplot_plugin import gradient_distance
from tests.gradients.oracle import (
    Around,
    Lambda,
    label_loss,
    oracle,
    per_sample_gradients,
    randomised,
    score,
    spread,
)

N = 4  # samples, tokens and features alike, so that no shape gives a layout away


def linear():
    return nn.Linear(N, N)


def attention(**options):
    return nn.MultiheadAttention(N, 2, batch_first=True, **options)


def tied():
    first, second = linear(), linear()
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second)


def scripted():
    if not hasattr(torch.jit, "script"):
        pytest.skip("this torch has no TorchScript")
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(nn.Sequential(linear(), nn.BatchNorm1d(N).eval()))


def old_weight_norm():
    with warnings.catch_warnings(action="ignore"):
        return nn.utils.weight_norm(linear())


class Doubled(nn.Linear):
    def forward(self, x):
        return F.linear(x, 2 * self.weight, self.bias)


class OwnBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x)
        return F.linear(x, weight)

    @staticmethod
    def backward(ctx, grad):
        return None, 3 * grad.flatten(0, 1).T @ ctx.saved_tensors[0].flatten(0, 1)


def _of(function, **parts):
    return lambda: Lambda(function, a=linear(), **{k: make() for k, make in parts.items()})


HARD = {
    "called twice": _of(lambda m, x: m.a(m.a(x).tanh())),
    "tied weights": tied,
    "weight also used bare": _of(lambda m, x: m.a(x) @ m.a.weight),
    "parametrised": lambda: parametrizations.weight_norm(linear()),
    "old weight norm": old_weight_norm,
    "subclass": lambda: Doubled(N, N),
    "sequence first": _of(lambda m, x: m.a(x.transpose(0, 1)).transpose(0, 1)),
    "samples reversed": _of(lambda m, x: m.a(x.flip(0)).flip(0)),
    "two views joined": _of(lambda m, x: sum(m.a(torch.cat([x, x.flip(1)])).chunk(2))),
    "tokens folded into rows": _of(lambda m, x: m.a(x.flatten(0, 1)).view_as(x)),
    "layer on a constant": _of(lambda m, x: x * m.a(torch.eye(N).to(x))),
    "learned queries": _of(lambda m, x: x @ m.a(m.q), q=lambda: torch.randn(N, N)),
    "own batch statistics": _of(lambda m, x: (y := m.a(x)) - y.mean(0)),
    "in place on a view": _of(lambda m, x: m.a(x).relu_()),
    "in place on the output": _of(lambda m, x: m.a(x[:, 0]).mul_(3).add_(x[:, 1])),
    "unused layer": _of(lambda m, x: m.a(x), b=linear),
    "discarded call": _of(lambda m, x: (m.a(x * 2), m.a(x))[1]),
    "weight as scale and shift": _of(lambda m, x: F.layer_norm(x, (N,), m.a.bias, m.a.bias)),
    "scale expanded by hand": _of(lambda m, x: x * m.a.bias.expand(1, N, N)),
    "scaled addition": _of(lambda m, x: torch.add(x, m.a.bias, alpha=3)),
    "custom backward": _of(lambda m, x: OwnBackward.apply(x, m.a.weight)),
    "attention": lambda: nn.TransformerEncoderLayer(N, 2, 8, 0.0, batch_first=True),
    "cross-attention": _of(lambda m, x: m.b(x, m.a(x), x)[0], b=attention),
    "attention with a key of its own": _of(
        lambda m, x: m.b(x, x, x)[0], b=lambda: attention(add_bias_kv=True)
    ),
    "attention across samples": _of(
        lambda m, x: m.b(x, x, x)[0], b=lambda: nn.MultiheadAttention(N, 2)
    ),
    "checkpointed attention": _of(
        lambda m, x: checkpoint(lambda y: m.b(y, y, y)[0], m.a(x), use_reentrant=False), b=attention
    ),
    "recurrent": _of(lambda m, x: m.b(x)[0], b=lambda: nn.GRU(N, N, batch_first=True)),
    "transposed convolution": lambda: nn.ConvTranspose1d(N, 3, 2, 2),
    "PReLU": lambda: nn.Sequential(linear(), nn.PReLU(N)),
    "TorchScript": scripted,
    "checkpointed": _of(lambda m, x: checkpoint(m.a, m.b(x), use_reentrant=False), b=linear),
    "DataParallel": lambda: nn.DataParallel(linear(), device_ids=None).cpu(),
}


@pytest.mark.parametrize("reference", ["mean", "sum"])
@pytest.mark.parametrize("name", HARD)
def test_no_model_is_refused_or_mis_scored(name, reference):
    if name == "DataParallel" and torch.cuda.is_available():
        pytest.skip("DataParallel would move the layer to the GPU")
    model, inputs = Around(HARD[name]()).double(), torch.randn(N, N, N, dtype=torch.float64)
    distances = gradient_distance(model, inputs, label_loss, reference)
    assert_close(distances, oracle(model, inputs, reference=reference))


def test_the_slow_path_says_which_parameter_needs_it():
    with pytest.warns(UserWarning, match=r"fits layer\.0\.weight \(1 parameters"):
        gradient_distance(Around(tied()), torch.randn(N, N), label_loss)


def test_a_layer_behind_a_closed_gate_is_not_trusted_once_it_opens():
    inner = HARD["two views joined"]()
    model = Around(Lambda(lambda m, x: m.inner(x) * m.gate, inner=inner, gate=torch.zeros(N)))
    inputs = torch.randn(N, N, N)
    for gate, paths in ((0, {"torch"}), (1, {"torch", "per-sample"})):
        model.layer.gate.data.fill_(gate)
        distances, used = score(model, inputs)
        assert used == paths
        assert_close(distances, oracle(model, inputs))


def test_a_layer_that_the_probed_samples_never_reach_is_still_scored():
    model = Around(Lambda(lambda m, x: m.a(x) * (x[:, :1] > 50), a=linear()))
    inputs = torch.randn(6, N)
    inputs[4:] = torch.tensor([[60.0, -60, 0, 1], [70, -70, 1, 0]])
    model.layer.a.weight.data[:, :2] = 0.01
    assert_close(gradient_distance(model, inputs, label_loss), oracle(model, inputs))


def test_a_layout_is_found_again_when_the_modes_change():
    model = Around(Lambda(lambda m, x: (y := m.a(x)) - m.training * y.mean(0), a=linear()))
    inputs = torch.randn(5, N)
    for training in (False, True):
        distances = gradient_distance(model.train(training), inputs, label_loss)
        assert_close(distances, oracle(model, inputs))


def test_a_model_that_sorts_its_rows_is_seen_through_on_a_sorted_batch():
    def forward(m, x):
        order = x[:, 0].argsort(stable=True)
        return m.a(x[order])[order.argsort()]

    model, inputs = Lambda(forward, a=linear()), torch.randn(6, N).sort(0).values
    for batch in (inputs, inputs.flip(0)):
        assert_close(gradient_distance(model, batch, label_loss), oracle(model, batch))


def test_a_model_may_return_more_than_logits_and_change_its_input():
    model = Lambda(lambda m, x: {"logits": m.a(x.mul_(2)), "steps": 3}, a=linear())
    inputs = torch.randn(5, N)
    expected = oracle(model.a, 2 * inputs)
    for _ in range(2):
        assert_close(gradient_distance(model, inputs, lambda y: label_loss(y["logits"])), expected)


def test_a_model_for_one_batch_size_only():
    model = Lambda(lambda m, x: m.a(x.view(6, N)), a=linear())
    inputs = torch.randn(6, 2, 2)
    assert_close(gradient_distance(model, inputs, label_loss), oracle(model, inputs))


def test_re_entrant_checkpointing():
    plain = Lambda(lambda m, x: m.a(m.b(x)), a=linear(), b=linear())
    model = Lambda(lambda m, x: checkpoint(m.a, m.b(x), use_reentrant=True), a=plain.a, b=plain.b)
    inputs = torch.randn(5, N)
    assert_close(gradient_distance(model, inputs, label_loss), oracle(plain, inputs))
    assert all(parameter.grad is None for parameter in model.parameters())


def test_an_input_that_changes_afterwards_is_not_read():
    # Under autocast the layer keeps a copy of its input, so PyTorch allows this change.
    model = Lambda(lambda m, x: m.a(y := x.clone()) + y.mul_(5), a=linear())
    inputs = torch.randn(5, N)
    with torch.autocast("cpu"):
        distances, expected = gradient_distance(model, inputs, label_loss), oracle(model, inputs)
    assert_close(distances, expected, rtol=0.02, atol=0)


def batch_norm_net():
    layers = [nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.Flatten(), nn.Linear(12, 4)]
    return randomised(nn.Sequential(*layers)), torch.randn(6, 2, 4, 4)


@pytest.mark.parametrize("buffers_dropped", [False, True])
def test_exact_follows_batch_statistics(buffers_dropped):
    model, inputs = batch_norm_net()
    if buffers_dropped:  # the host benchmark's way: batch statistics in eval mode
        model.eval()
        model[1].running_mean = model[1].running_var = None
    distances = gradient_distance(model, inputs, label_loss, "sum", exact=True)
    assert_close(distances, oracle(model, inputs, reference="sum"))


def test_exact_follows_a_loss_that_couples_samples():
    def coupled(logits):
        return (logits.softmax(1) * logits.softmax(1).mean(0).log()).sum(1)

    model, inputs = linear(), torch.randn(5, N)
    distances = gradient_distance(model, inputs, coupled, exact=True)
    assert_close(distances, oracle(model, inputs, coupled))


def test_exact_is_still_one_pass_where_samples_do_not_interact():
    model, inputs = batch_norm_net()
    assert score(model.eval(), inputs, exact=True)[1] == {"torch"}


@pytest.mark.parametrize("name", ["tokens folded into rows", "called twice"])
def test_a_subset_has_its_own_reference(name):
    model, inputs = Around(HARD[name]()), torch.randn(7, N, N)
    index = torch.tensor([1, 2, 5])
    expected = spread(per_sample_gradients(model, inputs)[index])
    assert_close(score(model, inputs, index=index)[0], expected)


def test_frozen_parameters_are_left_out():
    model, inputs = batch_norm_net()
    model.eval()[0].weight.requires_grad_(False)
    model[4].bias.requires_grad_(False)
    assert_close(gradient_distance(model, inputs, label_loss), oracle(model, inputs))


@pytest.mark.parametrize("exact", [False, True])
def test_the_model_is_left_as_it_was(exact):
    model, inputs = batch_norm_net()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    before, buffers = copy.deepcopy(model.state_dict()), list(model.buffers())
    gradient_distance(model, inputs, label_loss, exact=exact)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(now is then for now, then in zip(model.buffers(), buffers, strict=True))
    assert all(module.training for module in model.modules())
    assert (model[0].weight.grad == 1).all()
    assert all(p.grad is None for p in list(model.parameters())[1:])


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_off(context):
    model, inputs = batch_norm_net()
    expected = oracle(model.eval(), inputs)
    with context():
        distances = gradient_distance(model, inputs.clone(), label_loss)
    assert_close(distances, expected)


@pytest.mark.parametrize("autocast", [False, True])
def test_half_precision_is_summed_in_float32(autocast):
    model, inputs = batch_norm_net()
    expected = oracle(model.eval(), inputs)
    if not autocast:
        model, inputs = model.bfloat16(), inputs.bfloat16()
    with torch.autocast("cpu", enabled=autocast):
        distances, used = score(model, inputs)
    assert used == {"torch"}
    assert_close(distances, expected, rtol=0.05, atol=0)  # bfloat16 has 8 bits


def test_one_sample_is_its_own_reference():
    assert gradient_distance(linear(), torch.randn(1, N), label_loss).tolist() == [0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reference": "median"}, "Unknown reference 'median'"),
        ({"backend": "cuda"}, "Choose from: auto, torch, triton"),
        ({"loss_fn": lambda logits: logits.sum()}, "reduction='none'"),
        ({"loss_fn": lambda logits: logits.detach().sum(1)}, "Do not detach"),
        ({"model": linear().requires_grad_(False)}, "requires grad"),
        ({"inputs": torch.empty(0, N)}, "at least one sample"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"model": linear(), "inputs": torch.randn(3, N), "loss_fn": label_loss}
    with pytest.raises(ValueError, match=message):
        gradient_distance(**arguments | change)
