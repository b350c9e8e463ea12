"""In a copy of a real checkout of the host. docs/host.md says how to run these."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cuplot_plugin.base.registry import METHODS
from cuplot_plugin.config.build import ignored_keys
from cuplot_plugin.config.load import load_config
from cuplot_plugin.data.corruptions.registry import corrupt
from cuplot_plugin.data.order import shuffled
from cuplot_plugin.host.patch import flat_configs
from tests.support import ROOT, SMALL_MODEL, cifar100_test, needs_shared, write_classes

CHECKOUT = os.environ.get("CUPLOT_HOST")
pytestmark = pytest.mark.skipif(not CHECKOUT, reason="set CUPLOT_HOST to a checkout of the host")
HERE, PATCH = Path(__file__).parent, ROOT / "patches" / "cuplot.patch"
ERROR_LINE = re.compile(r"error % \[(\w+)\]\[#samples=(\d+)\]: ([\d.]+)%")
CORRUPTIONS = ["gaussian_noise", "contrast"]


def git(folder, *words):
    return subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True).stdout


def copy_of_host(root):
    ignored = shutil.ignore_patterns("ckpt", "output", "__pycache__", "*.npy", "*.tar")
    shutil.copytree(Path(CHECKOUT) / "classification", root / "classification", ignore=ignored)
    git(root, "init")
    return root / "classification"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = copy_of_host(tmp_path_factory.mktemp("host"))
    git(folder, "apply", PATCH)
    # The host's copy of robustbench imports this for attacks, which nothing here runs.
    (folder / "autoattack.py").write_text("AutoAttack = None\n")
    return folder


def python(folder, *words, **environment):
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr[-4000:]
    return ERROR_LINE.findall(result.stdout + result.stderr)


def write_severity_5(folder, images, labels):
    folder.mkdir(parents=True)
    np.save(folder / "labels.npy", np.tile(labels, 5))
    for name in CORRUPTIONS:
        array = np.lib.format.open_memmap(
            folder / f"{name}.npy", "w+", np.uint8, (50_000, 32, 32, 3)
        )
        array[40_000:] = corrupt(images, name, 5, seed=0)
        array.flush()


@pytest.fixture(scope="module")
def noise(host):
    """Each data set in the host's layout, and an untrained model for each."""
    images = np.random.default_rng(0).integers(256, size=(10_000, 32, 32, 3), dtype=np.uint8)
    for classes in (10, 100):
        write_severity_5(host / "data" / f"CIFAR-{classes}-C", images, np.arange(10_000) % classes)
    names = (host / "datasets/imagenet_list/imagenet_val_ids_50k.txt").read_text().split()
    for index in shuffled(
        50_000, seed=1, limit=9
    ):  # if our order were not the host's, it would miss
        path = host / "data/ImageNet-C/contrast/5" / names[index]
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index % 100]).resize((224, 224)).save(path)
    (host / "nets.py").write_text(
        "from torchvision.models import resnet18, resnet50 as imagenet_c\n"
        "def cifar10_c(): return resnet18(num_classes=10)\n"
        "def cifar100_c(): return resnet18(num_classes=100)\n"
    )
    words = "CORRUPTION.TYPE ['contrast'] CORRUPTION.NUM_EX 9 TEST.BATCH_SIZE 4 TEST.NUM_WORKERS 0"
    write_classes(host / "source", images[:16], np.arange(16) % 8)
    return words.split()


@pytest.mark.parametrize("start", [".", "classification"])
def test_the_patch_applies_and_reverses_cleanly(tmp_path, start):
    folder = copy_of_host(tmp_path)
    git(tmp_path, "add", "--all")
    before = (folder / "methods/__init__.py").read_text()
    git(tmp_path / start, "apply", "--whitespace=error", PATCH)
    assert (
        folder / "methods/__init__.py"
    ).read_text() == before + "import methods.cuplot_methods\n"
    assert (folder / "cfgs/cifar100_c/cuplot.yaml").exists()
    git(tmp_path / start, "apply", "--reverse", PATCH)
    assert git(tmp_path, "diff") == git(tmp_path, "ls-files", "--others") == b""


@pytest.mark.parametrize(
    "config",
    [
        *(name for name in flat_configs() if "100" in name or name.endswith("/cuplot.yaml")),
        *(
            f"cfgs/cifar100_c/{name}.yaml MODEL.ADAPTATION {name}_curriculum"
            for name in ("eata", "sar", "cotta", "roid", "pl", "tast", "tast_bn", "program")
        ),
    ],
)
def test_a_config_runs_in_the_host(host, noise, config):
    if config.endswith(("/foa.yaml", "/rem.yaml")):
        pytest.skip("FOA and REM need a ViT")
    words = ["--cfg", *config.split(), *noise, "RMT.NUM_SAMPLES_WARM_UP", 8]
    words += ["DPLOT.NUM_SAMPLES_WARM_UP", 8]
    given = {"CUPLOT_TEST_MODEL": f"nets.py:{config.split('/')[1]}", "CUPLOT_TEST_SOURCE": "source"}
    lines = python(host, HERE / "launch.py", *words, **given)
    assert [line[:2] for line in lines] == [("contrast5", "9")]  # with a last batch of one


def test_the_hosts_configs_for_the_methods_that_we_share_load_unchanged():
    paths = [
        path for path in Path(CHECKOUT).glob("*/cfgs/*/*.yaml") if path.stem in METHODS.shipped
    ]
    assert len(paths) > 50
    for path in paths:
        cfg = load_config(path)
        method = "eata" if path.stem == "rdumb" else path.stem  # with a periodic reset
        assert (cfg.MODEL.ADAPTATION, ignored_keys(cfg)) == (method, [])


def test_the_hosts_own_script_runs_cuplot_on_its_resnext(host, noise):
    build = (
        "import torch, pathlib;"
        "from robustbench.model_zoo.cifar100 import Hendrycks2020AugMixResNeXtNet as Net;"
        "path = pathlib.Path('ckpt/cifar100/corruptions'); path.mkdir(parents=True);"
        "torch.save(Net().state_dict(), path / 'Hendrycks2020AugMix_ResNeXt.pt')"
    )
    python(host, "-c", build)
    assert len(python(host, "test_time.py", "--cfg", "cfgs/cifar100_c/cuplot.yaml", *noise)) == 1


def _checks():
    tree = ast.parse((HERE / "in_checkout.py").read_text())
    functions = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [name for name in functions if name not in ("net", "adapted")]


@pytest.mark.parametrize("check", _checks())
def test_with_the_hosts_classes(host, check):
    assert python(host, HERE / "in_checkout.py", check) == []  # its assertions set the exit status


@pytest.fixture(scope="module")
def real_images(tmp_path_factory):
    root = tmp_path_factory.mktemp("real")
    write_severity_5(root / "CIFAR-100-C", *cifar100_test())
    write_classes(root / "source", *(array[:2400] for array in cifar100_test("train")))
    return root


@needs_shared
@pytest.mark.parametrize(
    ("method", "more"),
    [
        ("cuplot", ""),
        ("shot_im_curriculum", ""),
        ("tent", ""),
        ("deyo", ""),
        ("eata", ""),
        ("eata", "EATA.FISHER_ALPHA 0.0"),
        ("sar", "OPTIM.LR 0.01"),
        ("roid", ""),
        ("cmf", ""),
        ("rotta", ""),
        ("lame", ""),
        ("rdumb", "MODEL.RESET_AFTER_NUM_UPDATES 2"),
        ("cotta", "TEST.N_AUGMENTATIONS 4"),
        ("rmt", "SOURCE.NUM_SAMPLES 2000 RMT.NUM_SAMPLES_WARM_UP 600"),
        ("tent", "SETTING reset_each_shift OPTIM.METHOD SGD OPTIM.LR 0.1 OPTIM.STEPS 2"),
        ("tent", "TEST.BATCH_SIZE 1 TEST.WINDOW_LENGTH 16 CORRUPTION.NUM_EX 100"),
        ("norm_test", "SETTING mixed_domains_correlated CORRUPTION.NUM_EX 1500"),
    ],
)
def test_both_runners_give_the_same_errors(host, real_images, tmp_path, method, more):
    words = [
        "--cfg",
        f"cfgs/cifar100_c/{method}.yaml",
        "DATA_DIR",
        real_images,
        "SAVE_DIR",
        tmp_path,
    ]
    words += ["CORRUPTION.TYPE", CORRUPTIONS, "CORRUPTION.NUM_EX", 600, "TEST.NUM_WORKERS", 0]
    words += ["CKPT_DIR", tmp_path, *more.split()]
    source = real_images / "source"
    # The host's RDumb is its EATA with that key.
    own = ["MODEL.RESET_AFTER_NUM_UPDATES", 0, "RDUMB.PERIOD", 2] * (method == "rdumb")
    ours = python(ROOT, "test_time.py", *words, *own, *SMALL_MODEL, "SOURCE.DIR", source)
    model = {"CUPLOT_TEST_MODEL": SMALL_MODEL[1], "CUPLOT_TEST_WEIGHTS": SMALL_MODEL[3]}
    theirs = python(host, HERE / "launch.py", *words, **model, CUPLOT_TEST_SOURCE=str(source))
    print(method, more, ours, theirs)
    assert ours == theirs
    (record,) = tmp_path.glob("*/results.json")
    # At chance (99), agreement proves nothing. But that is where LAME is on shuffled batches.
    assert json.loads(record.read_text())["mean_error"] < (99 if method == "lame" else 90)
