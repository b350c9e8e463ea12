"""Checks that need the host's modules. test_checkout.py runs each in the host's folder."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path[:1] = [".", str(Path(__file__).parents[2])]
import methods
from conf import cfg
from datasets import data_loading
from utils.registry import ADAPTATION_REGISTRY

from cuplot_plugin import adapt, with_curriculum
from cuplot_plugin.blocks import strong_augment
from cuplot_plugin.config.schema import DEFAULTS
from cuplot_plugin.data.order import correlated
from tests.support import assert_same, tiny_net

UNTOUCHED = cfg.clone()
cfg.EATA.D_MARGIN = 2.0  # ETA would find this tiny model's predictions all alike
STREAM = torch.rand(4, 24, 3, 32, 32, generator=torch.Generator().manual_seed(0))
HOOKABLE = (methods.Tent, methods.DeYO, methods.ROID, methods.EATA)


def net():
    model = tiny_net()
    model.model_preprocess = None
    return model


def adapted(method, stream=STREAM, **options):
    tta = method(cfg, net(), 5, **options)
    with torch.no_grad():
        return tta, [tta(images) for images in stream]


def one_stage_is_the_class_itself():
    for method in HOOKABLE:
        plain, expected = adapted(method)
        one, logits = adapted(with_curriculum(method), stages=1)
        assert_same(logits, expected)
        assert_same(one.state_dict(), plain.state_dict())
        two, _ = adapted(with_curriculum(method), stages=2)
        assert not torch.equal(two.model[1].weight, plain.model[1].weight), method


def hooked_tent_is_our_tent_curriculum():
    for options in ({}, {"split_rate": True}, {"own_rows": True}):
        ours = adapt(tiny_net(), "tent_curriculum", stages=3, **options)
        for images in STREAM:
            ours(images)
        hooked, _ = adapted(with_curriculum(methods.Tent), stages=3, **options)
        assert_same(list(hooked.model.parameters()), list(ours.model.parameters()))


def only_admitted_logits_get_a_gradient():
    for method in HOOKABLE:
        tta, reached = with_curriculum(method)(cfg, net(), 5, criterion="sequential"), []

        def watch(_, inputs, logits, reached=reached):
            if len(logits) == 24 and logits.requires_grad:
                logits.register_hook(lambda gradient: reached.append(gradient.any(1)))

        tta.model[-1].register_forward_hook(watch)
        for images in STREAM:
            tta(images)
        assert len(reached) > len(STREAM), method
        assert sum(rows[:12].any() and not rows[12:].any() for rows in reached) >= 2, method


def once_a_batch_effects_happen_once():
    cfg.OPTIM.LR = 0.0  # the weights stand still, so only a repeated effect can differ
    for method, names in (
        (methods.ROID, ["class_probs_ema", "performed_updates"]),
        (methods.EATA, ["current_model_probs", "num_samples_update_1"]),
    ):
        plain, hooked = adapted(method)[0], adapted(with_curriculum(method), stages=3)[0]
        for name in names:
            torch.testing.assert_close(getattr(hooked, name), getattr(plain, name))


def nothing_selected_takes_no_step():
    deyo, eta = (adapted(with_curriculum(method))[0] for method in (methods.DeYO, methods.EATA))
    deyo.deyo_margin = eta.e_margin = 0
    for tta in (deyo, eta):
        before = [parameter.clone() for parameter in tta.params]
        tta(STREAM[0])
        assert_same(tta.params, before)


def single_samples_and_nan_leave_the_weights_finite():
    spoiled = STREAM[0].clone()
    spoiled[0, 0, 0, 0] = torch.nan
    ours = [ADAPTATION_REGISTRY.get(name) for name in ("cuplot", "deyo_curriculum")]
    for method in (*map(with_curriculum, HOOKABLE), *ours):
        tta, logits = adapted(method, [STREAM[0, :2]])
        assert getattr(tta, "input_buffer", None) is None  # its first stage had one sample
        with pytest.warns(RuntimeWarning):
            logits += [tta(STREAM[0, :1]), tta(spoiled)[1:]]
        assert all(part.isfinite().all() for part in [*logits, *tta.parameters()]), method


def other_classes_are_refused():
    for method, fault in ((methods.SAR, "lacks loss_calc"), (methods.RoTTA, "lacks loss_calc")):
        with pytest.raises(ValueError, match=fault):
            with_curriculum(method)
    from methods import rmt

    source = [(STREAM[0], torch.arange(24) % 5)]
    rmt.get_source_loader = lambda **_: (None, source)  # which fails as the host calls it
    rmt.split_up_model = lambda model, *_: (model[:-1], model[-1])
    cfg.RMT.NUM_SAMPLES_WARM_UP = 0
    with pytest.raises(ValueError, match=r"never passes its batch, as it came, to self\.model"):
        adapted(with_curriculum(methods.RMT))


def shared_keys_have_the_hosts_defaults():
    nodes = {f"{name}.": node for name, node in UNTOUCHED.items() if isinstance(node, dict)}
    nodes[""] = UNTOUCHED
    values = {prefix + key: value for prefix, node in nodes.items() for key, value in node.items()}
    assert {key for key in DEFAULTS if values.get(key, DEFAULTS[key]) != DEFAULTS[key]} == {
        "DETERMINISM"
    }


def hooked_names_get_the_same_views_and_the_hosts_names_stay():
    for name in ("adacontrast", "memo"):
        plain, hooked = (
            data_loading.get_transform("cifar10_c", full, None, False)
            for full in (name, f"{name}_curriculum")
        )
        assert plain is not None
        assert type(hooked) is type(plain)
    assert ADAPTATION_REGISTRY.get("tent") is methods.Tent
    assert issubclass(ADAPTATION_REGISTRY.get("tent_curriculum"), methods.base.TTAMethod)
    for module in ("robustbench", "datasets"):
        assert Path(next(iter(sys.modules[module].__path__))).resolve().parent == Path.cwd()


def our_methods_take_the_hosts_clip():
    """open_clip's architecture with random weights, in the host's own class."""
    from models.model import ZeroShotCLIP
    from open_clip.model import CLIP, convert_weights_to_lp

    cfg.CORRUPTION.DATASET, cfg.MODEL.ARCH, cfg.CLIP.PROMPT_MODE = "cifar10_c", "ViT-B-16", "custom"
    text = {"width": 8, "heads": 2, "layers": 1}
    vit = {"layers": 2, "width": 16, "head_width": 8, "patch_size": 8, "image_size": 32}
    resnet = {"layers": (1, 1, 1, 1), "width": 4, "head_width": 32, "image_size": 32}
    names = (
        "cuplot cuplot_auto shot_im t3a tast tast_bn tsd program pl neo zerosiam deyo_curriculum"
    )
    for tower, half in ((vit, None), (resnet, None), (vit, torch.bfloat16)):
        cfg.MIXED_PRECISION = bool(half)  # without which its half ViT fails on its own input
        for name in names.split():
            clip = CLIP(8, tower, text, cast_dtype=half).eval()
            if half:  # as its CLIP.PRECISION does, with the half type that a CPU has
                convert_weights_to_lp(clip, half)
            model = ZeroShotCLIP(cfg, clip, "cpu", normalize=lambda images: images)
            tta = ADAPTATION_REGISTRY.get(name)(cfg, model, 10)
            logits = torch.cat([tta(images) for images in STREAM[:2]])
            assert logits.shape == (48, 10), name
            assert logits.isfinite().all(), name


def our_augmentation_has_the_statistics_of_the_hosts():
    from augmentations.transforms_cotta import get_tta_transforms

    image = torch.nn.functional.interpolate(STREAM[0, :1, :, :6, :6], 32, mode="bilinear")
    generator = torch.Generator().manual_seed(0)
    torch.manual_seed(0)
    for mild, padding in ((False, "edge"), (True, "reflect")):
        theirs = get_tta_transforms((32, 32), padding_mode=padding, cotta_augs=not mild)
        a = torch.cat([strong_augment(image, generator, mild) for _ in range(2000)])
        b = torch.cat([theirs(image) for _ in range(2000)])
        # Each pixel's mean and spread, to within a few standard errors of 0.005.
        assert (a.mean(0) - b.mean(0)).abs().max() < 0.03
        assert (a.std(0) - b.std(0)).abs().max() < 0.02
        assert abs(a.diff(dim=3).abs().mean() / b.diff(dim=3).abs().mean() - 1) < 0.03


def the_dirichlet_order_is_the_hosts():
    for classes, delta, seed in ((10, 0.1, 1), (10, 0.01, 2), (100, 0.1, 3), (100, 0.01, 1)):
        labels = np.random.default_rng(seed).permutation(np.arange(10_000) % classes)
        np.random.seed(seed)  # noqa: NPY002
        expected = data_loading.sort_by_dirichlet(delta, list(enumerate(labels)))
        assert correlated(labels, seed, delta).tolist() == [index for index, _ in expected]


if __name__ == "__main__":
    globals()[sys.argv[1]]()
