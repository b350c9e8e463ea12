"""Keeping an export's corrections to the kind of image that they were learned on.

The statistics of dark frames ruin a bright one, and an export cannot adapt back. So it holds the
source model too, which answers any image that is unlike the latest ones.
"""

import warnings
from collections.abc import Callable

from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.blocks.wrappers import LogitSum
from cuplot_plugin.serving.export import plain_copy
from cuplot_plugin.serving.source_model import SourceModel
from cuplot_plugin.shift.frozen import FrozenRouter, RoutedNetworks
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import NO_DOMAIN, WINDOW, Router

_FAR_AWAY = 1e4  # No signature is nearer to this than to a domain.


class _InAnyDomain(nn.Module):
    def __init__(self, router: nn.Module) -> None:
        super().__init__()
        self.router = router

    def forward(self, images: Tensor) -> Tensor:
        return self.router(images).clamp(max=0)


def export_with_source(
    export: Callable[[Tensor], nn.Module],
    source_model: SourceModel,
    reference: Reference,
    images: Tensor | None,
) -> nn.Module:
    """Return a network that gives the domains of `images` to `export(their images)`.

    Without a measured reference nothing is known of the usual images, so only those that are
    outliers in every domain go to the source model.
    """
    if images is None:
        raise InputError(
            "The export must know which images to correct, and the method has had none since it "
            "was built, reset or loaded. Call export(images), with 64 or more."
        )
    router, source = Router(), plain_copy(source_model.like(images))
    for batch in images.split(WINDOW):
        router.update(batch, reference)
    frozen = FrozenRouter(router, reference).to(images.device)
    if not reference.is_measured:
        frozen.get_buffer("origin").fill_(_FAR_AWAY)
    members = images[frozen(images) != NO_DOMAIN]
    adapted = export(members if len(members) else images)
    if len(members):
        return RoutedNetworks(_InAnyDomain(frozen), source, {0: LogitSum(adapted)}).eval()
    if not reference.is_measured:
        return adapted
    warnings.warn(
        "The latest images cannot be told from the reference's, so the export is the source model.",
        stacklevel=4,
    )
    return source
