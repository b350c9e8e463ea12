from cuplot_plugin import adapt
from tests.support import assert_same, batches, tiny_net


def test_norm_test_uses_the_batchs_statistics_and_keeps_the_sources():
    images, model = batches(1)[0], tiny_net()
    assert_same(adapt(model, "bntest")(images), tiny_net().train()(images))
    assert_same(model.state_dict(), tiny_net().state_dict())
