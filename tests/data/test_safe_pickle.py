import os
import pickle

import numpy as np
import pytest

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.safe_pickle import read_pickle
from tests.data.sets.miniatures import opened


def test_a_pickle_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in ({1971: Maker()}, {1971: np.array([Maker()])}, {1971: np.array([None])}):
        (tmp_path / "yearbook.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match="None of it was run"):
            opened("yearbook", tmp_path)
    assert not (tmp_path / "made").exists()


def test_a_pickled_array_keeps_its_layout_and_byte_order(tmp_path):
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": array}))
    assert read_pickle(tmp_path / "a.pkl")["a"].tolist() == [[0, 1, 2], [3, 4, 5]]
