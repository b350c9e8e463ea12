import torch
from torch.testing import assert_close

from cuplot_plugin import adapt
from cuplot_plugin.methods.spa import add_noise, mask_low_frequencies
from tests.methods.plain_loops import (
    STREAM,
    assert_same_learned_weights,
    float64_net,
    learning_net,
    step,
)


def test_spa_is_its_plain_loop():
    (model, norms), predictor = learning_net("norm"), torch.eye(32).double().requires_grad_()
    groups = [{"params": norms}, {"params": [predictor], "lr": 0.05}]
    optimizer, generator = torch.optim.SGD(groups, 0.01, 0.9), torch.Generator().manual_seed(1)
    tta, shares = adapt(float64_net(), "spa", patch=4), torch.full((2, 2), 0.4).double()
    for images in STREAM:
        logits, loss = model(images).detach(), 0
        masked = mask_low_frequencies(images, 0.2, generator)
        for view in (masked, add_noise(images, shares.requires_grad_(), 4, generator)):
            p, q = logits.softmax(1), model[-1](model[:-1](view) @ predictor.T).softmax(1)
            loss += (p * (p / q).log()).sum(1)[p.amax(1) > q.amax(1)].mean()
        step(optimizer, loss)
        shares = shares.detach() + 0.01 * shares.grad.sign()
        shares *= 0.4 / shares.mean()
        assert_close(tta(images), logits)
    assert_same_learned_weights(tta, model)
    assert_close(tta.state_dict()["_noise_shares.value"], shares)


def test_the_first_view_loses_a_share_of_the_low_frequencies_and_keeps_the_rest_whole():
    images = torch.rand(64, 3, 40, 31, dtype=torch.float64)
    view = mask_low_frequencies(images, 0.2, torch.Generator().manual_seed(0))
    gains = (torch.fft.fft2(view - 0.5) / torch.fft.fft2(images - 0.5)).real
    assert_close(gains, gains.round())  # A frequency without its opposite would have a half.
    is_lost = torch.fft.fftshift(gains, (2, 3)) < 0.5
    central = is_lost[:, :, 16:25, 12:19]
    assert central.sum() == is_lost.sum()
    assert 0.17 < central.float().mean() < 0.23


def test_each_patch_of_the_second_view_has_its_own_share_of_noise():
    grey, shares = torch.full((500, 1, 2, 3), 0.5), torch.tensor([[0.0, 0.2]])
    view = add_noise(grey, shares, 2, torch.Generator().manual_seed(0))
    assert_close(view.std(0), torch.tensor([[[0, 0, 0.1]] * 2]), atol=0.01, rtol=0)
