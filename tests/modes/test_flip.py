import pytest
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.base.errors import InputError
from tests.support import assert_same, batches, tiny_net


@pytest.mark.parametrize("predict", ["before", "after"])
def test_flip_averaging_changes_predictions_and_not_learning(predict):
    images = batches(1)[0]
    plain, both = (
        adapt(tiny_net(), "tent", lr=0.1, predict=predict, flip_average=on) for on in (False, True)
    )
    before, logits = plain.model(images.flip(3)), plain(images)
    mirrored = before if predict == "before" else plain.model(images.flip(3))
    assert_close(both(images), (logits + mirrored).detach() / 2)
    assert_same(both.state_dict()["model.1.weight"], plain.state_dict()["model.1.weight"])
    with pytest.raises(InputError, match=r"does not work with TEST\.FLIP_AVERAGE"):
        adapt(tiny_net(), "cuplot", flip_average=True, robust=True)
    with pytest.raises(InputError, match="RESET_AFTER_NUM_UPDATES"):
        adapt(tiny_net(), "cuplot", flip_average=True, reset_after_num_updates=3)
