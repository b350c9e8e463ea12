"""A batch that fails leaves the method as it was."""

import pytest

from cuplot_plugin.serving.validation import InputValidator
from tests.support import assert_same, batches
from tests.variants import after, build, every_variant


@pytest.mark.parametrize("earlier", [0, 1])
@every_variant
def test_a_batch_that_fails_at_its_very_end_changes_nothing(variant, earlier, monkeypatch):
    tta, spared = after(build(variant), earlier), after(build(variant), earlier)
    with monkeypatch.context() as patch:
        patch.setattr(InputValidator, "remember", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            tta(batches(1, seed=7)[0])
    assert_same(tta.state_dict(), spared.state_dict())
    assert tta.status() == spared.status()
    assert_same(after(tta).state_dict(), after(spared).state_dict())
