import pickle
from collections import defaultdict

import numpy as np
import pytest

from tests.data.sets.miniatures import opened
from tests.support import noise


@pytest.mark.parametrize("protocol", range(2, 6))
def test_yearbook_streams_the_years_after_1970(tmp_path, protocol):
    pixels, years = noise(4), defaultdict(dict)
    for year in (1972, 1930, 1971, 1970):
        for split, rows in enumerate((slice(3), slice(3, 4), slice(4))):
            labels = np.array([0, 1, 1, year % 2])
            years[year][split] = {"images": pixels[rows] / 255, "labels": labels[rows]}
    (tmp_path / "yearbook.pkl").write_bytes(pickle.dumps(years, protocol))
    data = opened("yearbook", tmp_path)
    assert data.domains == ["1971", "1972"]
    assert data.samples("1971", 0).labels.tolist() == [0, 1, 1, 1]
    assert np.array_equal(data.samples("1972", 0).read(2).permute(1, 2, 0), pixels[2])
    assert [len(samples) for samples in data.source().values()] == [8]
