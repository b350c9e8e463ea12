"""TPT (Shu et al., 2022): tune CLIP's prompt for each image, so that its confident views agree.

Each image starts from the initial prompt, whatever the batch size, so nothing is kept.
"""

from typing import Any

import torch
from torch import Tensor, nn

import cuplot_plugin
from cuplot_plugin import Method, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import at_least_float32
from cuplot_plugin.blocks import compute_logits, entropy, use_source_statistics
from cuplot_plugin.blocks.augmix import augmix, resized_crops, view_count_option
from cuplot_plugin.blocks.views import check_pixels
from cuplot_plugin.methods.memo import episode, marginal_entropy

_DEFAULTS = {"optim_method": "AdamW", "optim_lr": 5e-3, "optim_wd": 0.01, "n_augmentations": 64}


@register_method("tpt")
class Tpt(Method, predicts="after", defaults=_DEFAULTS):
    class Options(cuplot_plugin.Options):
        n_augmentations: int = view_count_option()  # The image itself is one of the views.
        selection_p: float = option(
            0.1,
            "The share of the views that are learned from: those with the lowest entropy.",
            above=0,
            most=1,
            search=[0.1, 0.2, 0.5],
        )
        ctx_init: str = option(
            "a_photo_of_a", "The words before the class name, which are tuned. Empty: random ones."
        )
        n_ctx: int = option(
            4,
            "The number of random context vectors, if CTX_INIT is empty.",
            least=1,
            most=32,
            only_if=lambda o: not o.ctx_init,
        )
        class_token_pos: str = option("end", "The class name's place.", choices=("end",))
        augmix: bool = option(
            False, "Apply AugMix to the crops. As released, it is for sets other than ImageNet's."
        )

    def configure_model(self) -> None:
        self.model.eval()
        self.model.requires_grad_(False)
        use_source_statistics(self.model)

    def make_parts(self) -> None:
        clip = _find_clip(self.model)
        given = self.options.ctx_init.replace("_", " ").strip()
        words = given or " ".join("X" * self.options.n_ctx)
        context = clip.text.embed(words)  # (k, width)
        if not given:
            context = 0.02 * torch.randn(context.shape, generator=self.generator)
        self.context = nn.Parameter(at_least_float32(context.to(clip.class_vectors)))
        self._tokens = clip.text.tokenize([f"{words} {name}." for name in clip.text.class_names])

    def collect_params(self) -> list[nn.Parameter]:
        return [self.context]

    def forward_and_adapt(self, images: Tensor, difficulty: Tensor | None = None) -> Tensor:
        if self.status().predicts == "before":
            return self.predict_as_is(images)
        if self.options.augmix:
            check_pixels(images, "TPT.AUGMIX")
        return torch.cat([self._adapt_to(image) for image in images.split(1)])

    @torch.no_grad()
    def predict_as_is(self, images: Tensor) -> Tensor:
        return self._prompted_logits(images)

    def _adapt_to(self, image: Tensor) -> Tensor:
        """Return the (1, c) logits of a (1, C, H, W) image, and undo what was learned from it."""
        crops = resized_crops(image[0], self.options.n_augmentations - 1, self.generator)
        views = torch.cat([image, augmix(crops, self.generator) if self.options.augmix else crops])
        with episode(self):
            for step in range(self.setting("OPTIM.STEPS")):
                logits = self._prompted_logits(views)
                if step == 0:  # Later steps keep to the views that the first one selects.
                    count = max(1, int(len(views) * self.options.selection_p))
                    selected = entropy(at_least_float32(logits.detach())).argsort()[:count]
                    views, logits = views[selected], logits[selected]
                self.get_updater().step(marginal_entropy(logits))
            return self.predict_as_is(image)

    def _prompted_logits(self, images: Tensor) -> Tensor:
        """Run the model with the class vectors of the present context in place of its own."""
        clip = _find_clip(self.model)
        original = clip.class_vectors
        clip.class_vectors = clip.text.encode(self._tokens, self.context)
        try:
            return compute_logits(self.model, images)
        finally:
            clip.class_vectors = original


def _find_clip(model: nn.Module) -> Any:
    """Return the zero-shot classifier that `cuplot_plugin.models.clip` builds."""
    for module in model.modules():
        if hasattr(module, "class_vectors") and hasattr(module, "text"):
            return module
    raise InputError(
        "TPT tunes a prompt, so it needs a CLIP that was built from a config. Set MODEL.USE_CLIP "
        "true, with a MODEL.ARCH such as ViT-B-16 and MODEL.WEIGHTS openai."
    )
