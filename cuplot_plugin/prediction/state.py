"""The adapted state that one call of `cuplot predict` hands on to the next, or to Python.

It is stored as `adapt` would have it for the network alone. The command's model has preprocessing
round the network, so keys and stored images are converted on the way out and in.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.models.preprocess import Preprocessed
from cuplot_plugin.serving.origin import ORIGIN_KEY, Origin
from cuplot_plugin.serving.session import Session
from cuplot_plugin.storage.files import remove_leftovers
from cuplot_plugin.storage.locks import lock_file_for, wait_for_lock
from cuplot_plugin.storage.migrations import includes_preprocessing, migrate_state
from cuplot_plugin.storage.tensor_files import read_note, write_tensors

_NETWORK, _TO_PIXELS = "network.", "_around_method.reference.to_pixels"
_ROTTA_IMAGES = "_images.value"
_logger = logging.getLogger(__name__)


class StateFiles:
    """Saves and loads a session's state. `weights` is the network's hash from before it adapted."""

    def __init__(self, session: Session, model: Preprocessed, method: str, weights: str) -> None:
        self._session, self._model = session, model
        self._origin = Origin(session.state_origin().method, weights)
        normalisation = [model.mean.flatten().tolist(), model.std.flatten().tolist()]
        self._note = {"method": method, "weights": weights, "normalisation": normalisation}
        self._network_keys = model.network.state_dict().keys()
        models = [
            name.removeprefix("_method.") + "."
            for name, module in session.named_modules()
            if isinstance(module, Preprocessed)  # This is the student, or a copy such as a teacher.
        ]
        # The optimiser's keys are the student's, each with a slot after it.
        self._prefixes = [*models, models[0].replace("model.", "_updater.", 1)]
        buffers = list(model.named_buffers(recurse=False))
        self._preprocessing = {prefix + key: value for prefix in models for key, value in buffers}
        self._image_keys = ["_stream_mode.images.samples"]
        if self._origin.method == "tast_bn":
            self._image_keys.append("_bank.features")

    def save(self, path: Path) -> None:
        state = {
            self._renamed(key, _NETWORK, ""): self._converted(key, value, to_network=True)
            for key, value in self._session.state_dict().items()
            if key not in self._preprocessing
        }
        state[ORIGIN_KEY] = self._origin.to_tensor()
        path.parent.mkdir(parents=True, exist_ok=True)
        remove_leftovers(path.resolve())
        write_tensors(path.resolve(), state, {ORIGIN_KEY: self._note})
        if any(key in state and state[key].any() for key in (*self._image_keys, _ROTTA_IMAGES)):
            _logger.warning(
                f"{path} holds some of your images, which the method needs. Share it only with "
                "those who may see them."
            )

    def load(self, path: Path) -> None:
        if not _is_a_state(path):
            raise InputError(
                f"{path} is missing or damaged, or is no adapted state. Name a file that "
                "--save-state wrote, or that has a method's state_dict() as safetensors; or leave "
                "out --load-state."
            )
        note = read_note(path).get(ORIGIN_KEY, {})  # A state that was saved in Python has none.
        if note and self._note["method"] == f"own_{note['method']}":
            note["method"] = self._note["method"]  # Ours took the name after the state was saved.
        if note and (different := [key for key in self._note if note[key] != self._note[key]]):
            raise InputError(
                f"{path} differs in its {' and '.join(different)}. Use the config that it was "
                f"saved with, whose method is {note['method']}, or leave out --load-state."
            )
        state = {name: tensor.clone() for name, tensor in load_file(path).items()}
        needs_conversion = not includes_preprocessing(state, note)
        origin = Origin.from_tensor(state.pop(ORIGIN_KEY)) if ORIGIN_KEY in state else self._origin
        if problem := self._origin.difference(origin):
            raise InputError(
                f"{path} {problem}. Use its method and model, or leave out --load-state."
            )
        migrate_state(state, "", self._session)
        if needs_conversion:
            state = self._preprocessing | {
                self._renamed(key, "", _NETWORK): self._converted(key, value, to_network=False)
                for key, value in state.items()
            }
        self._session.load_state_dict(state)

    def _renamed(self, key: str, old: str, new: str) -> str:
        """If the key is for one of the network's tensors, replace `old` before that one's name."""
        for prefix in self._prefixes:
            name = key.removeprefix(prefix + old)
            if name != key and self._network_keys & {name, name.rpartition(".")[0]}:
                return prefix + new + name
        return key

    def _converted(self, key: str, value: Tensor, to_network: bool) -> Tensor:
        """Normalise stored images as the network takes them, or undo that. Leave other values."""
        if key == _TO_PIXELS:
            return self._converted_colour_map(value, to_network)
        if key not in self._image_keys or not value.numel():
            return value
        images = value.unflatten(-1, (3, -1, 1)) if value.dim() < 4 else value
        mean, std = self._model.mean.to(value), self._model.std.to(value)
        channels = [2, 1, 0] if self._model.bgr else [0, 1, 2]
        if to_network:
            return ((images - mean) / std)[..., channels, :, :].reshape(value.shape)
        return (images[..., channels, :, :] * std + mean).reshape(value.shape)

    def _converted_colour_map(self, to_pixels: Tensor, to_network: bool) -> Tensor:
        """Fold the normalisation into the map from inputs to the pixels that were measured."""
        identity = torch.eye(4, dtype=torch.float64)
        denormalise = identity.clone()  # It maps the network's input, and a 1, to RGB in [0, 1].
        denormalise[:3, :3] *= self._model.std.cpu().flatten()
        denormalise[:3, 3] = self._model.mean.cpu().flatten()
        denormalise = denormalise[:, [2, 1, 0, 3]] if self._model.bgr else denormalise
        earlier = to_pixels.double() if len(to_pixels) else identity
        converted = earlier @ (denormalise if to_network else denormalise.inverse())
        return torch.empty(0) if converted.allclose(identity, atol=1e-5) else converted.float()


def check_replaceable(path: Path) -> None:
    if path.exists() and not _is_a_state(path):
        raise InputError(f"{path} exists, and is no adapted state. Choose another --save-state.")


@contextmanager
def locking_state(path: Path | None) -> Iterator[None]:
    """Lock a state from before it is read until it is written, so that no learning is lost."""
    if path is None or not path.exists():  # Then nobody can have read it.
        yield
        return
    with wait_for_lock(lock_file_for(path.resolve())):
        yield


def _is_a_state(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return {"format_version", "generator"} <= set(file.keys())
    except (OSError, SafetensorError):
        return False
