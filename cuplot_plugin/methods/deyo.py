"""DeYO (Lee et al., 2024): minimise the entropy of predictions that rest on an object's shape.

A sample's PLPD is the probability that its predicted class loses when the shape is destroyed.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import cuplot_plugin
from cuplot_plugin import Method, Stage, option, register_method
from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks.selection import (
    ComeOptions,
    entropy_margin_option,
    entropy_or_come,
    freeze_top_layers,
    max_entropy,
)


def _occludes(options: Any) -> bool:
    return bool(options.aug_type == "occ")


@register_method("deyo")
class Deyo(Method, takes=[ComeOptions]):
    class Options(cuplot_plugin.Options):
        margin: float = option(
            0.5,
            "Learn samples whose entropy is below this × ln(classes).",
            least=0,
            search=[0.4, 0.5, 0.7],
        )
        plpd: float = option(
            0.2,
            "Learn predictions that lose more probability than this when shape is destroyed.",
            search=[0.1, 0.2, 0.3],
        )
        margin_e0: float = entropy_margin_option(only_if=lambda o: o.reweight_ent)
        reweight_ent: bool = option(True, "Weight a sample by exp(E₀ − its entropy).")
        reweight_plpd: bool = option(True, "Weight a sample by exp(the probability that it lost).")
        aug_type: str = option(
            "patch", "How shape is destroyed.", choices=("patch", "pixel", "occ")
        )
        patch_len: int = option(
            4,
            "For patch, the number of tiles along a side.",
            least=1,
            only_if=lambda o: o.aug_type == "patch",
        )
        occlusion_size: int = option(
            112, "For occ, the side of the covered square.", least=1, only_if=_occludes
        )
        row_start: int = option(56, "For occ, the square's first row.", least=0, only_if=_occludes)
        column_start: int = option(
            56, "For occ, the square's first column.", least=0, only_if=_occludes
        )

    def configure_model(self) -> None:
        super().configure_model()
        freeze_top_layers(self.model)

    def begin_batch(self, images: Tensor) -> None:
        # Refuse images that are too small now, and not when a sample first passes the filter.
        if self.options.aug_type != "pixel":
            self._destroy_shapes(images[:0])

    def loss_calculation(self, stage: Stage) -> Tensor | None:
        options, ln_c = self.options, max_entropy(stage.logits)
        entropies = entropy_or_come(stage.logits, self.setting("COME.ENABLED"))
        confident = stage.admitted[entropies[stage.admitted] < options.margin * ln_c]
        if not len(confident):
            return None
        confidence, predicted = stage.logits[confident].detach().softmax(1).max(1, keepdim=True)
        # Only these are forwarded, so they have batch statistics of their own, as released.
        probs = self.predict_as_is(self._destroy_shapes(stage.images[confident])).softmax(1)
        plpd = (confidence - probs.gather(1, predicted)).squeeze(1)
        entropies, plpd = entropies[confident][plpd > options.plpd], plpd[plpd > options.plpd]
        if not len(plpd):
            return None
        weights = []
        if options.reweight_ent:
            weights.append(torch.exp(options.margin_e0 * ln_c - entropies.detach()))
        if options.reweight_plpd:
            weights.append(plpd.exp())
        return (entropies * sum(weights)).mean() if weights else entropies.mean()

    def _destroy_shapes(self, images: Tensor) -> Tensor:
        options = self.options
        if options.aug_type == "pixel":
            return shuffle_pixels(images, self.generator)
        if options.aug_type == "occ":
            return occlude(images, options.row_start, options.column_start, options.occlusion_size)
        return shuffle_tiles(images, options.patch_len, self.generator)


def shuffle_tiles(images: Tensor, grid: int, generator: torch.Generator) -> Tensor:
    """Cut each (C, H, W) image into grid × grid tiles, and permute them in its own way."""
    if images.dim() != 4 or min(images.shape[2:]) < grid:
        raise InputError(
            f"DeYO cannot cut a batch of shape {tuple(images.shape)} into {grid} × {grid} tiles. "
            "Give it images (n, C, H, W), or lower DEYO.PATCH_LEN."
        )
    n, channels, height, width = images.shape
    h, w = height // grid, width // grid  # of a tile
    whole = _resize(images, h * grid, w * grid)
    tiles = whole.reshape(n, channels, grid, h, grid, w).permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
    order = torch.rand(n, grid * grid, generator=generator).argsort(1).to(images.device)
    tiles = tiles[torch.arange(n, device=images.device)[:, None], order]  # (n, grid², C, h, w)
    whole = tiles.unflatten(1, (grid, grid)).permute(0, 3, 1, 4, 2, 5).reshape(whole.shape)
    return _resize(whole, height, width)


def shuffle_pixels(images: Tensor, generator: torch.Generator) -> Tensor:
    """Permute the pixels, in the same way for the whole batch."""
    pixels = images.flatten(2)
    order = torch.randperm(pixels.shape[2], generator=generator).to(images.device)
    return pixels[:, :, order].view(images.shape)


def occlude(images: Tensor, row: int, column: int, side: int) -> Tensor:
    """Cover a square with the image's mean colour."""
    if images.dim() != 4 or row + side > images.shape[2] or column + side > images.shape[3]:
        raise InputError(
            f"DeYO's square does not fit a batch of shape {tuple(images.shape)}. Lower "
            "DEYO.OCCLUSION_SIZE, DEYO.ROW_START and DEYO.COLUMN_START."
        )
    covered = images.clone()
    covered[:, :, row : row + side, column : column + side] = images.mean((2, 3), keepdim=True)
    return covered


def _resize(images: Tensor, height: int, width: int) -> Tensor:
    if images.shape[2:] == (height, width):
        return images
    resized = F.interpolate(images.float(), (height, width), mode="bilinear", antialias=True)
    return resized.to(images)
