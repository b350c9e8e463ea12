import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import save_file

from cuplot_plugin.check import labels
from cuplot_plugin.check.candidates import candidates
from cuplot_plugin.check.labels import Gain
from cuplot_plugin.check.trial import Trial, spread
from cuplot_plugin.check.verdict import Verdict, judge, judge_by_labels
from cuplot_plugin.cli import main
from tests.digits import CLEAN, FADED, TRUTH, trained
from tests.support import FIXTURES, ROOT

NET = f"""
import sys
sys.path.insert(0, {str(ROOT)!r})
from tests.gradients.oracle import Lambda
from tests.digits import trained
def build(): return Lambda(lambda m, x: m.net(x.mean(1, keepdim=True)), net=trained())
"""
MODEL = "MODEL.ARCH net.py:build TEST.NUM_WORKERS 0"
NAMES = ["<b>zero", "=one", *["two", "three", "four", "five", "six", "seven", "eight", "nine"]]


def write_digits(folder, images):
    folder.mkdir()
    for number, image in enumerate((images[:, 0] * 255).round().byte().numpy()):
        Image.fromarray(image).save(folder / f"{number}.png")


def record():
    return json.loads(Path("out/check.json").read_text())


@pytest.fixture(scope="module")
def _checked_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    (folder / "net.py").write_text(NET)
    (folder / "names.txt").write_text("\n".join(NAMES))
    write_digits(folder / "my photos", FADED[:384])
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert main(["check", "my photos", *f"--out out --names names.txt {MODEL}".split()]) == 0
    return folder


@pytest.fixture
def checked(_checked_once, tmp_path, monkeypatch):
    shutil.copytree(_checked_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return record()


def error_of(command):
    assert main(shlex.split(command)[1:]) == 0
    rows = csv.DictReader(Path("predictions.csv").read_text().splitlines())
    return 100 * np.mean([int(row["class"]) != TRUTH[int(row["path"][:-4])] for row in rows])


def asked():
    return [
        row["path"] for row in csv.DictReader(Path("out/to_label.csv").read_text().splitlines())
    ]


def with_labels(text, encoding="utf-8"):
    Path("labels.csv").write_text(text, encoding, newline="")
    return main(["check", "my photos", "--out", "out", "--labels", "labels.csv"])


def true_rows():
    return [(path, int(TRUTH[int(path[:-4])])) for path in asked()]


def test_under_a_shift_its_command_gains_and_labels_measure_that(checked):
    assert (checked["verdict"], len(checked["candidates"])) == ("adapt", 5)
    gained = error_of(checked["candidates"][0]["command"]) - error_of(checked["command"])
    assert gained > 2
    assert with_labels("path,label\n" + "".join(f"{p},{y}\n" for p, y in true_rows())) == 0
    (gain,) = (c["gain"] for c in record()["candidates"] if c["config"] == checked["recommended"])
    assert 0 < gain["least"] <= round(gained, 2) <= gain["most"] < gained + 10
    assert "95% interval" in Path("out/check.html").read_text()


def test_the_page_has_the_plot_and_the_pictures_and_names_stay_text(checked):
    page = Path("out/check.html").read_text()
    assert (page.count("image/svg+xml"), page.count("image/png")) == (1, 24)
    assert ("&lt;b&gt;zero" in page, "<b>zero" in page) == (True, False)


@pytest.mark.parametrize(("count", "verdict"), [(384, "do not adapt"), (40, "cannot tell")])
def test_clean_or_few_images_get_the_unadapted_model(checked, count, verdict):
    write_digits(Path("clean"), CLEAN[:384])
    assert main(f"check clean --out out --limit {count} {MODEL}".split()) == 0
    assert (record()["verdict"], record()["recommended"]) == (verdict, "folder/source.yaml")


def test_a_users_config_names_the_model_and_is_a_candidate(checked):
    save_file(trained().state_dict(prefix="net."), "w.safetensors")
    model = "ARCH: 'net.py:build', CKPT_PATH: w.safetensors"
    Path("mine.yaml").write_text(f"MODEL: {{{model}, ADAPTATION: tent, EPISODIC: true}}")
    found = candidates(["mine.yaml"], ["RNG_SEED", "3"], has_batch_norm=False)
    assert [one.cfg.MODEL.EPISODIC for one in found] == [False, False, False, True]
    expected = "MODEL.ARCH net.py:build MODEL.CKPT_PATH w.safetensors RNG_SEED 3"
    assert [" ".join(one.overrides) for one in found[2:]] == [expected, "RNG_SEED 3"]


@pytest.mark.parametrize(
    ("header", "row", "encoding"),
    [
        ("path;label;suggestions\r\n", "{0};{1},0;\r\n", "utf-8-sig"),
        ('"Label"\t"Path"\n', '" {2} "\t"{0}"\n\n', "utf-8"),
        ("path,label\r", "{0},{1}: {2}\r,\r", "utf-8"),
    ],
)
def test_labels_as_spreadsheets_save_them_give_the_same(checked, header, row, encoding):
    rows = true_rows()[:40]
    assert with_labels("path,label\n" + "".join(f"{p},{y}\n" for p, y in rows)) == 0
    expected = record()
    text = header + "".join(row.format(p, y, NAMES[y].upper()) for p, y in reversed(rows))
    assert with_labels(text, encoding) == 0
    assert record() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{0},3", "no columns path and label"),
        ("path,label\n{0},", "has no labels"),
        ("path,label\n{0},thre", "Did you mean 'three'"),
        ("path,label\n{0},10", "from 0 to 9"),
        ("path,label\n{0},1\n{0},none", "two labels"),
        ("path,label\nother.png,1", "did not ask"),
    ],
)
def test_a_mistake_in_the_labels_is_named(checked, capsys, text, message):
    assert with_labels(text.format(asked()[0])) == 2
    assert message in capsys.readouterr().err
    assert record() == checked


def test_labels_are_not_overwritten_and_a_method_is_not_an_override(checked, capsys):
    Path("out/to_label.csv").write_text("path,label\n1.png,3")
    for words, message in (("out", "would overwrite"), ("new MODEL.ADAPTATION tent", "Leave out")):
        assert main(["check", "my photos", *f"{MODEL} --out {words}".split()]) == 2
        assert message in capsys.readouterr().err


def test_a_record_of_format_1_takes_labels(checked):
    shutil.copy(FIXTURES / "check-1.json", "out/check.json")
    rows = [(one["path"], int(TRUTH[int(one["path"][:-4])])) for one in record()["disputes"][:30]]
    assert with_labels("path,label\n" + "".join(f"{p},{y}\n" for p, y in rows)) == 0
    assert (record()["verdict"], record()["labelled"]) == ("adapt", 30)


@pytest.mark.parametrize(("labelled", "right"), [(100, 0.5), (40, 0.35), (10, 0.5), (100, 0.9)])
def test_the_interval_covers_the_true_gain(labelled, right):
    rng, paths, covered, errors = np.random.default_rng(0), list(map(str, range(600))), 0, []
    for seed in range(200):
        predicted = (rng.random((600, 3)) > [0.35, right, 0.6]) * rng.integers(1, 4, (600, 3))
        disputes = labels.disputes_among(paths, predicted, seed)
        gain = labels.gain(disputes, {one["path"]: 0 for one in disputes[:labelled]}, 1, 600)
        true = 100 * ((predicted[:, 1] == 0).mean() - (predicted[:, 0] == 0).mean())
        covered += gain.least <= true <= gain.most
        errors.append(gain.estimate - true)
    assert covered >= 183
    assert labelled <= labels.MOST_DISPUTED or abs(np.mean(errors)) < 2.5


def test_spread_ignores_confidence_and_counts_classes():
    varied, crowded = (F.one_hot(torch.arange(64) % used, 10) * 3.0 for used in (10, 2))
    assert spread((varied * 5,), 0.6) == pytest.approx(spread((varied,), 0.6), abs=1e-3)
    assert spread((varied,), 0.6) > 1.5 * spread((crowded * 5,), 0.6)


@pytest.mark.parametrize(
    ("shift", "skew", "batch", "spreads", "expected"),
    [
        (0.03, 0, 64, [0.3, 0.5, 0.503, 0.4, 0.4], ("adapt", 1)),
        (0.03, 0, 64, [0.3, 0.5, 0.55, 0.4, 0.4], ("adapt", 2)),
        (0.03, 0, 8, [0.3, 0.5, 0.55, 0.6, 0.4], ("adapt", 1)),
        (0.03, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("adapt", 4)),
        (0.03, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.3], ("cannot tell", 0)),
        (0.03, 0, 64, [0.3, 0.3, 0.3, 0.3, 0.3], ("do not adapt", 0)),
        (0.001, 0, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("do not adapt", 0)),
        (0.001, 3, 64, [0.3, 0.3, 0.55, 0.6, 0.4], ("cannot tell", 0)),
    ],
)
def test_the_verdict_without_labels(shift, skew, batch, spreads, expected):
    every = candidates((), ["TEST.BATCH_SIZE", str(batch)], has_batch_norm=True)
    trials = [
        Trial(candidate, torch.arange(200), [(64, shift)], 0.5, skew, value, 200)
        for candidate, value in zip(every, spreads, strict=True)
    ]
    assert judge(trials)[:2] == expected


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([(5, 2, 8), (5.5, 2, 9)], ("adapt", 1)),
        ([(5, 2, 8), (9, 6, 12)], ("adapt", 2)),
        ([(-3, -6, 0), (-1, -2, 0.5)], ("do not adapt", 0)),
        ([(2, -1, 5), (1, -2, 4)], ("cannot tell", 1)),
        ([(-1, -4, 2), (1, -2, 4)], ("cannot tell", 0)),
    ],
)
def test_the_verdict_with_labels(gains, expected):
    every = [Gain(0, 0, 0), *(Gain(*gain) for gain in gains)]
    assert judge_by_labels(Verdict("adapt", 1, []), every, 50)[:2] == expected


def test_a_number_that_is_an_index_and_another_classs_name_is_refused(tmp_path):
    names, disputes = ["1", "2", "3"], [{"path": "a.png", "classes": [0, 1]}]

    def read(text):
        (tmp_path / "labels.csv").write_text(f"path,label\na.png,{text}")
        return labels.read_labels(tmp_path / "labels.csv", disputes, names, 3)["a.png"]

    assert (read("1: 2"), read("3"), read("0")) == (1, 2, 0)
    with pytest.raises(ValueError, match="such as '1: 2'"):
        read("2")
