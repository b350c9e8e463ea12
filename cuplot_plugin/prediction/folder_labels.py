"""Taking labels from the folders that images are in, if those are the model's classes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.class_folders import are_indices, imagenet_labels, labels_for
from cuplot_plugin.data.locate import canonical_name
from cuplot_plugin.data.samples import Indices
from cuplot_plugin.prediction.folder import Folder


class FolderLabels(NamedTuple):
    indices: Indices
    are_named: bool  # If not, they are numbers or ranks, and the folders may be days or cameras.


def labels_of_folders(
    folder: Folder, names: Sequence[str], classes: int, class_order: str
) -> FolderLabels | None:
    """Return each image's class, or None unless every image is in a folder that means one."""
    if not all("/" in path for path in folder.paths):
        return None
    owners = [path.partition("/")[0] for path in folder.paths]
    present = set(owners)
    for spelling in (str, canonical_name):
        known = [spelling(name) for name in names]
        if all(known.count(spelling(owner)) == 1 for owner in present):
            by_name = {owner: known.index(spelling(owner)) for owner in present}
            return FolderLabels(np.array([by_name[owner] for owner in owners]), True)
    is_wordnet = classes == 1000 and present <= imagenet_labels().keys()
    if is_wordnet or not names or are_indices(present, class_order, classes):
        with suppress(InputError):  # They are too many or too few to be the classes.
            labels, _ = labels_for([folder.root], classes, class_order)
            return FolderLabels(np.array([labels[owner] for owner in owners]), is_wordnet)
    return None
