import math
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.models.architectures import cifar_resnet50
from cuplot_plugin.models.checkpoint import load_weights
from cuplot_plugin.models.weight_files import read_weights
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.storage.tensor_files import read_note
from cuplot_plugin.training import recipes
from cuplot_plugin.training.trainer import Trainer
from tests.support import assert_same, noise, tiny_net, write_classes

SHORT = "TRAIN.STEPS 6 TRAIN.BATCH_SIZE 4 TRAIN.VALIDATE_EVERY 2 SOURCE.NUM_WORKERS 0"


@pytest.fixture
def train(command):
    def train(words="", path="net.safetensors"):
        own = f"SOURCE.DIR source MODEL.CKPT_PATH {path} {SHORT} {words}"
        return main(["train", *command("source", own)])

    return train


def test_a_checkpoint_holds_a_reference_that_predict_uses_at_its_own_size(train, command, capsys):
    assert train() == 0
    stored = Reference.from_note(read_note(Path("net.safetensors"))["reference"])
    assert (stored.count, stored.moments.shape) == (24, (2, 14))
    tiny_net(10).load_state_dict(load_file("net.safetensors"))  # It is still the network's alone.
    for words, is_used in (
        ("", True),
        ("MODEL.INPUT_SIZE 16", False),
        ("SOURCE.ENABLED no", False),
    ):
        own = command("cuplot_auto", f"MODEL.CKPT_PATH net.safetensors {words}")
        assert main(["predict", "source", "--out", "classes.csv", *own]) == 0
        assert ("the checkpoint's, from 24" in capsys.readouterr().out) == is_used


def stop_at(step, monkeypatch):
    train_step = Trainer.train_step

    def interrupted(self, *arguments):
        if self.steps == step - 1:
            signal.raise_signal(signal.SIGINT)
        return train_step(self, *arguments)

    monkeypatch.setattr(Trainer, "train_step", interrupted)


def test_a_model_learns_from_the_other_domains_and_its_own_are_refused_as_targets(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(70) % 7
    colours = np.array([[label >> bit & 1 for bit in range(3)] for label in labels], np.uint8)
    for seed, domain in enumerate(("art_painting", "cartoon", "photo", "sketch")):
        images = noise(70, 8, seed) // 4 + 190 * colours[:, None, None]
        write_classes(tmp_path / "data" / "PACS" / domain, images, labels)
    line = (
        "--cfg pacs/source.yaml MODEL.ARCH digits_cnn MODEL.INPUT_SIZE 16 TRAIN.PRETRAINED false "
        "TRAIN.STEPS 40 TRAIN.BATCH_SIZE 8 TRAIN.LR 0.01 TRAIN.AUGMENTATION crop "
        "SOURCE.NUM_WORKERS 0 TEST.NUM_WORKERS 0 CORRUPTION.TYPE photo"
    )
    words = line.split()
    assert main(["run", *words]) == 2
    assert "cuplot train" in capsys.readouterr().err
    assert main(["train", *words]) == 0
    path = tmp_path / "ckpt" / "pacs" / "digits_cnn-photo.safetensors"
    assert "on 168 images of art_painting, cartoon, sketch" in capsys.readouterr().out
    assert read_note(path)["validation_accuracy"] > 95
    assert main(["run", *words, "MODEL.INPUT_SIZE", "0"]) == 0  # the checkpoint knows its side
    assert "[photo][#samples=70]: 0.00%" in capsys.readouterr().out
    assert main(["run", *words, "TEST.SPLIT", "validation"]) == 0
    assert "[sketch][#samples=14]" in capsys.readouterr().out
    assert main(["run", *words, "CORRUPTION.TYPE", "sketch", "MODEL.CKPT_PATH", str(path)]) == 2
    assert "was trained on sketch" in capsys.readouterr().err


def test_the_head_recipe_changes_nothing_but_the_classifier_layer(train):
    assert train("TRAIN.RECIPE head") == 0
    before, after = tiny_net(10).state_dict(), load_file("net.safetensors")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"8.weight", "8.bias"}


@pytest.mark.parametrize("recipe", ["erm", "plain", "contrastive", "augmix", "small_vit"])
def test_interrupted_training_ends_with_the_same_weights(train, recipe, monkeypatch, capsys):
    words = f"TRAIN.RECIPE {recipe} MODEL.ARCH net.py:noisy"
    assert train(words, "whole.safetensors") == 0
    for step in (2, 5):
        with monkeypatch.context() as patch:
            stop_at(step, patch)
            assert train(words) == 130
    assert train(f"{words} SOURCE.NUM_WORKERS 2") == 0
    assert "continuing from step 5" in capsys.readouterr().out
    assert_same(load_file("net.safetensors"), load_file("whole.safetensors"))
    assert load_file("net.safetensors")["net.1.bias"].any()


def test_a_checkpoint_is_never_overwritten(train, tmp_path, capsys):
    assert train() == train() == 0
    assert "trained already" in capsys.readouterr().out
    before = (tmp_path / "net.safetensors").read_bytes()
    assert train("TRAIN.SEED 1") == 2
    shutil.rmtree(tmp_path / "source" / "9")
    assert train() == 2
    (tmp_path / "net.py").write_text((tmp_path / "net.py").read_text() + "# changed")
    assert train() == 2
    errors = capsys.readouterr().err
    assert (errors.count("is never overwritten"), errors.count("code_sha256")) == (3, 1)
    assert (tmp_path / "net.safetensors").read_bytes() == before


@pytest.mark.filterwarnings("ignore:An update was skipped")
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("TRAIN.LR 1e30", "diverged"),
        ("MODEL.ARCH net.py:frozen", "is frozen"),
        ("MODEL.ARCH net.py:no_backward", "training step fails"),
    ],
)
def test_a_failed_training_is_named_and_is_in_nobodys_way(train, capsys, words, message):
    assert train(words) == 2
    assert message in capsys.readouterr().err
    assert train() == 0


def test_the_recipes_have_their_published_lengths_and_rates():
    def phases(config, images):
        return recipes.recipe_of(load_config(config).TRAIN, images).phases

    (erm,) = phases("pacs/cuplot.yaml", 5000)
    assert [erm.learning_rate(step) for step in (0, 3500, 4999)] == pytest.approx(
        [5e-5, 5e-6, 5e-7]
    )
    assert [p.steps for p in phases("cifar10_c/cuplot_resnet50.yaml", 2560)] == [5000, 5000]
    (augmix,) = phases("cifar100_c/cuplot_augmix.yaml", 1280)
    assert (augmix.steps, augmix.learning_rate(1000)) == (2000, pytest.approx(0.05, abs=1e-4))
    (resnet,) = phases("cifar100_c/small_resnet.yaml", 45_000)
    (vit,) = phases("cifar100_c/small_vit.yaml", 45_000)
    assert (resnet.steps, vit.steps) == (11 * 351, 703)
    assert max(map(vit.learning_rate, range(703))) == pytest.approx(3e-4, rel=0.01)


def test_the_small_vits_head_learns_ten_times_as_fast(train):
    words = "TRAIN.RECIPE small_vit TRAIN.STEPS 1 TRAIN.SCHEDULE constant"
    assert train(words) == 0
    before, after = tiny_net(10).state_dict(), load_file("net.safetensors")
    moved = [float((after[name] - before[name]).abs().max()) for name in ("1.bias", "8.bias")]
    assert moved == pytest.approx([3e-4, 3e-3], rel=0.02)  # Adam's first step is its rate


def test_augmix_adds_twelve_times_the_jensen_shannon_divergence():
    probs = torch.tensor([[[0.5, 0.5]], [[0.9, 0.1]], [[0.1, 0.9]]])
    divergence = 2 / 3 * (0.9 * math.log(1.8) + 0.1 * math.log(0.2))
    loss = recipes._augmix_loss(probs.log(), torch.tensor([0]), None)
    assert float(loss) == pytest.approx(math.log(2) + 12 * divergence)


def test_a_checkpoint_in_tsds_names_loads(tmp_path):
    trained, model = (torchvision.models.resnet18(num_classes=7) for _ in range(2))
    stored = {}
    for name, tensor in trained.state_dict().items():
        head = name.startswith("fc.")
        stored[f"{'classifier' if head else 'featurizer'}.{name}"] = tensor
        stored[f"network.{int(head)}.{name}"] = tensor
    torch.save({"args": {"lr": 1}, "model_dict": stored}, tmp_path / "model.pkl")
    load_weights(model, read_weights(tmp_path / "model.pkl"), tmp_path)
    assert_same(model.state_dict(), trained.state_dict())


def test_a_checkpoint_in_tttpps_names_loads(tmp_path):
    trained, model = (cifar_resnet50(10)[0] for _ in range(2))
    stored = {"head.0.weight": torch.ones(1)} | {
        ("" if name.startswith("fc.") else "encoder.module.")
        + name.replace("downsample", "shortcut"): tensor
        for name, tensor in trained.state_dict().items()
    }
    torch.save({"model": stored, "epoch": 1000}, tmp_path / "ckpt.pth")
    load_weights(model, read_weights(tmp_path / "ckpt.pth"), tmp_path)
    assert_same(model.state_dict(), trained.state_dict())
