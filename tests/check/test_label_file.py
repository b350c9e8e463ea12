"""to_label.csv as people and their spreadsheets save it."""

import unicodedata

import pytest

from cuplot_plugin.check.label_file import read_labels, request_file

DISPUTES = [{"path": f"{name}.png", "classes": [0, 1]} for name in ("café", "cafè", "日本", "b")]


@pytest.fixture
def read(tmp_path):
    def read(content, names=("a", "b", "c")):
        (tmp_path / "labels.csv").write_bytes(content)
        return read_labels(tmp_path / "labels.csv", DISPUTES, names, len(names))

    return read


@pytest.mark.parametrize(
    ("text", "names", "expected"),
    [
        ("1: grade A", ["1: grade A", "2: grade B"], 0),
        ("1: 2: grade B", ["1: grade A", "2: grade B"], 1),
        ("0.5", ["0.25", "0.5"], 1),
        ('"0,5"', ["0.25", "0.5"], 1),
        ("01", ["01", "02"], 0),
        ("2", ["01", "02"], 1),
        ("1", ["01", "02"], "Write '0: 01' or '1: 02'"),
        ("0: one", ["zero", "one"], "class 0 is 'zero', and not 'one'"),
        ("CRANE", ["crane", "crane"], "could mean several"),
    ],
)
def test_a_label_means_one_class_or_is_refused(read, text, names, expected):
    content = f"path,label\nb.png,{text}".encode()
    if isinstance(expected, int):
        assert read(content, names) == {"b.png": expected}
    else:
        with pytest.raises(ValueError, match=expected):
            read(content, names)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("cp1252", "replace"),
        lambda text: text.encode().decode("cp1252", "replace").encode(),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
)
def test_accented_names_are_read_after_a_spreadsheet_has_saved_them(read, save):
    header, *rows = request_file(DISPUTES, "abc").decode("utf-8-sig").splitlines()
    rows = [row.replace(",,", f",{at % 3},") for at, row in enumerate(rows)]
    labels = read(save("\r\n".join([header, *reversed(rows)])))
    assert labels == {"café.png": 0, "cafè.png": 1, "日本.png": 2, "b.png": 0}


@pytest.mark.parametrize("rows", ['b.png,"1\nc.png,1\n', 'b.png,1,"0\nc.png,1,"\nd.png,1'])
def test_a_stray_quote_does_not_swallow_rows(read, rows):
    with pytest.raises(ValueError, match='stray " in line 2'):
        read(f"path,label,suggestions\n{rows}".encode())
