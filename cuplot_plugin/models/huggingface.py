"""The classifiers of Hugging Face's transformers, with their image processor's input format."""

import json
import logging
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
from cuplot_plugin.base.not_classifiers import backbone_error, problem_type_error
from cuplot_plugin.base.paths import user_path
from cuplot_plugin.models.checkpoint import check_classes, load_weights
from cuplot_plugin.models.fit_framing import fit_framing
from cuplot_plugin.models.framing import Framing, limit_aspect_ratio
from cuplot_plugin.models.labels import names_in_order
from cuplot_plugin.models.not_weights import is_peft_adapter, peft_adapter_error, refuse_lfs_pointer
from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.tensor_names import without_trainer
from cuplot_plugin.storage.tensor_files import read_note

PREFIX = "hf/"
_PROBE_SIZE = (64, 48)  # This and its transpose show whether every photo gets one size.
_WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
_logger = logging.getLogger(__name__)


def is_saved_model(arch: str) -> bool:
    """Return whether `arch` names a folder that `save_pretrained` wrote, even peft's."""
    folder = user_path(arch.removeprefix(PREFIX))
    return (folder / "config.json").is_file() or is_peft_adapter(folder)


def check_installed(arch: str) -> None:
    """Refuse a model that cannot be loaded here: an adapter alone, or any without transformers."""
    folder = user_path(arch.removeprefix(PREFIX))
    if is_peft_adapter(folder) and not (folder / "config.json").is_file():
        raise peft_adapter_error(folder)
    if find_spec("transformers") is None:
        raise InputError(f"{arch} is a Hugging Face model. Run `pip install transformers` first.")


def build(
    arch: str, start: str, classes: int, needs_processor: bool
) -> tuple[nn.Module, InputFormat]:
    """Build a model with the weights that `start` asks for.

    An unusable image processor is an error only if `needs_processor` is true.
    """
    name = arch.removeprefix(PREFIX)
    folder = user_path(name) if is_saved_model(arch) else None
    name = str(folder or name)
    remedy = (
        "Check the network, and that this is an image classifier on the hub, or a folder that "
        "save_pretrained wrote. One that brings its own code needs a path/file.py:factory, and a "
        "LoRA adapter must first be merged into its base model."
    )
    with _as_input_error(f"transformers could not load {name}", remedy, folder):
        transformers = import_module("transformers")
        config, labels = _read_config(name, start, classes)
        model = _build_network(name, config, start, classes)

    input_format = _configured_format(config)
    remedy = "Save the image processor with the model, or set MODEL.MEAN and MODEL.STD."
    try:
        with _as_input_error(f"transformers could not use the image processor of {name}", remedy):
            load_processor = transformers.AutoImageProcessor.from_pretrained
            processor = load_processor(name, trust_remote_code=False)
            input_format = _measure_input_format(processor, input_format)
    except InputError:
        if needs_processor:
            raise
    if start == "new_head" or not labels:
        return model, input_format
    return model, replace(input_format, class_names=names_in_order(labels, config.num_labels))


def load(model: Any, weights: dict[str, Tensor], origin: Path) -> None:
    """Load a checkpoint, letting transformers convert the tensor names of its earlier releases."""
    if read_note(origin):  # `cuplot train` has trained it for a softmax, whatever it was before.
        model.config.problem_type = None
    if error := problem_type_error(model.config.name_or_path, model.config):
        raise error
    if not weights.keys() <= model.state_dict().keys():
        weights = without_trainer(weights, model.state_dict().keys())
        with suppress(RuntimeError, ValueError):  # `load_weights` explains what does not fit.
            renamed, report = type(model).from_pretrained(
                None, config=model.config, state_dict=dict(weights), output_loading_info=True
            )
            if not any(report.values()):
                weights = renamed.state_dict()
    load_weights(model, weights, origin)


def _read_config(name: str, start: str, classes: int) -> tuple[Any, Any]:
    """Return the config to build the network from, and its labels as they were published."""
    transformers = import_module("transformers")
    stored, _ = transformers.PretrainedConfig.get_config_dict(name)
    if start == "published" and stored.get("num_classes") == 0:  # This is a config of timm's.
        raise backbone_error(name)
    # transformers takes the keys of timm's mapping for the names, and so may miscount the classes.
    timm_labels = stored.get("label_names")
    count = stored.get("num_classes")
    is_timm = isinstance(timm_labels, dict) and count
    overrides = {"num_labels": count} if is_timm else {}
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **overrides)
    labels = timm_labels if is_timm else config.id2label
    if start != "published" and config.num_labels != classes:
        config.num_labels, labels = classes, None
    if start == "new_head":  # It will be trained for a softmax.
        config.problem_type = None
    if start == "published" and (error := problem_type_error(name, config)):
        raise error
    return config, labels


def _configured_format(config: Any) -> InputFormat:
    """Return the input size that a config states, as one side or as a height and a width."""
    size = getattr(config, "image_size", 0)
    if isinstance(size, list | tuple) and len(size) == 2:
        return InputFormat(max(size), oblong=(size[0], size[1]))
    return InputFormat(size if isinstance(size, int) else 0)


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
        if self.enlarges_long_images:
            image = limit_aspect_ratio(image)
        picture = Image.fromarray(image.permute(1, 2, 0).numpy())
        pixels = _process(self.processor, picture)
        if self.expected.bgr:
            pixels = pixels.flip(0)
        mean = torch.tensor(self.expected.mean).view(3, 1, 1)
        std = torch.tensor(self.expected.std).view(3, 1, 1)
        return (255 * (pixels * std + mean)).round().clamp(0, 255).byte()


def _measure_input_format(processor: Any, configured: InputFormat) -> InputFormat:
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
    expected = replace(configured, mean=rgb_mean, std=rgb_std, bgr=bgr)
    turned = _process(processor, Image.new("RGB", _PROBE_SIZE[::-1]))
    if turned.shape[1:] == (height, width):
        side = max(height, width)
        expected = replace(expected, side=side, oblong=(height, width))
        framing = _ProcessorFraming(side, side, processor=processor, expected=expected)
        fitted = fit_framing(framing, (height, width))
        return replace(expected, framing=replace(framing, **fitted.note()))
    if (width, height) == _PROBE_SIZE:  # The processor does not resize.
        return expected
    side = min(height, width)
    _logger.warning(
        "The image processor keeps each photo's shape, but a batch needs one shape. The central "
        f"square of {side} px is used. To squash the whole photo instead, set MODEL.INPUT_SIZE."
    )
    return replace(expected, side=side, oblong=None, framing=Framing(side, side, squash=False))


def _process(processor: Any, picture: Image.Image) -> Tensor:
    return processor(picture, return_tensors="pt")["pixel_values"][0]


@contextmanager
def _as_input_error(fault: str, remedy: str, folder: Path | None = None) -> Iterator[None]:
    """Turn a failure inside the block into an error that gives the remedy.

    The model's `folder` may show a better one. A clone need not have fetched every format of the
    weights, so it is searched only after a failure.
    """
    try:
        yield
    except Exception as error:  # It may come from transformers, the hub's client or its transport.
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        if folder:
            _diagnose(folder)
        raise InputError(f"{fault} ({first_line(error)}). {remedy}") from error


def _diagnose(folder: Path) -> None:
    """Raise an error if the folder has something else in place of its weights."""
    files = [path for pattern in _WEIGHT_FILES for path in sorted(folder.glob(pattern))]
    for path in filter(Path.is_file, files):
        refuse_lfs_pointer(path)
    if is_peft_adapter(folder):
        raise peft_adapter_error(folder)
