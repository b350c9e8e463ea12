"""An open_clip model as a zero-shot classifier, with the input format that its weights state."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError, first_line, unknown
from cuplot_plugin.models.checkpoint import load_weights
from cuplot_plugin.models.clip_prompts import Prompts
from cuplot_plugin.models.clip_text import TextEncoder
from cuplot_plugin.models.framing import Framing
from cuplot_plugin.models.preprocess import InputFormat
from cuplot_plugin.models.weight_files import StateDict
from cuplot_plugin.storage.tensor_files import write_tensors

_HUB = "hf-hub:"
_MANY_PROMPTS = 500  # So many take long enough to encode that their class vectors are kept on disk.
_logger = logging.getLogger(__name__)


class ZeroShotClip(nn.Module):
    """CLIP's image encoder, whose logits are scaled cosines with a fixed vector for each class.

    The text encoder is no submodule, so no method adapts, copies or saves it. TPT calls it.
    """

    class_vectors: Tensor  # (classes, features), with CLIP's logit scale multiplied in
    prompt_digest: Tensor

    def __init__(self, visual: nn.Module, text: TextEncoder, vectors: Tensor, digest: str) -> None:
        super().__init__()
        self.visual, self.text = visual, text
        # The vectors round differently on each machine. The state therefore has a hash of what
        # they were made from, which then enters the hash that names a run and guards a state.
        self.register_buffer("class_vectors", vectors, persistent=False)
        self.register_buffer("prompt_digest", torch.tensor(list(bytes.fromhex(digest))))

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.visual(images)) @ self.class_vectors.T


def import_open_clip() -> Any:
    """Import open_clip on first use, since it is optional and takes seconds."""
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            import open_clip
    except ImportError as error:
        raise InputError(
            f"MODEL.USE_CLIP needs open_clip, which does not import ({first_line(error)}). Run "
            "`pip install 'open_clip_torch<4'`, or install this package with its extra `clip`."
        ) from error
    return open_clip


def check_name(arch: str, tag: str, has_checkpoint: bool) -> None:
    """Refuse an architecture or weights that open_clip lacks. Names on the hub are not checked."""
    open_clip = import_open_clip()
    if arch.startswith(_HUB):
        return
    if arch not in open_clip.list_models():
        raise unknown("MODEL.ARCH for MODEL.USE_CLIP", arch, open_clip.list_models())
    tags = open_clip.list_pretrained_tags_by_model(arch)
    if not (has_checkpoint or open_clip.get_pretrained_cfg(arch, tag)):
        published = f"Set it to one of {', '.join(tags)}, or name" if tags else "Name"
        raise InputError(
            f"MODEL.WEIGHTS is {tag}, and open_clip has no such weights for {arch}. {published} a "
            "file in MODEL.CKPT_PATH."
        )


@contextmanager
def _root_logger_preserved() -> Iterator[None]:
    """open_clip calls `logging.info`, which would add a handler that repeats all of our lines."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


@_root_logger_preserved()
def create(arch: str, tag: str, side: int, checkpoint: Path | None, weights: StateDict) -> Any:
    """Return open_clip's model with its published weights, or with those of the checkpoint."""
    open_clip = import_open_clip()
    published = open_clip.get_pretrained_cfg(arch, tag)
    keys = ("mean", "std", "interpolation", "resize_mode")
    try:
        model = open_clip.create_model(
            arch,
            pretrained=tag if published and not checkpoint else None,
            # OpenAI's weights were trained with QuickGELU, which open_clip does not turn on itself.
            force_quick_gelu=published.get("quick_gelu", False),
            force_image_size=side or None,
            force_preprocess_cfg={key: published[key] for key in keys if key in published},
        )
    except Exception as error:  # It may come from open_clip, the hub's client or its transport.
        raise InputError(
            f"open_clip could not build {arch} ({first_line(error)}). Check the network and any "
            "MODEL.INPUT_SIZE, or name a local file in MODEL.CKPT_PATH."
        ) from error
    if checkpoint:
        open_clip.model.resize_pos_embed(weights, model)
        load_weights(model, weights, checkpoint)
    return model.eval()


@_root_logger_preserved()
def zero_shot(
    model: Any, arch: str, prompts: Prompts, cache: Path
) -> tuple[ZeroShotClip, InputFormat]:
    """Split open_clip's model into a classifier of the prompts' classes, and its text encoder."""
    open_clip = import_open_clip()
    texts = prompts.by_class(open_clip.OPENAI_IMAGENET_TEMPLATES)
    try:
        tokenizer = open_clip.get_tokenizer(arch)
    except Exception as error:  # Some tokenizers come from the hub, through transformers.
        raise InputError(
            f"open_clip could not load the tokenizer of {arch} ({first_line(error)}). Check the "
            "network, and that transformers is installed."
        ) from error
    visual, model.visual = model.visual, None
    text = TextEncoder(model, tokenizer, prompts.spoken_names)
    digest = text.digest(texts)
    vectors = _class_vectors(text, texts, cache / f"{digest[:16]}.safetensors")

    config = visual.preprocess_cfg
    side = config["size"] if isinstance(config["size"], int) else config["size"][0]
    framing = Framing(side, side, config["resize_mode"] == "squash", config["interpolation"])
    input_format = InputFormat(side, config["mean"], config["std"], framing, prompts.class_names)
    return ZeroShotClip(visual, text, vectors, digest), input_format


def _class_vectors(text: TextEncoder, texts: Sequence[Sequence[str]], path: Path) -> Tensor:
    """Encode each class's prompts, or read the result from `path` if that has been done before."""
    count = sum(map(len, texts))
    if count < _MANY_PROMPTS:
        return text.class_vectors(texts)
    with suppress(OSError, KeyError, SafetensorError):
        return load_file(path)["class_vectors"].clone()
    _logger.info(f"encoding {count:,} prompts, which is done once and kept in {path}")
    vectors = text.class_vectors(texts)
    with suppress(OSError):  # A folder that is read-only only costs the time again.
        path.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(path, {"class_vectors": vectors}, {})
    return vectors
