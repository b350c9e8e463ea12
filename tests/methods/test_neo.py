import pytest
from torch.testing import assert_close

from cuplot_plugin import adapt
from tests.methods.authors_code import (
    ON_THE_VIT,
    assert_same_predictions,
    load_definitions,
    needs_checkouts,
    pretrained_vit,
)
from tests.methods.plain_loops import STREAM, float64_net


@pytest.mark.parametrize("rate", [0, 0.1])
def test_neo_centres_the_features(rate):
    tta, model, mean = adapt(float64_net(), "neo", rate=rate), float64_net(), 0
    for count, images in enumerate(STREAM, start=1):
        features, share = model[:-1](images), rate or 1 / count
        mean = (1 - share) * mean + share * features.mean(0)
        assert_close(tta(images), model[-1](features - mean))


@needs_checkouts
@pytest.mark.parametrize(("file", "rate"), [("neo", 0), ("neo_cont", 0.1)])
def test_neo_matches_its_authors_code(file, rate):
    code = load_definitions(f"NEO/tta_library/{file}.py", get_device=lambda: "cpu")
    theirs = (code.NEO_Cont if rate else code.NEO)(pretrained_vit(), 100)
    theirs.imagenet_mask = None
    assert_same_predictions(file, adapt(pretrained_vit(), "neo", rate=rate), theirs, **ON_THE_VIT)
