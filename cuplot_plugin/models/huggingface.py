"""The classifiers of Hugging Face's transformers, with their image processor's input format."""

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
from cuplot_plugin.models.fit_framing import fit_framing
from cuplot_plugin.models.framing import Framing, limit_aspect_ratio
from cuplot_plugin.models.preprocess import InputFormat

PREFIX = "hf/"
_PROBE_SIZE = (64, 48)  # An oblong image shows whether the processor makes squares.


def is_saved_model(arch: str) -> bool:
    """Return whether `arch` names a folder that `save_pretrained` wrote."""
    return (user_path(arch.removeprefix(PREFIX)) / "config.json").is_file()


def check_installed(arch: str) -> None:
    """Refuse a Hugging Face model if transformers is not installed."""
    if find_spec("transformers") is None:
        raise InputError(f"{arch} is a Hugging Face model. Run `pip install transformers` first.")


def build(
    arch: str, start: str, classes: int, needs_processor: bool
) -> tuple[nn.Module, InputFormat]:
    """Build a model with the weights that `start` asks for.

    An unusable image processor is an error only if `needs_processor` is true.
    """
    name = arch.removeprefix(PREFIX)
    if is_saved_model(arch):
        name = str(user_path(name))
    remedy = (
        "Check the network, and that this is an image classifier on the hub, or a folder that "
        "save_pretrained wrote. One that brings its own code needs a path/file.py:factory."
    )
    with _as_input_error(f"transformers could not load {name}", remedy):
        transformers = import_module("transformers")
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if start != "published" and config.num_labels != classes:
            config.num_labels = classes
        model = _build_network(name, config, start, classes)

    side = getattr(config, "image_size", 0)
    input_format = InputFormat(side if isinstance(side, int) else 0)
    remedy = "Save the image processor with the model, or set MODEL.MEAN and MODEL.STD."
    try:
        with _as_input_error(f"transformers could not use the image processor of {name}", remedy):
            load_processor = transformers.AutoImageProcessor.from_pretrained
            input_format = _measure_input_format(load_processor(name, trust_remote_code=False))
    except InputError:
        if needs_processor:
            raise
    class_names = [config.id2label[label] for label in range(config.num_labels)]
    are_placeholders = all(re.fullmatch(r"LABEL_\d+", label) for label in class_names)
    if are_placeholders or start == "new_head":
        return model, input_format
    return model, replace(input_format, class_names=class_names)


def load(model: Any, weights: dict[str, Tensor], origin: Path) -> None:
    """Load a checkpoint, letting transformers convert the tensor names of its earlier releases."""
    if not weights.keys() <= model.state_dict().keys():
        with suppress(RuntimeError, ValueError):  # `load_weights` explains what does not fit.
            renamed, report = type(model).from_pretrained(
                None, config=model.config, state_dict=dict(weights), output_loading_info=True
            )
            if not any(report.values()):
                weights = renamed.state_dict()
    load_weights(model, weights, origin)


def _build_network(name: str, config: Any, start: str, classes: int) -> nn.Module:
    auto_model = import_module("transformers").AutoModelForImageClassification
    if start == "random":
        return auto_model.from_config(config, trust_remote_code=False)
    model, report = auto_model.from_pretrained(
        name,
        config=config,
        trust_remote_code=False,
        output_loading_info=True,
        ignore_mismatched_sizes=start == "new_head",
    )
    if start == "published":
        missing = sorted(key for key in report["missing_keys"] if "num_batches_tracked" not in key)
        if missing:  # transformers has filled these with random numbers.
            raise InputError(
                f"{name} lacks {', '.join(missing[:3])}, so it is no trained classifier. Name one "
                "that is, or give it a head with `cuplot train` and TRAIN.PRETRAINED true."
            )
        check_classes(name, config.num_labels, classes)
    return model


@dataclass(frozen=True)
class _ProcessorFraming(Framing):
    """Resize and crop with the image processor itself, and undo its normalisation.

    The fields of `Framing` describe the same steps, for an export, which cannot call the processor.
    """

    processor: Any = None
    expected: InputFormat = InputFormat()  # noqa: RUF009

    def note(self) -> dict[str, Any]:
        return super().note() | {"processor": json.loads(self.processor.to_json_string())}

    def __call__(self, image: Tensor) -> Tensor:
        picture = Image.fromarray(limit_aspect_ratio(image).permute(1, 2, 0).numpy())
        pixels = _process(self.processor, picture)
        if self.expected.bgr:
            pixels = pixels.flip(0)
        mean = torch.tensor(self.expected.mean).view(3, 1, 1)
        std = torch.tensor(self.expected.std).view(3, 1, 1)
        return (255 * (pixels * std + mean)).round().clamp(0, 255).byte()


def _measure_input_format(processor: Any) -> InputFormat:
    """Infer the format from the processor's output, since each family has its own settings.

    An output pixel is (input - mean) / std, so a black and a white image give both numbers. A red
    image shows the order of the channels.
    """
    probes = [Image.new("RGB", _PROBE_SIZE, colour) for colour in ("black", "white", "red")]
    outputs = torch.stack([_process(processor, probe) for probe in probes]).double()
    height, width = outputs.shape[2:]
    black, white, red = outputs[:, :, height // 2, width // 2]
    bgr = bool(((red - black) / (white - black)).argmax() == 2)
    std = 1 / (white - black)
    statistics = np.round([(-black * std).tolist(), std.tolist()], 6) + 0.0  # This turns -0 into 0.
    rgb_mean, rgb_std = (statistics[:, ::-1] if bgr else statistics).tolist()
    side = min(height, width)
    expected = InputFormat(side, rgb_mean, rgb_std, bgr=bgr)
    if height != width:  # The processor keeps each photo's shape, but a batch needs one.
        return replace(expected, framing=Framing(side, side, squash=False))
    framing = _ProcessorFraming(side, side, processor=processor, expected=expected)
    return replace(expected, framing=replace(framing, **fit_framing(framing, side).note()))


def _process(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


@contextmanager
def _as_input_error(fault: str, remedy: str) -> Iterator[None]:
    """Turn a failure inside the block into an error that gives the remedy."""
    try:
        yield
    except Exception as error:  # It may come from transformers, the hub's client or its transport.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{fault} ({first_line(error)}). {remedy}") from error
