"""OpenAI's CLIP as a classifier of ImageNet's classes: `benchmarks/zero_shot.py:vit_b32`."""

import open_clip
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.transforms import Normalize


class ZeroShot(nn.Module):
    vectors: Tensor  # (c, r), one for each class's prompt

    def __init__(self, name: str) -> None:
        super().__init__()
        clip, tokenise = open_clip.create_model(name), open_clip.get_tokenizer(name)
        prompts = tokenise([f"a photo of a {kind}." for kind in open_clip.IMAGENET_CLASSNAMES])
        with torch.no_grad():
            vectors = [clip.encode_text(some, normalize=True) for some in prompts.split(100)]
            self.register_buffer("vectors", clip.logit_scale.exp() * torch.cat(vectors))
        self.normalise = Normalize(open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
        self.visual = clip.visual

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.visual(self.normalise(images))) @ self.vectors.T


def vit_b32() -> nn.Module:
    return ZeroShot("hf-hub:timm/vit_base_patch32_clip_224.openai")
