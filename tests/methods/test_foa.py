import pytest
import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import entropy
from cuplot_plugin.blocks.evolution import CmaEs
from tests.support import assert_same, batches, find_part, source_batches, tiny_net, tiny_vit

SOURCE = [(images.double(), labels) for images, labels in source_batches()]


def class_tokens(vit, images, prompts):
    """Return the normalised class token after each of timm's two blocks."""
    tokens = vit._pos_embed(vit.patch_embed(images))
    prompts = prompts.view(-1, 12).expand(len(images), -1, -1)
    first = vit.blocks[0](torch.cat([tokens[:, :1], prompts, tokens[:, 1:]], 1))
    return torch.cat([vit.blocks[1].norm1(first[:, 0]), vit.norm(vit.blocks[1](first)[:, 0])], 1)


@torch.no_grad()
def test_the_fittest_prompts_predict_with_features_that_are_shifted_to_the_source():
    vit, tta = tiny_vit("timm"), adapt(tiny_vit("timm"), "foa", source=SOURCE, population=5)
    clean = torch.cat([images for images, _ in SOURCE])
    std, mean = torch.std_mean(class_tokens(vit, clean, torch.empty(0)), 0)
    best, average = tta._prompts, None
    for images in batches(3).double() / 2:
        draws = torch.Generator().set_state(tta.generator.get_state())
        candidates = [*find_part(tta, CmaEs).ask(draws), best]
        tokens = torch.stack([class_tokens(vit, images, prompts) for prompts in candidates])
        distances = ((tokens.std(1) - std) ** 2 + (tokens.mean(1) - mean) ** 2).sum(1)
        features = tokens[:, :, 12:]
        entropies = torch.stack([entropy(vit.head(one)).sum() for one in features])
        winner = (entropies + 0.4 * distances * 12 / 64).argmin()
        shift = 0 if average is None else mean[12:] - average
        assert_close(tta(images), vit.head(features[winner] + shift))
        best, latest = candidates[winner], features.mean((0, 1))
        average = latest if average is None else 0.9 * average + 0.1 * latest


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_batch_costs_a_forward_pass_for_each_candidate_and_changes_no_weight(library):
    model, passes = tiny_vit(library), []
    tta = adapt(model, "foa", source=SOURCE, population=5)
    first, second, third = batches(3).double()
    tta(first), tta(second)
    model.register_forward_hook(lambda _, __, logits: passes.append(logits.requires_grad))
    assert tta(third[:1]).isfinite().all()  # One sample has no deviation.
    assert passes == [False] * 5
    assert_same(model.state_dict(), tiny_vit(library).state_dict())


def test_cma_es_finds_the_minimum_of_a_badly_scaled_bowl():
    search, draws = CmaEs(5, 12), torch.Generator().manual_seed(0)
    scales = torch.logspace(0, 2, 5)
    for _ in range(100):
        candidates = search.ask(draws)
        search.tell(candidates, ((candidates - 3) * scales).square().sum(1))
    assert_close(search.mean, torch.full((5,), 3.0), atol=1e-2, rtol=0)


def test_another_model_is_refused():
    with pytest.raises(ValueError, match="needs a VisionTransformer"):
        adapt(tiny_net(), "foa")
