import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.config.load import SHIPPED, load_config, value_of
from cuplot_plugin.config.schema import KEYS
from tests.config.files import load
from tests.support import seeded

TENT = "cfgs/cifar100_c/tent.yaml"


def test_a_base_may_be_a_shipped_config_unless_one_is_beside_the_file(tmp_path):
    assert load(tmp_path, "_BASE_: cifar100_c/tent.yaml") == load_config(TENT)
    assert load(tmp_path, "_base_: cifar100_c/tent.yaml") == load_config(TENT)
    assert load(tmp_path, "_BASE_: cfgs/cifar100_c/tent.yaml") == load_config(TENT)
    (tmp_path / "cifar100_c").mkdir()
    (tmp_path / "cifar100_c" / "tent.yaml").write_text("DESC: mine")
    assert load(tmp_path, "_BASE_: cifar100_c/tent.yaml").DESC == "mine"
    with pytest.raises(InputError, match=r"Did you mean 'cfgs/pacs/tent\.yaml'"):
        load(tmp_path, "_BASE_: pacs/tnet.yaml")


def test_a_shipped_config_is_found_from_anywhere(tmp_path, monkeypatch):
    expected = load_config(SHIPPED / "cifar100_c" / "tent.yaml")
    monkeypatch.chdir(tmp_path)
    assert load_config("cifar100_c/tent.yaml") == load_config(TENT) == expected


@pytest.mark.parametrize(
    ("words", "key", "expected"),
    [
        ("OPTIM.WD 0", "OPTIM.WD", 0.0),
        ("OPTIM.LR 1", "OPTIM.LR", 1.0),
        ("optim.lr=1e-5", "OPTIM.LR", 1e-5),
        ("CORRUPTION.NUM_EX 1e3", "CORRUPTION.NUM_EX", 1000),
        ("MODEL.EPISODIC true", "MODEL.EPISODIC", True),
        ("MODEL.ADAPTATION CUPLOT", "MODEL.ADAPTATION", "cuplot"),
        ("MODEL.ADAPTATION bntest", "MODEL.ADAPTATION", "norm_test"),
        ("OPTIM.METHOD sgd", "OPTIM.METHOD", "SGD"),
        ("CORRUPTION.SEVERITY 5", "CORRUPTION.SEVERITY", [5]),
        ("CORRUPTION.SEVERITY [3,5]", "CORRUPTION.SEVERITY", [3, 5]),
        ("CORRUPTION.TYPE fog", "CORRUPTION.TYPE", ["fog"]),
        ("CORRUPTION.TYPE ['fog','snow']", "CORRUPTION.TYPE", ["fog", "snow"]),
        ("CORRUPTION.TYPE ('fog',)", "CORRUPTION.TYPE", ["fog"]),
        ("SAVE_DIR 2024", "SAVE_DIR", "2024"),
        ("SAVE_DIR lr=1,[a]", "SAVE_DIR", "lr=1,[a]"),
    ],
)
def test_an_override_means_what_it_looks_like(words, key, expected):
    value = value_of(load_config(TENT, words.split()), key)
    assert value == expected
    assert type(value) is type(expected)


@seeded
@given(st.sampled_from(sorted(KEYS)), st.text(max_size=8) | st.floats().map(str))
def test_any_override_is_read_or_refused_clearly(key, text):
    try:
        value = value_of(load_config(TENT, [key, text]), key)
    except InputError as error:
        is_clear = key in str(error) or "method" in str(error)
    else:
        is_clear = isinstance(value, list if KEYS[key].item else type(KEYS[key].default))
    assert is_clear


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("", ["OPTIM.LRR", "1"], "Did you mean 'OPTIM.LR'"),
        ("", ["BATCH_SIZE", "1"], "Did you mean 'TEST.BATCH_SIZE'"),
        ("", ["MODEL.ADAPTATION", "tnet"], "Did you mean 'tent'"),
        ("", ["SETTING", "continuous"], "Did you mean 'continual'"),
        ("", ["CORRUPTION.TYPE", "fog", "snow"], "a list as one word"),
        ("", ["CORRUPTION.TYPE", "[]"], "is empty"),
        ("", ["CORRUPTION.SEVERITY", "6"], "at least 1 and at most 5"),
        ("", ["TEST.BATCH_SIZE", "1.5"], "whole number"),
        ("", ["OPTIM.LR", "nan"], "Give a number"),
        ("", ["MODEL.EPISODIC", "maybe"], "true or false"),
        ("OPTIM:\n  LR: [1, 2]", [], "line 2: OPTIM.LR .* single value"),
        ("OPTIM:\n  LR: 1\n  LR: 2", [], "line 3: OPTIM.LR is set twice"),
        ("OPTIN:\n  LR: 1", [], "Did you mean 'OPTIM.LR'"),
        ("# nothing", [], "sets nothing"),
        ("OPTIM: 3", [], "OPTIM must hold"),
        ("OPTIM:\n  LR: {a: 1}", [], "nested too deeply"),
        ("DESC: &a [*a]", [], "nested over 20 deep"),
        ("- a", [], "mine.yaml must hold"),
        ("OPTIM:\n\tLR: 1", [], "not valid YAML"),
        ("OPTIM:\n LR: 1\n\tWD: 1", [], "indent with spaces"),
        ("", ["SOURCE.PERCENTAGE", "0"], "above 0 .* SOURCE.ENABLED false"),
        ("OPTIM:\n  STEPS: 0", [], "line 2: .* MODEL.ADAPTATION source"),
        ("DESC: café".encode("cp1252"), [], "save as UTF-8"),
        ("_BASE_: mine.yaml", [], "its own _BASE_"),
        ("_BASE_: other.yaml", [], "does not exist"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, overrides, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, text, *overrides)
