"""The adapted state that one folder hands on to the next."""

from pathlib import Path

from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.core.adapter import Adapter
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.storage.tensor_files import read_note, read_tensors, write_tensors

_ORIGIN = "adapted_from"


def origin_of(method: str, model: Preprocessed) -> dict[str, object]:
    """What a state can be continued with. Take it before the model adapts."""
    normalisation = [model.mean.flatten().tolist(), model.std.flatten().tolist()]
    weights = weights_sha256(model.network)
    return {"method": method, "weights": weights, "normalisation": normalisation}


def check_replaceable(path: Path) -> None:
    if path.exists() and _ORIGIN not in read_note(path):
        raise InputError(f"{path} exists, and is no adapted state. Choose another --save-state.")


def write_state(path: Path, method: Adapter, origin: dict[str, object]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors(path, method.state_dict(), {_ORIGIN: origin})


def read_state(path: Path, origin: dict[str, object]) -> dict[str, Tensor]:
    remedy = "Name a file that --save-state wrote, or leave out --load-state."
    if _ORIGIN not in read_note(path):
        raise InputError(f"{path} is missing or damaged, or is no adapted state. {remedy}")
    tensors, note = read_tensors(path, remedy)
    if different := [key for key, value in origin.items() if note[_ORIGIN][key] != value]:
        raise InputError(
            f"{path} differs in its {' and '.join(different)}. Use the config that it was saved "
            f"with, whose method is {note[_ORIGIN]['method']}, or leave out --load-state."
        )
    return tensors
