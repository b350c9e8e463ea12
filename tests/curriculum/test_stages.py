import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from cuplot_plugin import gradient_distance, stages
from cuplot_plugin.curriculum.criteria import CRITERIA
from cuplot_plugin.curriculum.schedule import rank_samples, stage_sizes
from tests.gradients.oracle import Lambda
from tests.support import assert_same, batches, seeded, tiny_net

NAN = math.nan


def sequence(model, images, **options):
    """The samples in the order of their admission, one a stage."""
    loop = stages(model, images, len(images), cumulative=False, **options)
    return [int(admitted.nonzero()) for _, admitted in loop]


def identity(width):
    model = nn.Linear(width, width, bias=False)
    nn.init.eye_(model.weight)
    return model


@seeded
@given(st.integers(1, 300), st.integers(1, 20))
def test_each_stage_admits_the_ceiling_of_an_equal_share(samples, count):
    left, expected = samples, []
    for stages_left in range(min(count, samples), 0, -1):
        expected.append(math.ceil(left / stages_left))
        left -= expected[-1]
    assert stage_sizes(samples, count) == expected


@pytest.mark.parametrize(("samples", "count"), [(1, 1), (2, 2), (200, 2), (316, 2), (317, 3)])
def test_zero_picks_the_count_from_the_batch_size(samples, count):
    assert len(stage_sizes(samples, 0)) == count


@pytest.mark.parametrize("criterion", CRITERIA)
def test_stages_partition_the_batch_and_cumulative_ones_nest(criterion):
    def masks(cumulative):
        generator = torch.Generator().manual_seed(0)
        options = {"criterion": criterion, "cumulative": cumulative, "generator": generator}
        return torch.stack(
            [mask for _, mask in stages(tiny_net(), batches(1, 11)[0], 3, **options)]
        )

    disjoint = masks(False)
    assert disjoint.sum(1).tolist() == [4, 4, 3]
    assert disjoint.sum(0).tolist() == [1] * 11
    assert torch.equal(masks(True), disjoint.cumsum(0).bool())


#                                         top     margin  entropy  −log p₂
PROBABILITIES = torch.tensor(
    [
        [0.50, 0.49, 0.01],  #            0.50    0.01    0.742    4.61
        [0.60, 0.20, 0.20],  #            0.60    0.40    0.950    1.61
        [0.45, 0.25, 0.30],  #            0.45    0.15    1.067    1.20
        [0.55, 0.35, 0.10],  #            0.55    0.20    0.927    2.30
    ]
)


@pytest.mark.parametrize(
    ("criterion", "expected"),
    [
        ("confidence", [1, 3, 0, 2]),
        ("margin", [1, 3, 2, 0]),
        ("entropy", [0, 3, 1, 2]),
        ("loss", [2, 1, 3, 0]),
        ("sequential", [0, 1, 2, 3]),
    ],
)
def test_a_criterion_orders_as_it_says(criterion, expected):
    options = {"criterion": criterion, "loss_fn": lambda logits: -logits.log_softmax(1)[:, 2]}
    assert sequence(identity(3), PROBABILITIES.log(), **options) == expected
    assert sequence(identity(3), PROBABILITIES.log(), reverse=True, **options) == expected[::-1]


def test_the_feature_criterion_starts_nearest_to_a_prototype():
    # The prototypes are (4, 0) and (0, 3), at distances of 3, 1, 4, 0.5 and 0.5.
    features = torch.tensor([[1.0, 0], [3, 0], [8, 0], [0, 2.5], [0, 3.5]])
    assert sequence(identity(2), features, criterion="feature") == [3, 4, 1, 0, 2]


def test_a_random_order_follows_its_generator():
    def drawn(seed):
        generator = torch.Generator().manual_seed(seed)
        return sequence(identity(2), torch.ones(9, 2), criterion="random", generator=generator)

    assert drawn(0) == drawn(0) != drawn(1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("criterion", ["gradient", "confidence"])
def test_ties_keep_arrival_order(criterion, reverse):
    loop = stages(identity(2), torch.ones(40, 2), 2, criterion=criterion, reverse=reverse)
    assert next(loop)[1].tolist() == [True] * 20 + [False] * 20


@pytest.mark.parametrize(("parameters", "layers"), [("norm", (1, 4)), ("head", (8,))])
def test_the_score_can_be_taken_over_some_layers_even_frozen_ones(parameters, layers):
    images, only = batches(1, 40)[0], tiny_net().requires_grad_(False)
    for layer in layers:
        only[layer].requires_grad_()
    distances = gradient_distance(
        only, images, lambda y: F.cross_entropy(y, y.argmax(1), reduction="none")
    )
    model = tiny_net().requires_grad_(False)
    model[0].requires_grad_()
    logits, admitted = next(stages(model, images, 2, parameters=parameters))
    assert torch.equal(admitted, distances <= distances.median())
    logits.sum().backward()
    assert [name for name, p in model.named_parameters() if p.requires_grad] == ["0.weight"]
    assert [name for name, p in model.named_parameters() if p.grad is not None] == ["0.weight"]


def test_logits_are_fresh_and_give_the_ordinary_gradient():
    model, plain, images = tiny_net().train(), tiny_net().train(), batches(1)[0]
    optimizers = [torch.optim.SGD(m.parameters(), 0.1) for m in (model, plain)]
    for logits, admitted in stages(model, images, 3):
        for output, optimizer in zip((logits, plain(images)), optimizers, strict=True):
            optimizer.zero_grad()
            output[admitted].square().mean().backward()
            optimizer.step()
    assert_same(model.state_dict(), plain.state_dict())  # running statistics too


def test_logits_are_fresh_inside_one_autocast_block():
    model, seen = identity(2), []
    with torch.autocast("cpu"):
        for logits, _ in stages(model, torch.ones(3, 2), 3, criterion="confidence"):
            seen.append(logits[0, 0].item())
            model.weight.data *= 2
    assert seen == [1, 2, 4]


def test_scoring_adds_no_forward_pass():
    model, sizes = tiny_net(), []
    list(stages(model, batches(1)[0], 3))  # the first batch also probes the model
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    list(stages(model, batches(1)[0], 3))
    assert sizes == [12, 12, 12]


def test_the_head_is_the_layer_that_gives_the_logits():
    def forward(m, x):
        logits = m.head(x)
        m.projector(logits)
        return logits

    model = Lambda(forward, head=identity(2), projector=nn.Linear(2, 7))
    model.head.weight.data *= torch.tensor([[1.0], [9.0]])
    features = torch.tensor([[10.0, 0], [13, 0], [0, 2], [0, 3]])
    assert sequence(model, features, criterion="feature") == [2, 3, 0, 1]


@pytest.mark.parametrize(
    ("difficulty", "expected"),
    [
        ([NAN] * 6, [5, 4, 3, 2, 1, 0]),
        ([3] * 6, [5, 4, 3, 2, 1, 0]),
        ([1, 5, 1, 5, 3, 3], [2, 0, 5, 4, 3, 1]),
        ([0, 0, NAN, NAN, 9, 9], [1, 3, 0, 5, 2, 4]),
    ],
)
def test_known_difficulty_is_merged_with_the_criterion(difficulty, expected):
    costs = torch.arange(6.0, 0, -1)
    assert rank_samples(costs, torch.tensor(difficulty).float(), reverse=False).tolist() == expected


def test_the_known_share_hides_the_rest():
    def first_half(share):
        options = {"criterion": "sequential", "difficulty": range(200, 0, -1), "known_share": share}
        return next(stages(identity(2), torch.ones(200, 2), 2, **options))[1]

    assert first_half(0)[100:].sum() == 0
    assert 35 < first_half(0.5)[100:].sum() < 65
    assert first_half(1)[100:].sum() == 100


def test_a_sample_that_is_not_finite_is_never_admitted():
    images, labels = batches(1)[0], torch.arange(12) % 5
    images[3, 0, 0, 0] = math.inf
    model = tiny_net().train()
    with pytest.warns(RuntimeWarning, match="NaN or infinite"):
        loop = stages(
            model, images, 2, loss_fn=lambda y: F.cross_entropy(y, labels, reduction="none")
        )
    for logits, admitted in loop:
        assert not admitted[3]
        logits[admitted].sum().backward()
    assert admitted.sum() == 11
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": -1}, "at least 0"),
        ({"criterion": "gradeint"}, "Did you mean 'gradient'"),
        ({"reversed": True}, "Did you mean 'reverse'"),
        ({"difficulty": [1, 2]}, "one value for each of the 12 samples"),
    ],
)
def test_bad_options_are_refused_at_the_call(options, message):
    with pytest.raises(ValueError, match=message):
        stages(tiny_net(), batches(1)[0], **options)
