"""Loading weights into a model strictly, with an error that lists what does not fit."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import ClassCountError, InputError
from cuplot_plugin.base.modules import tensors_sha256
from cuplot_plugin.models.not_weights import peft_adapter_error
from cuplot_plugin.models.tensor_names import match_names, strip_wrappers

_MAX_LISTED = 3


def load_weights(
    model: nn.Module, weights: Mapping[str, Tensor], origin: Path, optional: Collection[str] = ()
) -> None:
    """Load weights that came from the file `origin`, or raise an error that lists the mismatches.

    Only BatchNorm's counters and the tensors named in `optional` may be missing.
    """
    state = model.state_dict()
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    model_names = {strip_wrappers(name): name for name in tensors}
    stored = match_names(weights, model_names, model)
    matched = {model_names[name]: tensor for name, tensor in stored.items() if name in model_names}
    # A weight that two layers share may be stored under only one of its names.
    covered = {state[name].data_ptr() for name in matched}
    mismatches = {
        "missing": [
            name
            for name, tensor in tensors.items()
            if tensor.data_ptr() not in covered
            and name not in optional
            and not name.endswith("num_batches_tracked")
        ],
        "not in the model": [name for name in stored if name not in model_names],
        "of another shape": [
            f"{name} {tuple(tensor.shape)} for {tuple(state[name].shape)}"
            for name, tensor in matched.items()
            if tensor.shape != state[name].shape
        ],
        "not finite": [name for name, tensor in matched.items() if not tensor.isfinite().all()],
    }
    if any(mismatches.values()):
        _refuse_other_content(stored, model_names, mismatches, origin)
        listed = "; ".join(_describe(kind, names) for kind, names in mismatches.items() if names)
        message = (
            f"The tensors in {origin} do not fit the model: {listed}. Check that MODEL.ARCH, "
            "MODEL.NUM_CLASSES and MODEL.INPUT_SIZE are those that the checkpoint was trained with."
        )
        if prefixes := _prefixes_of_model(stored, model_names):
            message += f" Or choose a part of the file: MODEL.CKPT_KEY {' or '.join(prefixes)}."
        if _lacks_only_last_layer(mismatches, list(tensors)):
            message += (
                " It seems to have no classifier layer, as a backbone's file does. If so, use the "
                "weights of a model that was trained with one."
            )
        # If only the lengths of first dimensions differ, those tensors are the classifier's.
        same_inputs = all(matched[name].shape[1:] == state[name].shape[1:] for name in matched)
        if same_inputs and mismatches["of another shape"]:
            raise ClassCountError(message)
        raise InputError(message)
    state.update(matched)  # Updating in place keeps the layers' versions, which MNASNet demands.
    model.load_state_dict(state)


def check_classes(arch: str, published: int, wanted: int) -> None:
    """Refuse published weights that have the wrong number of classes. Wanting 0 accepts any."""
    if wanted not in (0, published):
        raise ClassCountError(
            f"The published weights of {arch} have {published} classes, not {wanted}. Give "
            "weights for this data set in MODEL.CKPT_PATH."
        )


def count_classes(weights: Mapping[str, Tensor], model: nn.Module, model_classes: int) -> int:
    """Return the number of classes in `weights`, given their architecture with `model_classes`.

    The head is taken to be the model's last tensor whose length is `model_classes`.
    """
    state = {strip_wrappers(name): tensor for name, tensor in model.state_dict().items()}
    stored = match_names(weights, state, model)
    heads = [name for name in state if name in stored and state[name].shape[:1] == (model_classes,)]
    return len(torch.atleast_1d(stored[heads[-1]])) if heads else model_classes


def weights_sha256(model: nn.Module) -> str:
    """Return the hash that identifies a model's weights in records and saved states."""
    return tensors_sha256(model.state_dict())


def _refuse_other_content(
    stored: Collection[str],
    model_names: Collection[str],
    mismatches: Mapping[str, list[str]],
    origin: Path,
) -> None:
    """Raise an error if the mismatches have another cause than a wrong architecture."""
    if any(".lora_" in name for name in mismatches["not in the model"]):
        raise peft_adapter_error(origin)
    needed = [name for name in model_names if not name.endswith("num_batches_tracked")]
    prefixes = _prefixes_of_model(stored, model_names)
    if prefixes and all(f"{prefixes[0]}.{name}" in stored for name in needed):
        others = [name for name in stored if not name.startswith(f"{prefixes[0]}.")]
        beside = f", beside {_describe('other tensors', others)}" if others else ""
        raise InputError(
            f"{origin} holds the model under {prefixes[0]}{beside}. If a part of the file is the "
            f"whole classifier, choose it: MODEL.CKPT_KEY {' or '.join(prefixes)}. Otherwise build "
            "all of it in a path/file.py:factory."
        )


def _lacks_only_last_layer(mismatches: Mapping[str, list[str]], names: list[str]) -> bool:
    missing = mismatches["missing"]
    is_all = sum(map(len, mismatches.values())) == len(missing)
    return is_all and len(missing) <= 2 and missing == names[-len(missing) :]


def _describe(kind: str, names: list[str]) -> str:
    examples = names if len(names) <= _MAX_LISTED else [*names[:_MAX_LISTED], "..."]
    return f"{len(names)} {kind} ({', '.join(examples)})"


def _prefixes_of_model(stored: Collection[str], model_names: Collection[str]) -> list[str]:
    """Return the prefixes under which a larger module's checkpoint seems to hold the model."""
    first = f".{next(iter(model_names), '')}"
    candidates = [name.removesuffix(first) for name in stored if name.endswith(first)]
    return [
        prefix
        for prefix in candidates
        if sum(name.startswith(prefix) for name in stored) > len(model_names) / 2
    ]
