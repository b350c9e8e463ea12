import pytest

from cuplot_plugin.base.errors import InputError
from tests.config.files import load

CLEAN = "MODEL:\n  ADAPTATION: tent\n  EPISODIC: true\nOPTIM:\n  LR: 0.0001\nDESC: café\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.0001", "1e-4").replace("true", "yes"),
        CLEAN.replace("0.0001", "'0.0001'").replace("tent", "Tent "),
        CLEAN.replace(": ", ":\t"),
        CLEAN.replace(": ", ":\t").encode("utf-16"),
        CLEAN.replace("\n", "\t# why\n"),
        CLEAN.replace("\n", "\t\r\n\t# why\r\n\t\r\n") + "\t",
        CLEAN + "CORRUPTION:\n  SEVERITY: [5,\t4,\n\t3, 2, 1]\n",
        CLEAN + "CORRUPTION:\n  SEVERITY:\n" + "".join(f"  -\t{n}\n" for n in (5, 4, 3, 2, 1)),
        CLEAN + "TEST:\nCURRICULUM: {}\n",
        CLEAN + "CORRUPTION:\n  SEVERITY: ['']\n",  # as the host writes a key that does not apply
        CLEAN.replace("OPTIM:\n  LR", "OPTIM.LR"),
        CLEAN.replace("  EPISODIC", "MODEL:\n  CKPT_PATH: null\n  EPISODIC"),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert load(tmp_path, text) == load(tmp_path, CLEAN)


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#" * 256_000, "over 256,000 bytes"),
        ("DESC: " + "[" * 500, "nested over 20 deep"),
        (BOMB, "over 100,000 values"),
    ],
    ids=["size", "depth", "aliases"],
)
def test_a_file_beyond_a_limit_is_refused_before_it_is_expanded(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text)


def test_a_tab_inside_a_value_stays(tmp_path):
    assert load(tmp_path, "DESC:\t'a\tb'").DESC == load(tmp_path, "DESC: a\tb").DESC == "a\tb"


def test_a_python_tag_is_only_text(tmp_path):
    assert load(tmp_path, "DESC: !!python/name:os.getcwd x").DESC == "x"
