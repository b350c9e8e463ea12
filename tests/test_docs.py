"""The docs' examples and commands run, and their links and config keys exist."""

import re
import shlex
from pathlib import Path

import pytest

from cuplot_plugin.cli import build_parser, main
from cuplot_plugin.config.load import load_config
from cuplot_plugin.config.schema import KEYS
from cuplot_plugin.data.corruptions.registry import CORRUPTIONS
from cuplot_plugin.sweep.study import read_study
from tests.digits import FADED, TRUTH, error, trained
from tests.gradients.oracle import Lambda
from tests.support import ROOT, noise, tiny_net, write_arrays, write_classes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDY = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.DOTALL)[1]
OPTIONAL = ("[KEY", "VALUE", "...]")
EXAMPLES = {
    f"{page.name}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


AUTOMATIC = [name for name, code in EXAMPLES.items() if '"cuplot_auto"' in code]


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in AUTOMATIC])
def test_an_example_runs_and_does_its_job(name, monkeypatch):
    model = tiny_net(10).train()
    monkeypatch.setattr("torchvision.models.resnet18", lambda **_: model)
    exec(EXAMPLES[name], names := {})
    if "distances" in names:
        assert names["distances"].shape == (8,)
        assert (names["distances"] > 0).all()
    else:
        assert names["logits"].shape == (8, 10)
        assert model[1].bias.any()  # it has learned


def test_the_readmes_example_lowers_the_error_on_shifted_photos(monkeypatch, tmp_path):
    """A classifier of digits stands in for the pretrained model, and faded digits for photos."""
    (name,) = AUTOMATIC
    model = Lambda(lambda m, x: m.net(x.mean(1, keepdim=True)), net=trained())
    model.pretrained_cfg = {"input_size": (3, 8, 8), "mean": [0], "std": [1], "crop_pct": 1}
    monkeypatch.setattr("timm.create_model", lambda *_, **__: model)
    monkeypatch.chdir(tmp_path)
    write_classes(
        Path("photos"), (FADED[:384, 0] * 255).round().byte().numpy(), TRUTH[:384].numpy()
    )
    exec(EXAMPLES[name], names := {})
    assert names["logits"].shape == (64, 10)
    adapted = error(names["tta"].predict(FADED.expand(-1, 3, -1, -1)))
    assert adapted < 0.8 * error(trained()(FADED))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_keys_in_the_docs_exist(page):
    text = page.read_text()
    prose = re.sub(r"(?s)```.*?```", "", text)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        linked = (page.parent / (target or page)).read_text(
            errors="replace"
        )  # It may be a picture.
        headings = re.findall(r"^#+ (.*)", linked, re.MULTILINE)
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
        more = [] if words[0] == "corrupt" else MINIATURE.split()
        if words[0] == "tune":
            more.append("--trials=2")
        if words[0] in ("sweep", "run"):
            more += ["CORRUPTION.TYPE", "fog"]
        assert main([*words, *more]) == 0, words
    assert ["report", "output"] in COMMANDS
    assert main(["report", "output"]) == 0
    assert {words[0] for words in chosen} == {"check", "predict", "corrupt", "sweep", "tune", "run"}
    assert len(Path("tuesday.csv").read_text().splitlines()) == 5


def test_the_manual_shows_the_examples_as_they_are():
    manual = (ROOT / "docs" / "extending.md").read_text()
    examples = [path.read_text() for path in ROOT.glob("examples/*.py")]
    assert examples
    for code in examples:
        assert code[code.index("\nclass ") + 1 :] in manual
