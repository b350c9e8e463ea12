"""The shipped data sets by name, and the function that opens any data set."""

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.registry import DATA_SETS
from cuplot_plugin.data.sets.cifar_c import CifarC
from cuplot_plugin.data.sets.corrupted_folder import CorruptedFolder
from cuplot_plugin.data.sets.domain_generalisation import LAYOUTS, DomainGeneralisation
from cuplot_plugin.data.sets.evis import Evis
from cuplot_plugin.data.sets.image_set import (
    DataRequest,
    ImageSet,
    check_data_set_class,
    check_sequences,
)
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
    """Return the class of a shipped data set, a registered one, or one named as file.py:Class."""
    return check_data_set_class(DATA_SETS.find(name))


def open_data_set(request: DataRequest) -> ImageSet:
    """Build the requested data set, and check that it is complete. Nothing is downloaded."""
    if request.source_folder and not request.source_folder.is_dir():
        raise InputError(f"SOURCE.DIR {request.source_folder} is not a folder. Correct it.")
    data = data_set_class(request.name)(request)
    check_sequences(data)
    for name in ("classes", "side"):
        if not hasattr(data, name):
            raise InputError(f"{request.name} has no `{name}`. Set that attribute of its class.")
    if not data.domains:
        raise InputError(
            f"{data.folder} has source data only. Add the test domains, or in a class of "
            "yours set `domains`."
        )
    return data
