import pytest
import torch

from cuplot_plugin import adapt
from cuplot_plugin.blocks.losses import come_entropy
from tests.methods.authors_code import (
    ON_THE_VIT,
    assert_same_predictions,
    load_definitions,
    needs_checkouts,
    pretrained_vit,
)
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
)


def opinion(logits):
    size = logits.norm(dim=1, keepdim=True)
    evidence = torch.cat([(logits / size * size.detach()).exp(), torch.full_like(size, 5)], 1)
    masses = evidence / evidence.sum(1, keepdim=True) + 1e-7
    return -(masses * masses.log()).sum(1)


def test_come_takes_the_place_of_tents_entropy_and_cannot_overflow():
    (model, norms), tta = learning_net("norm"), adapt(float64_net(), "tent", come=True)
    optimizer = torch.optim.Adam(norms, 1e-3)
    for images in STREAM:
        step(optimizer, opinion(model(images)).mean())
        tta(images)
    assert_same_learned_weights(tta, model)
    assert come_entropy(torch.tensor([[1e4, 0.0]])).isfinite().all()


@pytest.mark.parametrize("name", ["eata", "rdumb", "sar", "deyo"])
def test_come_changes_each_entropy_method(name):
    options = {"margin_e0": 2} | ({"margin": 2, "plpd": -1} if name == "deyo" else {})
    usual, come = (adapt(float64_net(), name, come=come, **options) for come in (False, True))
    for tta in (usual, come, usual, come):
        tta(STREAM[0])
    assert not torch.allclose(usual.model[1].bias, come.model[1].bias, atol=1e-9, rtol=0)


@needs_checkouts
@pytest.mark.parametrize("name", ["tent", "eata", "sar"])
def test_come_matches_its_authors_code(name):
    """The released code has ImageNet's 1,000 classes written into it."""
    code = load_definitions(f"COME/{name}_come.py", [("1000", "100")])
    model = code.configure_model(pretrained_vit())
    parameters, margin = code.collect_params(model)[0], 0.4 * 4.605170186
    options = {"come": True, "optim_method": "SGD", "lr": 1e-3, "nesterov": False}
    optimiser = torch.optim.SGD(parameters, 1e-3, 0.9)
    if name == "tent":
        theirs = code.Tent_COME(model, optimiser, None)
    elif name == "eata":
        theirs = code.EATA_COME(model, optimiser, e_margin=margin, d_margin=0.4)
        options["d_margin"] = 0.4
    else:
        sam = load_definitions("COME/sam.py").SAM(
            parameters, torch.optim.SGD, lr=1e-3, momentum=0.9
        )
        theirs, options = code.SAR_COME(model, sam), {"come": True, "lr": 1e-3}
    ours = adapt(pretrained_vit(), name, **options)
    assert_same_predictions(f"{name} with COME", ours, theirs, **ON_THE_VIT)
    learned = [
        m.blocks[0].norm1.bias - pretrained_vit().blocks[0].norm1.bias for m in (ours.model, model)
    ]
    assert (learned[0] - learned[1]).norm() < 0.05 * learned[1].norm()
