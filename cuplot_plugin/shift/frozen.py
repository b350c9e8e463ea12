"""Routing and restoration as they stand, in plain modules that any exporter can trace."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.modules import in_float32
from cuplot_plugin.blocks.wrappers import with_logits
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import Regions, Router
from cuplot_plugin.shift.spectrum import is_image_batch, map_colours, restore, signature


class _Constants(nn.Module):
    def __init__(self, **constants: Tensor) -> None:
        super().__init__()
        for name, value in constants.items():
            self.register_buffer(name, value.clone())

    def constants(self, *names: str) -> list[Tensor]:
        """Return them in float32, whatever type the export has been converted to."""
        return [getattr(self, name).float() for name in names]


class FrozenRouter(_Constants):
    """Returns each image's domain."""

    def __init__(self, router: Router, reference: Reference) -> None:
        super().__init__(to_pixels=reference.to_pixels, **router.regions(reference)._asdict())

    def forward(self, images: Tensor) -> Tensor:
        to_pixels, *regions = self.constants("to_pixels", *Regions._fields)
        with in_float32(images):
            return Regions(*regions).nearest(signature(map_colours(images, to_pixels)).flatten(1))


class FrozenRestoration(_Constants):
    """Takes back one shift, or that of each image's domain."""

    def __init__(self, reference: Reference, shifts: Tensor, clip: bool = False) -> None:
        super().__init__(
            shifts=shifts,
            limits=reference.pixel_range if clip else torch.empty(0),
            to_pixels=reference.to_pixels,
            from_pixels=reference.from_pixels(),
        )

    def forward(self, images: Tensor, domains: Tensor | None = None) -> Tensor:
        if not is_image_batch(images):
            return images
        shifts, limits = self.constants("shifts", "limits")
        to_pixels, from_pixels = self.constants("to_pixels", "from_pixels")
        with in_float32(images):
            shift = shifts if domains is None else shifts[domains]
            pixels = restore(map_colours(images, to_pixels), shift, limits if len(limits) else None)
            return map_colours(pixels, from_pixels)


class RestoredInputs(nn.Module):
    """One network, behind each image's restoration."""

    def __init__(self, router: nn.Module, restoration: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.router, self.restoration, self.network = router, restoration, network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.restoration(images, self.router(images)))


class RoutedNetworks(nn.Module):
    """A network for each of some domains, and the source's for all other images.

    A traced graph cannot split a batch by its values, so every network gets every image.
    """

    def __init__(
        self, router: nn.Module, source: nn.Module, by_domain: dict[int, nn.Module]
    ) -> None:
        super().__init__()
        self.router, self.source = router, source
        self.by_domain = nn.ModuleDict({str(domain): net for domain, net in by_domain.items()})

    def forward(self, images: Tensor) -> Any:
        domains, output = self.router(images)[:, None], self.source(images.clone())
        logits = getattr(output, "logits", output)
        for domain, network in self.by_domain.items():
            logits = torch.where(domains == int(domain), network(images), logits)
        return with_logits(output, logits)  # This is the type it has with no domain corrected.
