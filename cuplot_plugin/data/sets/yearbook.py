"""Yearbook, as Wild-Time publishes it: a pickle of year → split → images and labels."""

from pathlib import Path
from typing import Any

import numpy as np

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.data.locate import locate
from cuplot_plugin.data.safe_pickle import read_pickle
from cuplot_plugin.data.samples import ArraySamples, Joined, Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet

_FILE = "yearbook.pkl"
_URL = "https://drive.google.com/uc?id=1mPpxoX2y2oijOvW1ymiHEYd7oMu2vVRb"
_LAST_SOURCE_YEAR = 1970
_WHOLE_YEAR = 2  # This split has all of a year's images, and the splits 0 and 1 divide them.


class Yearbook(ImageSet):
    """Each domain is a year of portraits. The years up to 1970 are the source."""

    fixed_side = True
    side = 32

    def __init__(self, request: DataRequest) -> None:
        super().__init__(request)
        folder = locate(request.root, ["yearbook"], lambda folder: (folder / _FILE).is_file())
        if folder is None:
            raise InputError(
                f"There is no {request.root / _FILE}. Get {_URL} in a browser and put it there, or "
                "correct DATA_DIR."
            )
        self.folder, self.classes = folder, request.classes or 2
        self._years = _read_years(folder / _FILE)
        later = [year for year in self._years if int(year) > _LAST_SOURCE_YEAR]
        self.domains = request.chosen(self._years, later)

    def samples(self, domain: str, severity: int) -> Samples:
        return self._years[domain]

    def own_source(self) -> dict[str, Samples]:
        early = [year for year in self._years if int(year) <= _LAST_SOURCE_YEAR]
        years = [self._years[year] for year in early if year not in self.domains]
        if not years:
            raise InputError(f"No year up to {_LAST_SOURCE_YEAR} is left. Set SOURCE.DIR.")
        return {f"to_{_LAST_SOURCE_YEAR}": Joined(years)}


def _read_years(path: Path) -> dict[str, Samples]:
    content = read_pickle(path)
    try:
        return {
            str(int(year)): _year_samples(**content[year][_WHOLE_YEAR]) for year in sorted(content)
        }
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not laid out as year → split → images and labels ({first_line(error)}). "
            f"Get Wild-Time's file from {_URL}."
        ) from error


def _year_samples(images: Any, labels: Any, **_: object) -> Samples:
    images, labels = np.asarray(images, float), np.asarray(labels, np.int64).ravel()
    if images.shape != (len(labels), 32, 32, 3) or not np.isin(labels, (0, 1)).all():
        raise ValueError(f"images of shape {images.shape}, or labels other than 0 and 1")
    if not 0 <= images.min() <= images.max() <= 1:
        raise ValueError("values outside [0, 1]")
    return ArraySamples((images * 255).round().astype(np.uint8), labels)  # They were bytes ÷ 255.
