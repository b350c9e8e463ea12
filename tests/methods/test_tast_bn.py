import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks.bank import MemoryBank
from tests.methods.authors_code import assert_matches_tast_repository, needs_checkouts
from tests.methods.plain_loops import (
    STREAM,
    ListBank,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    neighbour_vote,
    step,
)
from tests.support import batches, find_part, tiny_net


def test_tast_bn_is_its_plain_loop():
    tta, (model, learning) = (
        adapt(float64_net(), "tast_bn", bank_size=3, neighbours=2),
        learning_net("norm"),
    )
    optimizer, bank = torch.optim.Adam(learning, 1e-3), ListBank(3)
    for images in STREAM:
        bank.add(images, model(images))
        features = model[:-1](torch.cat([images, bank.items()]))
        vote, loss = neighbour_vote(features[:12], features[12:], bank, lambda z: z)
        assert_close(tta(images).exp(), vote)
        step(optimizer, loss)
    assert_same_learned_weights(tta, model)


def test_tast_bn_forwards_at_most_150_images_however_many_classes_there_are():
    model, sizes = tiny_net(2000), []
    model[-1].weight.data -= model[-1].weight.data.mean(1, keepdim=True)  # for varied predictions
    model.register_forward_hook(lambda _, inputs, logits: sizes.append(len(logits)))
    tta = adapt(model, "tast_bn")
    for images in batches(4, 300) ** 8:
        tta(images)
    assert len(find_part(tta, MemoryBank).entries()[0]) > 150
    assert max(sizes) == 300 + 150


@needs_checkouts
def test_tast_bn_matches_its_authors_code():
    assert_matches_tast_repository("tast_bn")
