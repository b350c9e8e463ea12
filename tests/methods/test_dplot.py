import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.methods.dplot import find_blocks
from tests.methods.authors_code import assert_same_predictions, load_definitions, needs_checkouts
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    average_into,
    entropy_of,
    float64_net,
    learning_net,
    step,
    symmetric,
)
from tests.support import small_model, source_batches, tiny_net


def test_dplot_has_two_optimisers_and_predicts_from_four_views():
    (student, weights), teacher = learning_net("all"), float64_net().train()
    optimizers = torch.optim.Adam([student[0].weight], 1e-3), torch.optim.Adam(weights, 1e-4)
    tta = adapt(float64_net(), "dplot", blocks=["0"], m_teacher_momentum=0.9)
    for images in STREAM:
        both = torch.cat([images, images.flip(3)])
        logits, taught = student(both), teacher(both).detach()
        label = (taught[:12] + taught[12:]) / 2
        (early,) = torch.autograd.grad(
            entropy_of(logits).mean(), student[0].weight, retain_graph=True
        )
        step(optimizers[1], sum(symmetric(half, label).mean() for half in logits.split(12)))
        student[0].weight.grad = early
        optimizers[0].step()
        average_into(teacher, student, 0.1)
        assert_close(tta(images), sum((logits + taught).split(12)))
    assert_same_learned_weights(tta, student)


def test_dplot_chooses_among_residual_blocks_by_source_data():
    resnet = torchvision.models.resnet18()
    assert find_blocks(resnet) == [f"layer{stage}.{at}" for stage in range(1, 5) for at in range(2)]
    tta = adapt(tiny_net(), "dplot", source=source_batches(), num_samples_warm_up=0)
    assert sorted(tta._chosen.tolist()) == [False, True]
    with pytest.raises(ValueError, match="Unknown block 'body'"):
        adapt(tiny_net(), "dplot", blocks=["body"])


@needs_checkouts
def test_dplot_matches_its_authors_code():
    """Its stream alone, with given blocks. Its first step spoils the graph that its second uses,
    which today's PyTorch refuses, so here each tensor of that graph is a copy.
    """
    code = load_definitions("dplot/classification/methods/dplot.py", TTAMethod=nn.Module)
    theirs = code.DPLOT.__new__(code.DPLOT)
    nn.Module.__init__(theirs)
    theirs.model, theirs.hflip = small_model(), lambda images: images.flip(3)
    theirs.configure_model()
    theirs.model_ema = copy.deepcopy(theirs.model)
    theirs.optimizer = torch.optim.Adam(theirs.model.body[3].parameters(), 1e-3)
    theirs.ce_optimizer = torch.optim.Adam(theirs.model.parameters(), 1e-4)

    def step(images):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return theirs.forward_and_adapt([images])

    assert_same_predictions(
        "dplot", adapt(small_model(), "dplot", blocks=["body.3"]), step, most=12
    )
