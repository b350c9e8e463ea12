import torch
import torch.nn.functional as F
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.blocks import strong_augment
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
)


def test_rottas_first_step_is_on_its_bank_with_statistics_that_drift():
    images = STREAM[0]
    tta = adapt(
        float64_net(), "rotta", memory_size=60, update_frequency=12, optim_method="SGD", lr=1
    )
    assert_close(tta(images), logits := float64_net()(images))

    def drifted(model, x):
        for layer in model:
            if isinstance(layer, torch.nn.BatchNorm2d):
                variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
                mean, variance = (
                    layer.running_mean.lerp(mean, 0.05),
                    layer.running_var.lerp(variance, 0.05),
                )
                scale = layer.weight / (variance + layer.eps).sqrt()
                x = x * scale[:, None, None] + (layer.bias - mean * scale)[:, None, None]
            else:
                x = layer(x)
        return x

    order, (student, norms) = logits.argmax(1).argsort(stable=True), learning_net("norm")
    view = strong_augment(images[order], torch.Generator().manual_seed(1))
    target = drifted(float64_net(), images[order]).detach().softmax(1)
    losses = F.cross_entropy(drifted(student, view), target, reduction="none")
    optimizer = torch.optim.SGD(norms, 1, 0.9, nesterov=True)
    step(optimizer, (losses * torch.sigmoid((order - 12) / 60)).mean())
    assert_same_learned_weights(tta, student)


def test_rottas_bank_keeps_each_class_to_its_share():
    tta = adapt(float64_net(), "rotta", memory_size=10)
    for images in STREAM:
        tta(images)
    assert tta._labels.value.bincount().max() == 2
