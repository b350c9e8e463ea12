"""Each benchmark, in miniature."""

import re
import shutil
import sys
from pathlib import Path

import pytest
import torch

from benchmarks import (
    _jobs,
    auto,
    check,
    drift,
    export,
    fallback,
    methods,
    picture,
    recovery,
    score,
    session,
    temporal,
)
from benchmarks._measure import peak_megabytes
from cuplot_plugin import adapt
from cuplot_plugin.config.build import build_method
from cuplot_plugin.config.load import load_config
from tests.support import ROOT, assert_same, batches, noise, tiny_net


@pytest.mark.parametrize("config", methods.CONFIGS)
def test_the_benchmark_times_the_shipped_configs(config):
    name, options = methods.CONFIGS[config]
    cfg = load_config(f"cifar100_c/{config}.yaml", ["CHANNELS_LAST", "false"])
    ours, timed = (
        build_method(cfg, tiny_net(), cfg.MODEL.ADAPTATION),
        adapt(tiny_net(), name, **options),
    )
    for images in batches(2):
        assert_same(timed(images), ours(images))


@pytest.mark.parametrize(
    ("benchmark", "flags", "line"),
    [
        (score, [], "| net | 128 × 32 px |"),
        (score, ["--alone"], "net | 128 × 32 px |"),
        (methods, [], "÷ shot_im_online: "),
        (session, [], ":net | cuplot | "),
    ],
)
def test_a_benchmark_prints_its_table(benchmark, flags, line, tmp_path, monkeypatch, capsys):
    (tmp_path / "net.py").write_text(
        "from tests.support import tiny_net\nnet = lambda: tiny_net(10)"
    )
    monkeypatch.setattr(
        sys, "argv", ["", f"{tmp_path}/net.py:net", "--repeats=1", "--device=cpu", *flags]
    )
    benchmark.main()
    assert line in capsys.readouterr().out


@pytest.mark.parametrize(
    ("benchmark", "rows"),
    [
        (auto, r"\| (Clean|Noise) \| With.* [\d.]+ / [\d.]+ \|"),
        (recovery, r"\| (no|yes)( \| [-+][\d.]+ \([-+][\d.]+\)){3} \|"),
        (temporal, r"\| (Clean|Noise) \| ([\d.]+) → \2 \|"),
        (drift, r"\| (Clean|Dark)( \| \d+ \| [^|]*){2} \|"),
        (fallback, r"\| (Clean|Noise)( \| [\d.]+){3} \|"),
    ],
)
def test_a_benchmark_of_cuplot_auto_prints_its_rows(benchmark, rows, command, monkeypatch, capsys):
    pixels, labels = noise(20), torch.arange(20) % 10
    images = torch.tensor(pixels).movedim(3, 1) / 255
    monkeypatch.setattr(_jobs, "model_and_stream", lambda _: (tiny_net(10), [(images, labels)]))
    for module, name, value in ((auto, "HALF", 8), (recovery, "AFTER", 4), (temporal, "_RUNS", 5)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(drift, "CLEAN_STREAM", 64), monkeypatch.setattr(drift, "TRIALS", 2)
    monkeypatch.setattr(sys, "argv", ["", "resnet20", "DATA_DIR", "data", "SOURCE.DIR", "source"])
    benchmark.main()
    assert len(re.findall(rows, capsys.readouterr().out)) == (5 if benchmark is auto else 2)


@pytest.mark.parametrize(
    ("words", "drifted"), [("", None), ("SOURCE.REFERENCE 20 SOURCE.DIR source", False)]
)
def test_the_benchmark_of_the_check_scores_each_cell(command, monkeypatch, capsys, words, drifted):
    cell = "MODEL.ARCH: 'net.py:ten', CORRUPTION.TYPE: fog"
    Path("cells.yaml").write_text(f"base: cifar10_c/cuplot_auto.yaml\nset: {{{cell}}}")
    monkeypatch.setattr(check, "STUDY", "cells.yaml")
    monkeypatch.setattr(sys, "argv", ["", *words.split()])
    check.main()
    assert f"| {drifted} | cannot tell | folder/source.yaml |" in capsys.readouterr().out


def test_the_benchmark_of_exports_has_equal_errors_for_the_source(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", *command("source", "CORRUPTION.TYPE fog")[1:]])
    export.main()
    assert re.search(r"source\.yaml \| ([\d.]+) \| \1 \|", capsys.readouterr().out)


def test_the_readmes_picture_is_drawn_from_the_results(tmp_path, monkeypatch):
    shutil.copy(ROOT / "docs" / "results.md", tmp_path)
    monkeypatch.setattr(picture, "DOCS", tmp_path)
    picture.main()
    assert [len(cells) for cells in picture.changes().values()] == [19, 13, 5, 3, 3, 3, 3]
    for drawn in (tmp_path / "safety.svg", ROOT / "docs" / "safety.svg"):
        assert all(job in drawn.read_text() for job in picture.changes())


def test_peak_memory_is_the_most_held_at_once():
    def work():
        kept = torch.empty(250_000)
        return [kept, *(len(torch.empty(500_000)) for _ in range(3))]

    assert peak_megabytes(work, torch.device("cpu")) == pytest.approx(3)
