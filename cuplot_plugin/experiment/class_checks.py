"""Checking that a user's class folders and their model mean the same thing by each label."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cuplot_plugin.base.errors import ClassCountError, InputError
from cuplot_plugin.base.user_code import names_a_file
from cuplot_plugin.data.locate import canonical_name
from cuplot_plugin.data.sets.image_set import ImageSet
from cuplot_plugin.data.sets.own_folder import OwnImages
from cuplot_plugin.models.load import ModelRequest
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.storage.tensor_files import read_note

_MAX_LISTED = 30
_logger = logging.getLogger(__name__)


@contextmanager
def explaining_class_count(data: ImageSet) -> Iterator[None]:
    """If the model lacks as many classes as there are folders, list those: one may be a stray."""
    try:
        yield
    except ClassCountError as error:
        if not isinstance(data, OwnImages) or data.request.classes:
            raise
        names = sorted(data.folder_labels, key=lambda name: (name.isdecimal(), name))
        listed = ", ".join(names if len(names) <= _MAX_LISTED else [*names[:_MAX_LISTED], "..."])
        remedy = "Move any that is no class elsewhere, or name the domains in CORRUPTION.TYPE."
        if not data.class_names and len(names) < data.classes:
            remedy = "If labels are their ranks, and not these, set CORRUPTION.CLASS_ORDER text."
        raise InputError(
            f"The class folders in {data.folder} make {data.classes} classes: {listed}. {remedy} "
            f"If they are right, the model is not: {error}"
        ) from error


def check_class_names(model: Preprocessed, names: Sequence[str]) -> None:
    """Refuse a class that both the model and the folders name, but with different indices."""
    known = list(map(canonical_name, model.class_names))
    for label, (own, name) in enumerate(zip(known, map(canonical_name, names), strict=False)):
        if name != own and name in known:
            raise InputError(
                f"The folder {names[label]} has the label {label}, and the model's index for it is "
                f"{known.index(name)}. Name the class folders as in training, or by index."
            )


def check_class_order(data: ImageSet, request: ModelRequest, model: Preprocessed) -> None:
    """Check the labels of folders that have numbers for names, which ImageFolder sorts as text."""
    order = data.request.class_order
    if not isinstance(data, OwnImages):
        if order and not data.request.source_folder:
            _logger.warning(f"{data.request.name} does not use CORRUPTION.CLASS_ORDER")
        return
    labels, known = data.folder_labels, {name: i for i, name in enumerate(model.class_names)}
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
    checkpoint = request.checkpoint
    trained_elsewhere = not read_note(checkpoint) if checkpoint else names_a_file(request.arch)
    if trained_elsewhere and not order and ranks != labels and len(labels) == data.classes:
        _logger.warning(
            "Labels are the class folders' numbers, but ImageFolder puts 10 before 2. If the model "
            "was trained with it, set CORRUPTION.CLASS_ORDER text; and otherwise number."
        )
