"""The data sets by name."""

from cuplot_plugin.base.catalogue import DATA_SETS
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.sets.cifar_c import CifarC
from cuplot_plugin.data.sets.corrupted_folder import CorruptedFolder
from cuplot_plugin.data.sets.domain_generalisation import LAYOUTS, DomainGeneralisation
from cuplot_plugin.data.sets.evis import Evis
from cuplot_plugin.data.sets.image_set import DataRequest, ImageSet, checked_set
from cuplot_plugin.data.sets.imagenet_c import ImageNetC
from cuplot_plugin.data.sets.imagenet_shifts import RELEASES, ImageNetShift
from cuplot_plugin.data.sets.own_folder import OwnFolder
from cuplot_plugin.data.sets.yearbook import Yearbook

_SHIPPED: dict[str, type[ImageSet]] = {
    **dict.fromkeys(["cifar10_c", "cifar100_c", "cifar10_m35", "digits_c"], CifarC),
    "imagenet_c": ImageNetC,
    **dict.fromkeys(RELEASES, ImageNetShift),
    **dict.fromkeys(LAYOUTS, DomainGeneralisation),
    "yearbook": Yearbook,
    "evis": Evis,
    "folder": OwnFolder,
    "folder_c": CorruptedFolder,
}
for _name, _kind in _SHIPPED.items():
    DATA_SETS.add(_name, _kind)


def data_set_class(name: str) -> type[ImageSet]:
    return checked_set(DATA_SETS.find(name))


def open_data_set(request: DataRequest) -> ImageSet:
    if request.source_folder and not request.source_folder.is_dir():
        raise InputError(f"SOURCE.DIR {request.source_folder} is not a folder. Correct it.")
    data = data_set_class(request.name)(request)
    if lacking := [name for name in ("classes", "side") if not hasattr(data, name)]:
        raise InputError(f"{request.name} has no `{lacking[0]}`. Set that attribute of its class.")
    if not data.domains:
        raise InputError(
            f"{data.folder} has source data only. Add the test domains, or in a class of "
            "yours set `domains`."
        )
    return data
