"""Sorting a stream's images into domains by their signatures, one image at a time.

An image belongs to the nearest domain's mean. If the reference is nearer, or if it is an outlier
there, it belongs to none. So the first clean image after a shift is already left alone. When the
latest images of a domain, or of none, differ from it by more than chance, they found a new domain.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from cuplot_plugin.base.modules import to_device
from cuplot_plugin.blocks.state import CpuState
from cuplot_plugin.shift.changes import MIN_IMAGES, OUTLIER, clusters, count_changed
from cuplot_plugin.shift.reference import TOLERANCE, Reference

NO_DOMAIN = -1
DOMAINS = 8  # When there are more, the one that was seen longest ago is forgotten.
WINDOW = 64  # So many of the latest images are searched for a change.
SETTLED = 256  # After so many images a domain's mean stays put, so that a drift founds a new one.
_SHARE_WINDOW = 16  # Domains' shares are of so many of the latest images, or of a larger batch.
_MIN_SHARE = 0.2  # A new domain must hold this much of the stream.
_EM_STEPS, _UNSEEN = 4, 0.1  # A domain that has not come lately counts as a tenth of an image.
REPEAT_DISTANCE = 0.25  # An image this near the one before it is a video's frame, and counts less.


class Routing(NamedTuple):
    """Where a batch's images go. The tensors are on the CPU."""

    domains: Tensor  # (n,): each image's domain, or NO_DOMAIN.
    weights: Tensor  # (n,): how far each is a new observation, from 0 to 1.
    founded: list[int]  # Whatever was known about these domains is void.


class Regions(NamedTuple):
    """All that it takes to route an image."""

    origin: Tensor  # (d,): the reference's mean signature.
    whitening: Tensor  # (d, d)
    means: Tensor  # (DOMAINS, d)
    spreads: Tensor  # (DOMAINS, 2)
    shares: Tensor  # (DOMAINS,)

    def nearest(self, signatures: Tensor) -> Tensor:
        """Return the domain of each of the (n, d) signatures."""
        distances = _distances(signatures[:, None] - self.means, self.whitening)
        # A rare domain pays −log(share), as in a Gaussian mixture. The reference pays nothing, so
        # a clean image has the same chance however long a shift has lasted.
        costs = distances[..., 0] - 2 * OUTLIER * self.shares.log() / len(self.origin)
        from_reference = ((signatures - self.origin) @ self.whitening).square().sum(1, keepdim=True)
        whitened, plain = (distances / self.spreads).unbind(2)
        is_member = (whitened <= OUTLIER) & (plain <= 2 * OUTLIER) & (costs < from_reference)
        nearest = costs.argmin(1, keepdim=True)
        return nearest.where(is_member.gather(1, nearest), NO_DOMAIN)[:, 0]


class Router(CpuState):
    means: Tensor  # (DOMAINS, d): the mean signatures.
    spreads: Tensor  # (DOMAINS, 2): the mean `_distances` of a domain's images from its mean.
    counts: Tensor  # (DOMAINS,): the weight of the images that those are from.
    shares: Tensor  # (DOMAINS,): each one's share of the latest images.
    idle: Tensor  # (DOMAINS,): the images since each was last seen, or −1 if it does not exist.
    recent: Tensor  # (up to WINDOW, d): the latest signatures.
    recent_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("means", "recent", "recent_weights"):
            self.register_buffer(name, torch.empty(0))
        self.register_buffer("spreads", torch.ones(DOMAINS, 2))
        self.register_buffer("counts", torch.zeros(DOMAINS))
        self.register_buffer("shares", torch.zeros(DOMAINS))
        self.register_buffer("idle", torch.full((DOMAINS,), -1))

    @torch.autocast("cpu", enabled=False)
    def assign(self, images: Tensor, reference: Reference) -> Tensor:
        """Return each image's domain, and change nothing."""
        if not self.existing():
            return torch.full((len(images),), NO_DOMAIN)
        return self._nearest(reference.signatures(images).nan_to_num(0, 0, 0), reference)

    @torch.autocast("cpu", enabled=False)
    def update(self, images: Tensor, reference: Reference) -> Routing:
        """Take in a batch, and return where its images go."""
        signatures = reference.signatures(images).nan_to_num(0, 0, 0)
        if reference.default_to_natural(images, signatures) or not len(self.means):
            self.means = torch.zeros(DOMAINS, signatures.shape[1])
            self.idle.fill_(-1)  # Any earlier domain was found in other units.
        count, earlier = len(signatures), len(self.recent)
        window = torch.cat([self.recent.view(earlier, signatures.shape[1]), signatures])
        points = reference.whiten(window)
        # The stream's first image repeats nothing, so it is set against a point far away.
        steps = points.diff(dim=0, prepend=points[:1] + 1).square().sum(1)[earlier:]
        new_weights = (steps / REPEAT_DISTANCE).clamp(max=1)
        weights = torch.cat([self.recent_weights, new_weights])

        founded: list[int] = []
        domains = self._fit_shares(window, count, reference)
        while len(founded) < DOMAINS // 2 and self._has_room():
            members = self._find_new_domain(points, weights, domains, count, reference)
            if members is None:
                break
            # It takes a free slot, or else that of the domain that was seen longest ago.
            founded.append(slot := int(self.idle.where(self.idle >= 0, 2**62).argmax()))
            is_since = torch.arange(len(points)) >= members.min()
            for _ in range(2):  # Other domains may have held some of its images, so fit it again.
                self.counts[slot], self.spreads[slot], self.idle[slot] = 0, 1, 0
                self._add(slot, window[members], weights[members], reference)
                domains = self._fit_shares(window, count, reference)
                if weights[is_member := is_since & (domains == slot)].sum() >= MIN_IMAGES:
                    members = is_member

        domains = domains[earlier:]
        self.idle += count * (self.idle >= 0)
        for domain in set(domains.tolist()) - {NO_DOMAIN}:
            self.idle[domain], is_member = 0, domains == domain
            if domain not in founded and self.counts[domain] < SETTLED:
                self._add(domain, signatures[is_member], new_weights[is_member], reference)
        self.recent, self.recent_weights = window[-WINDOW:].clone(), weights[-WINDOW:].clone()
        return Routing(domains, new_weights, founded)

    @torch.autocast("cpu", enabled=False)
    def shift_of(self, domain: int, reference: Reference, tolerance: float | None = None) -> Tensor:
        """Return the change of signature that restoration takes back in this domain."""
        count = max(1e-6, float(self.counts[domain]))
        return reference.shift_to(self.means[domain], count, tolerance)

    @torch.autocast("cpu", enabled=False)
    def distances(self, reference: Reference) -> Tensor:
        """Return the distance of each domain's mean signature from the reference's."""
        return reference.whiten(self.means).square().sum(1)

    def existing(self) -> list[int]:
        return (self.idle >= 0).nonzero()[:, 0].tolist()

    def regions(self, reference: Reference) -> Regions:
        return Regions(reference.mean, reference.whitening, self.means, self.spreads, self.shares)

    def _has_room(self) -> bool:
        """Return whether a slot is free, or has a domain that is no longer in the stream.

        Beside a narrow reference, such as a fixed camera's, one shift can look like many domains.
        If they pushed each other out, none would last until its correction is proven.
        """
        return bool(((self.idle < 0) | (self.idle >= WINDOW)).any())

    def _nearest(self, signatures: Tensor, reference: Reference) -> Tensor:
        return self.regions(reference).nearest(signatures)

    def _fit_shares(self, signatures: Tensor, new: int, reference: Reference) -> Tensor:
        """Return the signatures' domains, and estimate each one's share of the latest by EM."""
        exists = self.idle >= 0
        self.shares = exists.float()
        if not exists.any():
            return torch.full((len(signatures),), NO_DOMAIN)
        for _ in range(_EM_STEPS):
            latest = self._nearest(signatures[-max(new, _SHARE_WINDOW) :], reference)
            counts = (latest - NO_DOMAIN).bincount(minlength=1 + DOMAINS) + _UNSEEN
            earlier, self.shares = self.shares, exists * counts[1:] / counts.max()
            if self.shares.equal(earlier):
                break
        return self._nearest(signatures, reference)

    def _add(self, domain: int, signatures: Tensor, weights: Tensor, reference: Reference) -> None:
        """Average the signatures into the domain's mean and spread."""
        if not (weight := weights.sum()):
            return
        self.counts[domain] += weight
        self.means[domain].lerp_(weights @ signatures / weight, weight / self.counts[domain])
        spread = weights @ _distances(signatures - self.means[domain], reference.whitening) / weight
        # A spread of 1 stands in for the first image, which shows none.
        self.spreads[domain].lerp_(spread, weight / (self.counts[domain] + 1))

    def _find_new_domain(
        self, points: Tensor, weights: Tensor, domains: Tensor, new: int, reference: Reference
    ) -> Tensor | None:
        """Return the indices of the points that should found a domain, if there are any."""
        centres = reference.whiten(self.means)
        groups = [(domain, domains == domain) for domain in domains[-new:].unique().tolist()]
        # Opposite shifts cancel in a mean, so the outliers of no domain are also tried alone.
        groups.append((NO_DOMAIN, (domains == NO_DOMAIN) & (points.square().sum(1) > OUTLIER)))
        for domain, is_member in groups:
            members = (is_member & (weights > 0)).nonzero()[:, 0]
            centre, spread = torch.zeros_like(points[0]), 1.0
            known = float(reference.count) or math.inf  # The number of images behind the centre.
            if domain != NO_DOMAIN:
                centre, spread = centres[domain], float(self.spreads[domain, 0])
                known = float(self.counts[domain])
            if not known or len(members) < MIN_IMAGES:
                continue
            offsets = (points[members] - centre) / spread**0.5
            changed = count_changed(offsets, weights[members], known, TOLERANCE / spread)
            if not changed and spread > OUTLIER / 2:  # It may be several domains in one.
                changed = len(members)
            members = members[len(members) - changed :]
            # Less than this share is only the tail of another domain.
            if not changed or changed < _MIN_SHARE * weights[members[0] :].sum():
                continue
            others = torch.cat([centres[self.idle >= 0], centre[None]])
            for part in sorted(clusters(points[members], weights[members]), key=len, reverse=True):
                count = float(weights[members[part]].sum())
                gaps = (others - points[members[part]].mean(0)).square().sum(1)
                is_large = count >= max(MIN_IMAGES, _MIN_SHARE * float(weights[members].sum()) / 2)
                if is_large and (gaps > TOLERANCE + spread / count).all():
                    return members[part]
            # A shift that varies much more than the reference falls apart into such small parts.
            # It is one wide domain if its images are nearer to their own mean than to any other.
            gaps = (others - points[members].mean(0)).square().sum(1)
            if (
                weights[members].sum() >= _SHARE_WINDOW
                and gaps.min() > points[members].var(0).sum()
            ):
                return members
        return None


def by_domain(
    images: Tensor, domains: Tensor, function: Callable[[int, Tensor, Tensor], Tensor]
) -> Tensor:
    """Call `function(domain, its images, their rows)` for each domain, and undo the grouping."""
    order = domains.argsort(stable=True)
    present, counts = (values.tolist() for values in domains.unique(return_counts=True))
    if len(present) == 1:
        return function(present[0], images, order)
    outputs = [
        function(domain, images[to_device(rows, images.device)], rows)
        for domain, rows in zip(present, order.split(counts), strict=True)
    ]
    return torch.cat(outputs)[to_device(order.argsort(), outputs[0].device)]


def _distances(differences: Tensor, whitening: Tensor) -> Tensor:
    """Return (..., 2): the squared lengths of differences of signatures, whitened and plain.

    Whitening plays down a change of contrast, in which photographs vary much. Images that vary
    little, such as a fixed camera's, show that change in the plain length.
    """
    whitened, plain = (differences @ whitening).square().sum(-1), differences.square().mean(-1)
    return torch.stack([whitened, plain], -1)
