"""EVIS, laid out as `EVIS_40/<year>/<month>/<class>/<image>`."""

from dataclasses import replace
from pathlib import Path

from torch import Tensor
from torchvision.transforms.v2 import functional as F

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import class_samples
from cuplot_plugin.data.image_files import subfolders
from cuplot_plugin.data.locate import locate
from cuplot_plugin.data.samples import Joined, Samples
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet

_CLASSES = (  # These are in the owners' label order, which is not alphabetical.
    *("Bus", "television", "electronic watch", "laptop", "phone"),
    *("tablet pc", "Taxi", "Car", "Truck", "Van"),
)
_SOURCE_YEARS = ("2009", "2010", "2011")


class Evis(ImageSet):
    """Each domain is a month, such as 2012-01. A requested year stands for all its months."""

    side = 60

    def __init__(self, request: DataRequest) -> None:
        folder = locate(request.root, ["EVIS_40", "EVIS"], _find_months)
        if folder is None:
            raise InputError(
                f"There is no {request.root}/EVIS_40/<year>/<month>. Copy EVIS_40 there from "
                "https://github.com/LianzheWang/EVIS, or correct DATA_DIR."
            )
        self._months = _find_months(folder)
        months = []
        for name in request.domains:
            months += self._months_of(name) or [name]
        super().__init__(replace(request, domains=months))
        self.folder, self.classes = folder, request.classes or len(_CLASSES)
        later = [month for month in self._months if month[:4] > _SOURCE_YEARS[-1]]
        self.domains = self.request.chosen(self._months, later)

    @property
    def class_names(self) -> list[str]:
        return list(_CLASSES)

    def samples(self, domain: str, severity: int) -> Samples:
        return class_samples(self._months[domain], {name: at for at, name in enumerate(_CLASSES)})

    def frame(self, image: Tensor, side: int) -> Tensor:
        return F.center_crop(F.resize(image, [round(side * 64 / 60)]), [side])

    def own_source(self) -> dict[str, Samples]:
        years: dict[str, Samples] = {}
        for year in _SOURCE_YEARS:
            if months := [month for month in self._months_of(year) if month not in self.domains]:
                years[year] = Joined([self.samples(month, 0) for month in months])
        if not years:
            raise InputError(f"{self.folder} lacks the source years, 2009 to 2011. Add them.")
        return years

    def _months_of(self, year: str) -> list[str]:
        return [month for month in self._months if month[:4] == year]


def _find_months(folder: Path) -> dict[str, Path]:
    """Return the months' folders in order of time. On disk, a month has no leading zero."""
    months = {
        f"{year.name}-{int(month.name):02}": month
        for year in subfolders(folder)
        if year.name.isdecimal() and len(year.name) == 4
        for month in subfolders(year)
        if month.name.isdecimal()
    }
    return dict(sorted(months.items()))
