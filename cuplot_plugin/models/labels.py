"""Reading class names from the lists and mappings that models are published with."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

_logger = logging.getLogger(__name__)


def names_in_order(labels: Sequence[Any] | Mapping[Any, Any], classes: int) -> list[str]:
    """Return a name for each of the model's outputs, or none if the labels do not tell.

    A mapping may go from indices to names or back, and may count from 1. A class that it leaves
    out, as timm allows, is named by its index.
    """
    by_index = _by_index(labels) if isinstance(labels, Mapping) else dict(enumerate(labels))
    if by_index.keys() == set(range(1, classes + 1)):
        by_index = {index - 1: name for index, name in by_index.items()}
    is_complete = isinstance(labels, Mapping) or len(labels) == classes
    if not (by_index and is_complete and by_index.keys() <= set(range(classes))):
        _logger.warning(
            f"The model's {len(labels)} labels do not say which of its {classes} outputs each "
            "names, so classes are given by index. To name them, list them in order in --names."
        )
        return []
    if all(re.fullmatch(r"LABEL_\d+", str(name)) for name in by_index.values()):
        return []  # These are the placeholders of transformers.
    return [str(by_index.get(index, index)) for index in range(classes)]


def _by_index(labels: Mapping[Any, Any]) -> dict[int, Any]:
    for pairs in (list(labels.items()), [(index, name) for name, index in labels.items()]):
        if all(str(index).isdecimal() for index, _ in pairs):  # JSON's keys are strings.
            return {int(index): name for index, name in pairs}
    return {}
