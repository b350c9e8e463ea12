"""OpenAI's CLIP as a classifier of ImageNet's classes: `benchmarks/zero_shot.py:vit_b32`."""

from pathlib import Path

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import Normalize

_NAME = "hf-hub:timm/vit_base_patch32_clip_224.openai"
_VECTORS = Path("output/zero_shot_vit_b32.pt")  # Encoding 1,000 prompts takes minutes on a CPU.


class ZeroShot(nn.Module):
    vectors: Tensor  # (classes, features): the text embedding of each class's prompt.

    def __init__(self, visual: nn.Module, vectors: Tensor) -> None:
        super().__init__()
        self.normalise = Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
        self.visual = visual
        self.register_buffer("vectors", vectors)

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.visual(self.normalise(images))) @ self.vectors.T


def vit_b32() -> nn.Module:
    clip = open_clip.create_model(_NAME)
    if not _VECTORS.exists():
        texts = [f"a photo of a {name}." for name in open_clip.IMAGENET_CLASSNAMES]
        prompts = open_clip.get_tokenizer(_NAME)(texts)
        with torch.no_grad():
            vectors = [clip.encode_text(chunk, normalize=True) for chunk in prompts.split(100)]
            _VECTORS.parent.mkdir(exist_ok=True)
            torch.save(clip.logit_scale.exp() * torch.cat(vectors), _VECTORS)
    return ZeroShot(clip.visual, torch.load(_VECTORS))
