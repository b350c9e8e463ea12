import csv
import json
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file

from cuplot_plugin.check.candidates import candidates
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
    assert (page.count("image/svg+xml"), page.count("<figcaption><b>")) == (1, 24)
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


def test_labels_go_with_the_images_that_were_checked_wherever_those_are_now(checked, capsys):
    Path("labels.csv").write_text(f"path,label\n{asked()[0]},3")
    write_digits(Path("others"), CLEAN[:384])
    Path("my photos").rename("moved")
    for folder, status in (("others", 2), ("my photos", 2), ("moved", 0)):
        assert main(["check", folder, "--out", "out", "--labels", "labels.csv"]) == status
    assert capsys.readouterr().err.count("does not have the images that were checked") == 2


@pytest.mark.parametrize("mishap", ["labels are saved", "the disk fills"])
def test_a_mishap_during_a_second_check_loses_and_mixes_nothing(checked, monkeypatch, mishap):
    before = {path: path.read_bytes() for path in Path("out").iterdir()}

    def meanwhile(*_):
        if mishap == "labels are saved":
            before[Path("out/to_label.csv")] = b"path,label\n1.png,3"
            Path("out/to_label.csv").write_bytes(b"path,label\n1.png,3")
        else:
            monkeypatch.setattr("os.fsync", Mock(side_effect=[None, None, OSError("No space")]))
        return "a page"

    monkeypatch.setattr("cuplot_plugin.check.check.render_page", meanwhile)
    assert main(["check", "my photos", *f"--out out --limit 40 {MODEL}".split()]) == 2
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before
