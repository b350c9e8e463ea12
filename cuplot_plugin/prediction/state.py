"""The adapted state that one folder hands on to the next, or to Python."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.experiment.resume import remove_leftovers
from cuplot_plugin.models.checkpoint import weights_sha256
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.prediction.bare_state import BareState
from cuplot_plugin.serving.origin import ORIGIN_KEY, Origin
from cuplot_plugin.serving.session import Session
from cuplot_plugin.storage.locks import lock_file_for, wait_for_lock
from cuplot_plugin.storage.migrations import migrate_state
from cuplot_plugin.storage.tensor_files import read_note, write_tensors


def origin_of(method: str, model: Preprocessed) -> dict[str, Any]:
    """What a state can be continued with. Take it before the model adapts."""
    normalisation = [model.mean.flatten().tolist(), model.std.flatten().tolist()]
    weights = weights_sha256(model.network)
    return {"method": method, "weights": weights, "normalisation": normalisation}


def check_replaceable(path: Path) -> None:
    if path.exists() and not _is_a_state(path):
        raise InputError(f"{path} exists, and is no adapted state. Choose another --save-state.")


@contextmanager
def taking_turns(path: Path | None) -> Iterator[None]:
    """From before a state is read until it is written, so that no call's learning is lost."""
    if path is None or not path.exists():  # then nobody has read it
        yield
        return
    real = path.resolve()
    with wait_for_lock(lock_file_for(real)):
        remove_leftovers(real)
        yield


def write_state(path: Path, method: Session, model: Preprocessed, origin: dict[str, Any]) -> None:
    state = BareState(method, model).of(method.state_dict())
    state[ORIGIN_KEY] = _of_the_network(method, origin).to_tensor()
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors(path.resolve(), state, {ORIGIN_KEY: origin})


def load_state(path: Path, method: Session, model: Preprocessed, origin: dict[str, Any]) -> None:
    if not _is_a_state(path):
        raise InputError(
            f"{path} is missing or damaged, or is no adapted state. Name a file that --save-state "
            "wrote, or that has a method's state_dict() as safetensors; or leave out --load-state."
        )
    noted = read_note(path).get(ORIGIN_KEY, {})  # which one from Python lacks
    state = {name: tensor.clone() for name, tensor in load_file(path).items()}
    if different := [key for key, value in origin.items() if noted and noted[key] != value]:
        raise InputError(
            f"{path} differs in its {' and '.join(different)}. Use the config that it was saved "
            f"with, whose method is {noted['method']}, or leave out --load-state."
        )
    entry = state.pop(ORIGIN_KEY, None)
    if entry is not None and (
        fault := _of_the_network(method, origin).difference(Origin.from_tensor(entry))
    ):
        raise InputError(f"{path} {fault}. Use its method and model, or leave out --load-state.")
    migrate_state(state, "", method)
    is_bare = entry is not None or not noted  # release 0.1.0 saved the network in its wrapper
    method.load_state_dict(BareState(method, model).wrapped(state) if is_bare else state)


def _of_the_network(method: Session, origin: dict[str, Any]) -> Origin:
    return Origin(method.origin().method, origin["weights"])


def _is_a_state(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return {"format_version", "generator"} <= set(file.keys())
    except (OSError, SafetensorError):
        return False
