"""The data sets by name."""

from cuplot_plugin._errors import InputError, unknown
from cuplot_plugin.data.sets._cifar_c import CifarC
from cuplot_plugin.data.sets._corrupted_folder import CorruptedFolder
from cuplot_plugin.data.sets._domain_generalisation import LAYOUTS, DomainGeneralisation
from cuplot_plugin.data.sets._evis import Evis
from cuplot_plugin.data.sets._image_set import DataRequest, ImageSet
from cuplot_plugin.data.sets._imagenet_c import ImageNetC
from cuplot_plugin.data.sets._own_folder import OwnFolder
from cuplot_plugin.data.sets._yearbook import Yearbook

DATA_SETS: dict[str, type[ImageSet]] = {
    **dict.fromkeys(["cifar10_c", "cifar100_c", "cifar10_m35", "digits_c"], CifarC),
    "imagenet_c": ImageNetC,
    **dict.fromkeys(LAYOUTS, DomainGeneralisation),
    "yearbook": Yearbook,
    "evis": Evis,
    "folder": OwnFolder,
    "folder_c": CorruptedFolder,
}


def data_set_class(name: str) -> type[ImageSet]:
    if name not in DATA_SETS:
        raise unknown("CORRUPTION.DATASET", name, DATA_SETS)
    return DATA_SETS[name]


def open_data_set(request: DataRequest) -> ImageSet:
    if request.source_folder and not request.source_folder.is_dir():
        raise InputError(f"SOURCE.DIR {request.source_folder} is not a folder. Correct it.")
    data = data_set_class(request.name)(request)
    if not data.domains:
        raise InputError(f"{data.folder} has source data only. Add the test domains.")
    return data
