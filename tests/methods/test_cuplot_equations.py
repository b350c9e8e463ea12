"""The paper's Eq. 3 to 10, each on a case small enough to work out on paper."""

from math import exp, log

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from cuplot_plugin import adapt, gradient_distance, stages
from cuplot_plugin.blocks.bank import MemoryBank
from cuplot_plugin.methods.cuplot.pseudo_labels import centred_cosines, mixed_labels, printed_labels
from tests.support import find_part

# Logits are W x with W = 0, so p = (½, ½). Against class 0, g_i = (p − e₀) x_i = (−x_i, x_i) / 2.
# So ‖G − g_i‖₁ = |X − x_i|, where X is the sum or the mean of the x_i.
X = torch.tensor([[1.0], [7.0], [2.0], [6.0], [3.0], [11.0]])  # sum 30, mean 5


def flat_model():
    model = nn.Linear(1, 2, bias=False)
    nn.init.zeros_(model.weight)
    return model


def against_class_0(logits):
    return F.cross_entropy(logits, torch.zeros(len(logits), dtype=torch.long), reduction="none")


def admitted_by_stage(count, **options):
    loop = stages(flat_model(), X, count, loss_fn=against_class_0, cumulative=False, **options)
    return [X[admitted].flatten().tolist() for _, admitted in loop]


def test_eq_4_a_samples_gradient():
    # With two samples and G their sum, ‖G − g_1‖₁ = ‖g_2‖₁. Here p = (¼, ¾) for x = (1, 0) and
    # (½, ½) for x = (0, −2), so ‖g‖₁ = ‖p − e₀‖₁ ‖x‖₁ is 1.5 · 1 and 1 · 2.
    model = nn.Linear(2, 2, bias=False)
    model.weight.data = torch.tensor([[0.0, 0.0], [log(3), 0.0]])
    inputs = torch.tensor([[1.0, 0.0], [0.0, -2.0]])
    assert gradient_distance(model, inputs, against_class_0, "sum").tolist() == pytest.approx(
        [2, 1.5]
    )


def test_eq_5_g_is_taken_over_the_samples_still_waiting():
    # Mean 5 admits 6 and 7 (a tie with 3, which came later). The rest have mean 4.25: 3 and 2.
    assert admitted_by_stage(3) == [[7, 6], [2, 3], [1, 11]]
    # Of these, one at a time, 5 and 4 come first. The rest have mean 5.25, which is nearer to 9
    # than to 1. From the whole batch's mean they would tie, and 1, which came first, would win.
    x = torch.tensor([[4.0], [1.0], [5.0], [9.0], [0.0], [11.0]])
    loop = stages(flat_model(), x, 6, loss_fn=against_class_0, cumulative=False)
    assert [x[admitted].item() for _, admitted in loop][:3] == [5, 4, 9]


@pytest.mark.parametrize(
    ("reference", "inverse_consistency"),
    [("sum", [29, 23, 28, 24, 27, 19]), ("mean", [4, 2, 3, 1, 2, 6])],
)
def test_eq_6_consistency_is_the_inverse_l1_distance(reference, inverse_consistency):
    distances = gradient_distance(flat_model(), X, against_class_0, reference)
    assert distances.tolist() == pytest.approx(inverse_consistency)


def test_eq_7_a_stage_takes_the_most_consistent_of_those_not_yet_learned():
    assert admitted_by_stage(2) == [[7, 6, 3], [1, 2, 11]]
    assert admitted_by_stage(2, reference="sum") == [
        [7, 6, 11],
        [1, 2, 3],
    ]  # the largest, as printed


def test_eq_8_a_label_is_the_softmax_of_products_with_prototypes():
    z, prototypes = torch.tensor([[0.25, 0.75]]), torch.tensor([[1.0, 0.0], [0.5, 0.5]])
    label = printed_labels(z, prototypes, temperature=0.5).softmax(1)  # of (0.25, 0.5) / τ
    assert label[0].tolist() == pytest.approx([1 / (1 + exp(0.5)), 1 / (1 + exp(-0.5))])


def test_eq_9_features_have_unit_l1_norm():
    tta = adapt(nn.Linear(2, 2), "cuplot", teacher=False, adapt_head=True, as_printed=True)
    tta(torch.tensor([[1.0, -3.0]]))
    assert [0.25, -0.75] in find_part(tta, MemoryBank).entries()[0].tolist()


def test_eq_10_a_prototype_is_the_mean_feature_of_its_predicted_class():
    bank = MemoryBank(10, torch.device("cpu"))
    z = torch.tensor([[1.0, 0.0], [0.25, 0.75], [0.5, 0.5]])
    bank.add(z, torch.tensor([[2.0, 0.0, 0.0], [0.0, 1.0, 0.0], [3.0, 1.0, 0.0]]))
    assert bank.prototypes().tolist() == [[0.75, 0.25], [0.25, 0.75], [0, 0]]


def test_eq_3_each_stage_steps_from_where_the_last_one_ended():
    """The whole of Algorithm 1 as printed, on f(x) = W x with W = I at first, in plain floats."""
    samples, rate = [(3.0, 1.0), (2.0, 1.0), (1.0, 4.0), (1.0, 2.0)], 0.1

    def softmax(a, b):
        return 1 / (1 + exp(b - a)), 1 / (1 + exp(a - b))

    def dot(u, v):
        return u[0] * v[0] + u[1] * v[1]

    w = [[1.0, 0.0], [0.0, 1.0]]
    banked = [[(1.0, 0.0)], [(0.0, 1.0)]]  # the head's rows are the first entries
    for stage in (samples[:2], samples[2:]):
        z = {x: (x[0] / sum(x), x[1] / sum(x)) for x in stage}
        p = {x: softmax(dot(w[0], x), dot(w[1], x)) for x in stage}
        for x in stage:
            banked[p[x][1] > p[x][0]].append(z[x])
        centres = [[sum(column) / len(own) for column in zip(*own, strict=True)] for own in banked]
        d = {x: softmax(dot(z[x], centres[0]), dot(z[x], centres[1])) for x in stage}
        w = [
            [w[j][k] - rate * sum((p[x][j] - d[x][j]) * x[k] for x in stage) for k in (0, 1)]
            for j in (0, 1)
        ]

    model = nn.Linear(2, 2, bias=False)
    nn.init.eye_(model.weight)
    printed = {"as_printed": True, "temperature": 1}
    learning = {"optim_method": "SGD", "optim_momentum": 0, "lr": rate}
    order = {"stages": 2, "criterion": "sequential", "cumulative": False}
    tta = adapt(
        model, "cuplot", teacher=False, adapt_head=True, lr_scale=1, **printed, **learning, **order
    )
    logits = tta(torch.tensor(samples))
    torch.testing.assert_close(model.weight.data, torch.tensor(w))
    torch.testing.assert_close(logits, torch.tensor(samples) @ torch.tensor(w).T)  # §3.1: after


def test_our_label_mixes_head_and_centred_cosine():
    # The centre is (½, ½). Centred, z and the first two prototypes lie on one line.
    z, prototypes = torch.eye(2), torch.tensor([[0.8, 0.2], [0.4, 0.6], [0.0, 0.0]])
    cosines = centred_cosines(z, prototypes)
    torch.testing.assert_close(cosines, torch.tensor([[1.0, -1.0, 0.0], [-1.0, 1.0, 0.0]]))
    # Odds of 4 : 1 from the head and 1 : 9 from prototypes give (4^¾ · 9^−¼)² = 8 : 3.
    logits = torch.tensor([[0.0, 0.0], [log(4), 0.0]])  # The second cosines are (−1, 1).
    label = mixed_labels(z, prototypes[:2], logits, 2 / log(9), head_weight=0.75).softmax(1)
    assert label[1].tolist() == pytest.approx([8 / 11, 3 / 11])
