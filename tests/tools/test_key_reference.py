from tests.support import ROOT
from tools.key_reference import render


def test_the_key_reference_is_up_to_date():
    assert (ROOT / "docs" / "keys.md").read_text() == render(), "run `make reference`"
