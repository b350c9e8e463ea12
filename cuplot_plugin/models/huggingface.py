"""Image classifiers of Hugging Face's transformers, with the input that their processor makes."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, is_out_of_memory
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.models.checkpoint import check_classes, load_weights
from cuplot_plugin.models.framing import Framing, without_long_ends
from cuplot_plugin.models.preprocess import InputFormat

PREFIX = "hf/"
_PROBE_SIZE = (64, 48)  # oblong, to show whether the processor makes squares


def is_saved_model(arch: str) -> bool:
    """Whether it names a folder that `save_pretrained` wrote."""
    return (user_path(arch.removeprefix(PREFIX)) / "config.json").is_file()


def check_installed(arch: str) -> None:
    if find_spec("transformers") is None:
        raise InputError(f"{arch} is a Hugging Face model. Run `pip install transformers` first.")


def from_huggingface(
    arch: str, start: str, classes: int, needs_processor: bool
) -> tuple[nn.Module, InputFormat]:
    name = arch.removeprefix(PREFIX)
    name = str(user_path(name)) if is_saved_model(arch) else name
    remedy = (
        "Check the network, and that this is an image classifier on the hub, or a folder that "
        "save_pretrained wrote. One that brings its own code needs a path/file.py:factory."
    )
    with _explained(f"transformers could not load {name}", remedy):
        transformers = import_module("transformers")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if start != "published" and config.num_labels != classes:
            config.num_labels = classes
        model = _model(transformers.AutoModelForImageClassification, name, config, start, classes)
    side = getattr(config, "image_size", 0)
    own = InputFormat(side if isinstance(side, int) else 0)
    remedy = "Save the image processor with the model, or set MODEL.MEAN and MODEL.STD."
    try:
        with _explained(f"transformers could not use the image processor of {name}", remedy):
            own = _measured(
                transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            )
    except InputError:
        if needs_processor:
            raise
    names = [config.id2label[label] for label in range(config.num_labels)]
    are_made_up = all(re.fullmatch(r"LABEL_\d+", one) for one in names)
    return model, replace(own, class_names=() if are_made_up or start == "new_head" else names)


def load(model: Any, weights: dict[str, Tensor], origin: Path) -> None:
    """transformers 5 has renamed layers. It knows the names that its files still have."""
    if not weights.keys() <= model.state_dict().keys():
        with suppress(RuntimeError, ValueError):  # they do not fit, which is explained below
            renamed, report = type(model).from_pretrained(
                None, config=model.config, state_dict=dict(weights), output_loading_info=True
            )
            weights = weights if any(report.values()) else renamed.state_dict()
    load_weights(model, weights, origin)


def _model(auto: Any, name: str, config: Any, start: str, classes: int) -> nn.Module:
    if start == "random":
        return auto.from_config(config, trust_remote_code=False)
    model, report = auto.from_pretrained(
        name,
        config=config,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=start == "new_head",
    )
    if start == "published":
        missing = sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)
        if missing:  # which transformers has filled with random numbers
            raise InputError(
                f"{name} lacks {', '.join(missing[:3])}, so it is no trained classifier. Name one "
                "that is, or give it a head with `cuplot train` and TRAIN.PRETRAINED true."
            )
        check_classes(name, config.num_labels, classes)
    return model


@dataclass(frozen=True)
class _ProcessorFraming(Framing):
    """The processor's own resizing and cropping, with its normalisation undone."""

    processor: Any = None
    expected: InputFormat = InputFormat()  # noqa: RUF009

    def note(self) -> dict[str, Any]:
        return super().note() | {"processor": json.loads(self.processor.to_json_string())}

    def __call__(self, image: Tensor) -> Tensor:
        picture = Image.fromarray(without_long_ends(image).permute(1, 2, 0).numpy())
        pixels, expected = _processed(self.processor, picture), self.expected
        mean, std = (torch.tensor(one).view(3, 1, 1) for one in (expected.mean, expected.std))
        rgb = (pixels.flip(0) if expected.bgr else pixels) * std + mean
        return (255 * rgb).round().clamp(0, 255).byte()


def _measured(processor: Any) -> InputFormat:
    """From what it makes of plain colours, since each family words its settings differently."""
    probes = [Image.new("RGB", _PROBE_SIZE, colour) for colour in ("black", "white", "red")]
    outputs = torch.stack([_processed(processor, probe) for probe in probes]).double()
    height, width = outputs.shape[2:]
    black, white, red = outputs[:, :, height // 2, width // 2]
    bgr = bool(((red - black) / (white - black)).argmax() == 2)
    std = 1 / (white - black)
    rounded = np.round([(-black * std).tolist(), std.tolist()], 6) + 0.0  # which mends -0.0
    mean, spread = (rounded[:, ::-1] if bgr else rounded).tolist()
    side = min(height, width)
    expected = InputFormat(side, mean, spread, bgr=bgr)
    if height != width:  # a batch needs one shape
        return replace(expected, framing=Framing(side, side, squash=False))
    framing = _ProcessorFraming(side, side, processor=processor, expected=expected)
    return replace(expected, framing=framing)


def _processed(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


@contextmanager
def _explained(fault: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # from transformers, the hub's client or its transport
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{fault} ({first_line(error)}). {remedy}") from error
