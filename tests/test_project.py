"""The docs, the benchmarks and the package as it is shipped."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import torch

from benchmarks import ablations, auto, check, export, methods, picture, score
from benchmarks._measure import peak_megabytes
from cuplot_plugin import adapt
from cuplot_plugin.base.catalogue import METHODS
from cuplot_plugin.cli import build_parser, main
from cuplot_plugin.config import reference
from cuplot_plugin.config.build import build_method
from cuplot_plugin.config.load import SHIPPED, load_config, value_of
from cuplot_plugin.config.schema import KEYS
from cuplot_plugin.core.adapter import traits_of
from cuplot_plugin.core.traits import values_of
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS
from cuplot_plugin.sweep.study import read_study
from tests.support import ROOT, assert_same, batches, noise, tiny_net, write_arrays, write_classes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDY = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)[1]
OPTIONAL = ("[KEY", "VALUE", "...]")
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_and_does_its_job(name, monkeypatch, tmp_path):
    built = []

    def small(*_, **__):
        built.append(tiny_net(10).train())
        built[0].pretrained_cfg = {"input_size": (3, 32, 32)}
        return built[0]

    monkeypatch.setattr("torchvision.models.resnet18", small)
    monkeypatch.setattr("timm.create_model", small)
    monkeypatch.chdir(tmp_path)
    write_classes(tmp_path / "photos", noise(8), range(8))
    names = {}
    exec(EXAMPLES[name], names)
    if "distances" in names:
        assert names["distances"].shape == (8,)
    else:
        assert names["logits"].shape == (8, 10)
        if "cuplot_auto" in EXAMPLES[name]:  # too few to judge by
            assert names["tta"].status().seen == 8
        else:
            assert built[0][1].bias.any()  # it has learned


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_keys_in_the_docs_exist(page):
    text = page.read_text()
    prose = re.sub(r"(?s)```.*?```", "", text)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        headings = re.findall(
            r"^#+ (.*)", (page.parent / (target or page)).read_text(), re.MULTILINE
        )
        assert anchor in [
            "",
            *(re.sub(r"['.]", "", heading.lower().replace(" ", "-")) for heading in headings),
        ]
    assert set(re.findall(r"`([A-Z_]+\.[A-Z_0-9]+)[` ]", text)) <= {*KEYS, "MARGIN.GAMMA"}


COMMANDS = [
    shlex.split(line.replace("python test_time.py", "cuplot run"), comments=True)[1:]
    for page in PAGES
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    for line in block.replace("\\\n", "").splitlines()
    if line.startswith(("cuplot ", "python test_time.py"))
]


@pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words[:3]))
def test_a_command_in_the_docs_has_valid_flags_files_and_overrides(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "benchmarks"):
        Path(folder).symlink_to(ROOT / folder)
    Path("mine.yaml").write_text(STUDY)
    Path("tuned").symlink_to(ROOT / "cfgs" / "cifar100_c")
    arguments, overrides = build_parser().parse_known_args([w for w in words if w not in OPTIONAL])
    if "study" in arguments:
        assert read_study(arguments.study, overrides).jobs
    elif "cfg" in arguments:
        names = arguments.cfg if isinstance(arguments.cfg, list) else [arguments.cfg]
        assert all(load_config(name, overrides).is_frozen() for name in names)
    else:
        assert overrides == []


MINIATURE = (
    "MODEL.ARCH net.py:ten TEST.NUM_WORKERS 0 CORRUPTION.DATASET cifar10_c "
    "TEST.BATCH_SIZE 20 CORRUPTION.NUM_EX 20"
)


@pytest.mark.usefixtures("_jobs_in_this_process")
def test_the_commands_for_a_users_own_files_run_in_miniature(command):
    """The others download a data set or take hours. The demo's and the examples' run elsewhere."""
    Path("mine.yaml").write_text(STUDY)
    write_arrays(Path("data/CIFAR-10-C"), CORRUPTIONS)
    for folder in ("photos", "monday", "tuesday"):
        write_classes(Path(folder), noise(4, 32), range(4))
    own = re.compile(r"(check|predict) (photos|monday|tuesday)|corrupt photos|sweep mine|.*tuned")
    chosen = [w for w in COMMANDS if own.match(" ".join(w)) and "examples/margin.yaml" not in w]
    for words in chosen:
        more = MINIATURE.split() * (words[0] != "corrupt") + ["--trials=2"] * (words[0] == "tune")
        more += ["CORRUPTION.TYPE", "fog"] * (words[0] in ("sweep", "run"))
        assert main([*words, *more]) == 0, words
    assert ["report", "output"] in COMMANDS
    assert main(["report", "output"]) == 0
    assert {words[0] for words in chosen} == {"check", "predict", "corrupt", "sweep", "tune", "run"}
    assert len(Path("tuesday.csv").read_text().splitlines()) == 5


def test_the_docs_name_every_key_in_which_a_methods_config_departs_from_adapt():
    section = (
        (ROOT / "docs" / "python.md").read_text().partition("### Defaults")[2].partition("\n#")[0]
    )
    for name, method in METHODS.shipped.items():
        traits = traits_of(method)
        ours = {k: v for k, v in values_of(traits.options({})).items() if k not in traits.fixed}
        for path in SHIPPED.glob(f"*/{name}.yaml"):
            cfg = load_config(path)
            differing = [key for key in ours if value_of(cfg, key) != ours[key]]
            unnamed = [key for key in differing if f"`{key}" not in section]
            assert unnamed == [], path


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs" / "extending.md").read_text()
    for path in ROOT.glob("examples/*.py"):
        assert path.read_text().partition("\nclass ")[2] in manual


def test_the_key_reference_is_up_to_date():
    assert (ROOT / "docs" / "keys.md").read_text() == reference.render(), "run `make reference`"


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


def test_the_benchmark_of_cuplot_auto_prints_a_row_for_a_stream(command, monkeypatch, capsys):
    monkeypatch.setattr(auto, "_BATCH", 4)
    monkeypatch.setattr(auto, "_BATCHES", {"fog": 1})
    words = "MODEL.ARCH net.py:ten CORRUPTION.DATASET cifar10_c"
    monkeypatch.setattr(sys, "argv", ["", *words.split()])
    auto.main()
    assert "| fog | " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("variant", "sharpness", "is_shifted"),
    [("FixedRate", 100, True), ("ByConfidence", 100, False), ("ByConfidence", 0.01, True)],
)
def test_an_ablation_decides_without_agreement(variant, sharpness, is_shifted):
    model = tiny_net()
    model[-1].weight.data *= sharpness
    tta = adapt(model, getattr(ablations, variant))
    tta(batches(1, 64)[0])
    assert tta._is_shifted == is_shifted


def test_the_benchmark_of_the_check_scores_each_cell(command, monkeypatch, capsys):
    cell = "MODEL.ARCH: 'net.py:ten', CORRUPTION.TYPE: fog"
    Path("cells.yaml").write_text(f"base: cifar10_c/cuplot_auto.yaml\nset: {{{cell}}}")
    monkeypatch.setattr(check, "STUDY", "cells.yaml")
    monkeypatch.setattr(sys, "argv", [""])
    check.main()
    assert "| cannot tell | folder/source.yaml |" in capsys.readouterr().out


def test_the_benchmark_of_exports_has_equal_errors_for_the_source(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", *command("source", "CORRUPTION.TYPE fog")[1:]])
    export.main()
    assert re.search(r"source\.yaml \| ([\d.]+) \| \1 \|", capsys.readouterr().out)


def test_the_readmes_picture_is_drawn_from_the_results(tmp_path, monkeypatch):
    shutil.copy(ROOT / "docs" / "results.md", tmp_path)
    monkeypatch.setattr(picture, "DOCS", tmp_path)
    picture.main()
    assert len(picture.changes()) == 8
    for drawn in (tmp_path / "safety.svg", ROOT / "docs" / "safety.svg"):
        assert all(stream in drawn.read_text() for stream in picture.changes())


def test_peak_memory_is_the_most_held_at_once():
    def work():
        kept = torch.empty(250_000)
        return [kept, *(len(torch.empty(500_000)) for _ in range(3))]

    assert peak_megabytes(work, torch.device("cpu")) == pytest.approx(3)


def test_the_core_and_the_benchmarks_need_few_packages():
    code = (
        "import sys, cuplot_plugin.cli; print('torch' in sys.modules);"
        "from cuplot_plugin import *; print(*sys.modules);"
        "import benchmarks.score, benchmarks.methods; print(*sys.modules)"
    )
    lines = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).splitlines()
    assert lines[0] == "False"
    assert {"robustbench", "timm", "triton", "matplotlib", "yacs"}.isdisjoint(lines[1].split())
    assert {"robustbench", "yacs", "multiurl", "sklearn"}.isdisjoint(lines[2].split())


def test_the_wheel_has_every_module_and_config(tmp_path):
    for name in ("cuplot_plugin", "cfgs", "studies"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    code = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    shipped = set(zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist())
    modules = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("cuplot_plugin/**/*.py")}
    files = [*ROOT.glob("cfgs/**/*.yaml"), *ROOT.glob("studies/**/*.yaml")]
    names = [*(p.relative_to(ROOT).as_posix() for p in files), "py.typed", "report/page.html.jinja"]
    names.append("check/page.html.jinja")
    assert modules | {f"cuplot_plugin/{name}" for name in names} <= shipped
