from cuplot_plugin import adapt
from tests.support import assert_same, batches, tiny_net


def test_source_is_the_model_in_eval_mode_even_after_another_method():
    images, model = batches(1)[0], tiny_net().train()
    adapt(model, "norm_test")(images)
    assert_same(adapt(model, "source")(images), tiny_net()(images))
