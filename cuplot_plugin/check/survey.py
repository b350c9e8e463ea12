"""Measuring each checked image against the usual ones, for the page's plot and pictures."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from cuplot_plugin.shift.reference import Reference
from cuplot_plugin.shift.router import NO_DOMAIN, Router

_EXAMPLES = 6


def survey(
    batches: Iterable[Tensor], paths: Sequence[str], reference: Reference
) -> tuple[list[float], list[dict[str, Any]]]:
    """Return each image's distance from the reference, and some images' paths with their shifts."""
    router, signatures = Router(), []
    for images in batches:
        router.update(images, reference)
        signatures.append(reference.signatures(images))
    measured = torch.cat(signatures)
    points = reference.whiten(measured)
    if reference.detects_drift:
        points = reference.pixels.unclipped(measured) / reference.pixels.scale
    domains = router.regions(reference).nearest(measured)
    shifts = {domain: router.shift_of(domain, reference) for domain in router.existing()}
    rows = [
        row
        for row, domain in enumerate(domains.tolist())
        if domain != NO_DOMAIN and shifts[domain].any()
    ]
    examples = [
        {"path": paths[row], "shift": shifts[int(domains[row])].double().round(decimals=4).tolist()}
        for row in rows[:: max(1, len(rows) // _EXAMPLES)][:_EXAMPLES]
    ]
    return [round(distance, 3) for distance in points.square().sum(1).tolist()], examples
