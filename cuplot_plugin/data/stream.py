"""A test stream decides which images come when, and where the method is reset."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.noise_images import WithNoiseImages
from cuplot_plugin.data.order import (
    alternate_domains,
    arrange_in_runs,
    correlated,
    long_tailed,
    shuffled,
)
from cuplot_plugin.data.samples import Indices, Joined, Samples
from cuplot_plugin.data.sets.image_set import Part

CLASS_RUN_LENGTH = 10  # images of one class in a row, in the setting class_runs
DOMAIN_RUN_LENGTH = 128  # images of one domain in a row, in mixed_domains_alternating
_GRADUAL_SEVERITIES = (1, 2, 3, 4, 5, 4, 3, 2, 1)


@dataclass(frozen=True)
class Segment:
    """A stretch of the stream that gets one error rate."""

    name: str
    severity: int  # 0 if it has none, or several
    reset: bool  # whether the method is reset before it
    parts: list[Part]  # the (domain, severity) pairs that its images come from
    samples: Joined  # all the images of those parts
    order: Indices  # the indices into `samples` that are streamed

    def batches(self, size: int) -> list[Indices]:
        return np.split(self.order, range(size, len(self.order), size))


@dataclass(frozen=True)
class Stream:
    """The config's description of a stream, which `segments` applies to a data set."""

    setting: str
    severities: Sequence[int]  # (0,) for a data set without any
    mix_severities: bool
    limit: int  # the most images in a segment, or -1 for all
    seed: int
    delta: float  # the Dirichlet concentration of the correlated settings
    classes: int = 0  # how many of the classes occur, or 0 for all
    noise_share: float = 0  # the fraction of images that are replaced by noise
    repeats: int = 1  # how many times in a row each image comes
    imbalance: float = 1  # the ratio of the commonest class to the rarest

    def __post_init__(self) -> None:
        if self.limit == 0:
            raise InputError("CORRUPTION.NUM_EX is 0. Give a number of images, or -1 for all.")
        if "gradual" in self.setting and (self.mix_severities or 0 in self.severities):
            raise InputError(
                f"SETTING {self.setting} steps through severities, and this stream has none to "
                "step through. Use continual."
            )

    def segments(
        self,
        domains: Sequence[str],
        samples_of: Callable[[str, int], Samples],
        ungraded: Collection[str] = (),
    ) -> list[Segment]:
        """Build the stream's segments. The `ungraded` domains have no severities, so come once."""
        segments = []
        built: dict[tuple[Part, ...], tuple[Joined, Indices]] = {}  # A domain may come again.
        classes: Indices | None = None
        for name, severity, reset, parts in self._plan(domains, ungraded):
            if parts not in built:
                samples = Joined([samples_of(*part) for part in parts])
                if classes is None:  # They are drawn once, since a later domain may lack a class.
                    classes = self._draw_classes(samples.labels)
                order = self._draw_order(samples, classes)
                if self.noise_share:
                    samples = WithNoiseImages(samples, order, self.noise_share, self.seed)
                order = order.repeat(self.repeats)
                built[parts] = samples, order[: self.limit] if self.limit > 0 else order
            segments.append(Segment(name, severity, reset, list(parts), *built[parts]))
        return segments

    def _plan(
        self, domains: Sequence[str], ungraded: Collection[str]
    ) -> Iterator[tuple[str, int, bool, tuple[Part, ...]]]:
        """Yield each segment's name, severity, reset flag and parts."""
        if "mixed_domains" in self.setting:
            groups = [("mixed", domains)]
        else:
            groups = [(domain, [domain]) for domain in domains]
        for name, members in groups:
            steps = [[0]] if set(members) <= set(ungraded) else self._severity_steps()
            for step, severities in enumerate(steps):
                parts = [
                    (domain, severity)
                    for domain in members
                    for severity in ([0] if domain in ungraded else severities)
                ]
                reset = "reset_each_shift" in self.setting and step == 0
                yield name, severities[0] if len(severities) == 1 else 0, reset, tuple(parts)

    def _severity_steps(self) -> list[list[int]]:
        """Return the severities in each of a domain's segments."""
        if self.mix_severities:
            return [list(self.severities)]
        if "gradual" in self.setting and len(self.severities) == 1:
            return [[severity] for severity in _GRADUAL_SEVERITIES]
        return [[severity] for severity in self.severities]

    def _draw_classes(self, labels: Indices) -> Indices:
        present = np.unique(labels)
        if self.classes > len(present):
            raise InputError(
                f"CORRUPTION.CLASSES is {self.classes}, and the first domain has {len(present)}. "
                "Give fewer, or 0 for all."
            )
        return np.random.default_rng(self.seed).permutation(present)[: self.classes]

    def _draw_order(self, samples: Joined, classes: Indices) -> Indices:
        """Return the indices of a segment's distinct images, in stream order."""
        labels = samples.labels
        pool = np.flatnonzero(np.isin(labels, classes)) if self.classes else np.arange(len(labels))
        if not len(pool):
            raise InputError(
                "A domain has no image of the classes that were drawn. Raise CORRUPTION.CLASSES."
            )
        if self.imbalance > 1:
            pool = pool[long_tailed(labels[pool], self.imbalance, self.seed)]
        limit = math.ceil(self.limit / self.repeats) if self.limit > 0 else -1
        if self.setting == "class_runs":
            # The limit comes last here, or a short stream of many classes would have short runs.
            order = pool[shuffled(len(pool), self.seed, -1)]
            order = order[arrange_in_runs(labels[order], CLASS_RUN_LENGTH, self.seed)]
            return order[:limit] if limit > 0 else order
        # Every segment starts from the same seed, as in the host benchmark.
        order = pool[shuffled(len(pool), self.seed, limit)]
        if self.setting == "mixed_domains_alternating":
            parts, _ = samples.locate(order)
            return order[alternate_domains(parts, DOMAIN_RUN_LENGTH)]
        if "correlated" in self.setting:
            if self.classes:  # There is a chunk for each label up to the highest, so renumber them.
                labels = np.searchsorted(np.sort(classes), labels)
            return order[correlated(labels[order], self.seed, self.delta)]
        return order


def streamed(segments: Sequence[Segment]) -> dict[Part, tuple[Samples, Indices]]:
    """Return each part's samples, with the sorted indices of those that the stream uses."""
    found = {}
    for segment in segments:
        parts, indices = segment.samples.locate(np.sort(segment.order))
        for at, part in enumerate(segment.parts):
            found[part] = segment.samples.parts[at], indices[parts == at]
    return found
