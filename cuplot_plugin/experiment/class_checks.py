"""Whether a user's class folders and their model mean the same by a label."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.user_code import names_a_file
from cuplot_plugin.data.sets.image_set import ImageSet
from cuplot_plugin.data.sets.own_folder import OwnImages
from cuplot_plugin.models.load import ModelRequest
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.storage.tensor_files import read_note

_MOST_LISTED = 30
_logger = logging.getLogger(__name__)


@contextmanager
def blaming_the_folders(data: ImageSet) -> Iterator[None]:
    """Where they gave the number of classes, they may be at fault, and not the model."""
    try:
        yield
    except InputError as error:
        words = set(re.findall(r"[a-z]+|\d+", str(error).lower()))
        is_of_the_count = {"classes", str(data.classes)} <= words
        if not isinstance(data, OwnImages) or data.request.classes or not is_of_the_count:
            raise
        names = sorted(data.folder_labels, key=lambda name: (name.isdecimal(), name))
        listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
        remedy = "Move any that is no class elsewhere, or name the domains in CORRUPTION.TYPE."
        if not data.class_names and len(names) < data.classes:
            remedy = "If labels are their ranks, and not these, set CORRUPTION.CLASS_ORDER text."
        raise InputError(
            f"The class folders in {data.folder} make {data.classes} classes: {listed}. {remedy} "
            f"If they are right, the model is not: {error}"
        ) from error


def check_class_order(data: ImageSet, request: ModelRequest, model: Preprocessed) -> None:
    """Of folders with numbers for names, which ImageFolder sorts as text."""
    order = data.request.class_order
    if not isinstance(data, OwnImages):
        if order and not data.request.source_folder:
            _logger.warning(f"{data.request.name} does not use CORRUPTION.CLASS_ORDER")
        return
    labels, known = data.folder_labels, {name: at for at, name in enumerate(model.class_names)}
    if not all(map(str.isdecimal, labels)):
        return
    ranks = {name: rank for rank, name in enumerate(sorted(labels))}
    if labels.keys() <= known.keys():
        if wrong := [name for name in labels if known[name] != labels[name]]:
            remedy = "Name the class folders by the model's indices"
            if ranks.items() <= known.items():
                remedy = "Set CORRUPTION.CLASS_ORDER text"
            raise InputError(
                f"The folder {wrong[0]} has the label {labels[wrong[0]]}, and the model's index "
                f"for it is {known[wrong[0]]}. {remedy}."
            )
        return
    is_foreign = not read_note(path) if (path := request.checkpoint) else names_a_file(request.arch)
    if is_foreign and not order and ranks != labels and len(labels) == data.classes:
        _logger.warning(
            "Labels are the class folders' numbers, but ImageFolder puts 10 before 2. If the model "
            "was trained with it, set CORRUPTION.CLASS_ORDER text; and otherwise number."
        )
