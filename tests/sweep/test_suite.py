"""The shipped suite, on tiny data, and its public ResNet-20 against the published error."""

import csv
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

from cuplot_plugin.cli import main
from cuplot_plugin.config.load import value_of
from cuplot_plugin.report.harm import harm_maps
from cuplot_plugin.report.rows import find_runs, tables_of
from cuplot_plugin.sweep.study import read_study
from tests.support import ROOT, SHARED, needs_shared, noise, write_classes

pytestmark = pytest.mark.usefixtures("command", "_jobs_in_this_process")


def write_cifar10(folder, images, labels):
    """Write the test set as the published archive unpacks."""
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(len(images), -1), "labels": [*labels]}
    (folder / "cifar-10-batches-py").mkdir(parents=True)
    (folder / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(batch))


def read_csv(name):
    return list(csv.DictReader(Path("output/suite_short", name).read_text().splitlines()))


def test_the_short_form_has_every_job_and_only_streams_of_the_whole_suite():
    def cells(name):
        keys = ["MODEL.ARCH", "CORRUPTION.DATASET", "SETTING", "TEST.SPLIT", "TEST.BATCH_SIZE"]
        keys += [f"CORRUPTION.{key}" for key in ("TYPE", "CLASSES", "JUNK", "REPEATS")]
        configs = [job.cfg for job in read_study(name, []).jobs]
        return {tuple(str(value_of(cfg, key)) for key in keys) for cfg in configs}

    short = cells("suite_short.yaml")
    assert short < cells("suite.yaml")
    assert len({cell[:2] for cell in short}) == 7


@pytest.mark.exhaustive
def test_every_kind_of_stream_gets_a_cell_beside_the_unadapted_model(monkeypatch):
    monkeypatch.setattr("cuplot_plugin.report.report.report", lambda *_, **__: None)  # It is slow.
    write_cifar10(Path("regenerated"), noise(20), list(range(10)) * 2)
    words = "job resnet20 MODEL.ARCH net.py:ten MODEL.ADAPTATION tent CORRUPTION.NUM_EX 6"
    assert main(["sweep", "suite_short.yaml", *words.split()]) == 0
    (harm,) = harm_maps(tables_of(find_runs([Path("output")])))
    assert len(harm.cells) == 19
    assert harm.streams == [
        "shuffled, batch 1",
        "shuffled, batch 64",
        "shuffled, batch 8",
        "2 classes, batch 64",
        "30% junk, batch 64",
        "alternating domains, batch 8",
        "classes in runs, batch 64",
        "each image 16 times, batch 64",
        "mixed_domains, batch 64",
        "sorted by class, 10 classes, batch 64",
    ]


def test_a_users_method_runs_on_a_users_imagenet_images():
    write_classes(Path("imagenet-val/clean"), noise(4), ["n01440764", "n01443537"] * 2)
    with Path("net.py").open("a") as file:
        file.write("def thousand(): return tiny_net(1000)\n")
    method = ["MODEL.ADAPTATION", f"{ROOT}/examples/margin.py:Margin"]
    words = ["job", "mobilenet", "MODEL.ARCH", "net.py:thousand", *method]
    assert main(["sweep", "suite_short.yaml", *words]) == 0
    assert {(line["method"], line["domains"]) for line in read_csv("harm.csv")} == {
        ("margin", domains) for domains in ("clean", "4 domains", "clean and gaussian_noise3")
    }


@pytest.mark.exhaustive
def test_the_two_class_job_fits_its_head_and_reports_the_rare_class():
    classes = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]
    write_classes(Path("data/PACS/photo"), noise(35), classes * 5)
    for domain in ("art_painting", "cartoon", "sketch"):
        write_classes(Path("data/PACS", domain), noise(7), classes)
    words = "job pacs_guitar TRAIN.PRETRAINED false TRAIN.STEPS 1 TRAIN.BATCH_SIZE 2"
    assert main(["sweep", "suite_short.yaml", *words.split(), "MODEL.ADAPTATION", "norm_test"]) == 0
    lines = read_csv("recall.csv")
    assert {(line["domains"], line["class"], line["images"]) for line in lines} == {
        ("3 domains", "other", "18"),
        ("3 domains", "guitar", "3"),
        ("source validation", "other", "6"),
        ("source validation", "guitar", "1"),
    }
    for cell in read_csv("harm.csv"):  # The recalls must add up to the cell's error.
        own = [line for line in lines if all(line[k] == cell[k] for k in ("domains", "stream"))]
        recalls, images = ([float(line[key]) for line in own] for key in ("recall", "images"))
        assert 100 - np.average(recalls, weights=images) == pytest.approx(float(cell["error"]))


@needs_shared
def test_resnet20_makes_its_published_827_errors():
    images, labels, _ = runpy.run_path(str(SHARED / "data" / "unpack.py"))["load_cifar10"]("test")
    write_cifar10(Path("regenerated"), images, labels.tolist())
    weights = ["MODEL.CKPT_PATH", str(SHARED / "models" / "resnet20.safetensors")]
    words = ["MODEL.ADAPTATION", "source", "CORRUPTION.TYPE", "clean", "TEST.NUM_WORKERS", "0"]
    assert main(["run", "--cfg", "suite/jobs/resnet20.yaml", *weights, *words]) == 0
    (domain,) = json.loads(next(Path("output").glob("*/results.json")).read_text())["domains"]
    assert (domain["samples"], domain["errors"]) == (10_000, 827)
