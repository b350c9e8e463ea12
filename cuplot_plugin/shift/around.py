"""What TEST.RESTORE and TEST.TEMPORAL put round any method, and the reference that it was given."""

from typing import Any

import torch
from torch import Tensor, nn

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.base.modules import describe, device_of
from cuplot_plugin.shift.frozen import FrozenRestoration, FrozenRouter, RestoredInputs
from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import DOMAINS, NO_DOMAIN, Router
from cuplot_plugin.shift.spectrum import BANDS, is_image_batch
from cuplot_plugin.shift.temporal import TemporalPrior

_PARTS = ("reference", "router", "temporal_prior")
# Nothing here tries a restoration before it is used, so the formula for photographs is trusted only
# in part. Clean photographs of one kind can lie this far from it,
_FORMULA_TOLERANCE = 0.25
# and it describes their brightness's spectrum better than their colours and their mean.
_TRUST_IN_COLOURS = 0.5


class AroundMethod(nn.Module):
    """Each part is None unless it is wanted, so by default this does nothing and has no state."""

    def __init__(
        self, model: nn.Module, images: Any, keeps_reference: bool, restore: bool, temporal: bool
    ) -> None:
        super().__init__()
        has_reference = keeps_reference or restore or images is not None
        self.reference = _given_reference(model, images) if has_reference else None
        self.router = Router() if restore else None
        self.temporal_prior = TemporalPrior() if temporal else None

    def restored(self, images: Tensor, update: bool) -> Tensor:
        """Return each image with its domain's shift taken back. Only `update` changes any state."""
        router, reference = self.router, self.reference
        if router is None or reference is None or not len(images):
            return images
        if not is_image_batch(images):
            raise InputError(
                f"TEST.RESTORE takes floating-point images of shape (n, C, H, W), and got "
                f"{describe(images)} of {images.dtype}. Pass those, or unset it."
            )
        if update:
            domains = router.update(images, reference).domains
        else:
            domains = router.assign(images, reference)
        if (domains == NO_DOMAIN).all():
            return images
        return reference.restored(images, _shifts(router, reference)[domains], clip=True)

    def with_prior(self, logits: Tensor) -> Tensor:
        if self.temporal_prior is None or not len(logits):
            return logits
        return self.temporal_prior(logits)

    def wrap_export(self, network: nn.Module) -> nn.Module:
        """Put the routing and the restoration in front. An export keeps no state, so no prior."""
        router, reference = self.router, self.reference
        if router is None or reference is None or not router.existing():
            return network
        restoration = FrozenRestoration(reference, _shifts(router, reference), clip=True)
        frozen_router, device = FrozenRouter(router, reference), device_of(network)
        return RestoredInputs(frozen_router.to(device), restoration.to(device), network)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """Options are not stored, so a state may have a part too many, or one too few."""
        for name in _PARTS:
            saved = [key for key in state_dict if key.startswith(f"{prefix}{name}.")]
            if (part := getattr(self, name)) is None:
                for key in saved:
                    del state_dict[key]
            elif not saved:
                state_dict.update(part.state_dict(prefix=f"{prefix}{name}."))
        super()._load_from_state_dict(state_dict, prefix, *rest)


def _given_reference(model: nn.Module, images: Any) -> Reference:
    if images is None:
        return Reference()
    return (images if isinstance(images, Reference) else Reference.of(model, images)).as_given()


def _shifts(router: Router, reference: Reference) -> Tensor:
    """Return each domain's shift, and then a row of zeros, which NO_DOMAIN indexes."""
    shifts = torch.zeros(DOMAINS + 1, 3, 1 + BANDS)
    tolerance = None if reference.is_measured else _FORMULA_TOLERANCE
    for domain in router.existing():
        shifts[domain] = router.shift_of(domain, reference, tolerance)
    if reference.is_measured:
        return shifts
    trust = torch.full((3, 1 + BANDS), _TRUST_IN_COLOURS)
    trust[0, 1:] = 1
    return shifts * trust
