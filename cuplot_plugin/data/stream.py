"""A stream: which images come when, and where the method is reset."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.junk import WithJunk
from cuplot_plugin.data.order import correlated, shuffled
from cuplot_plugin.data.samples import Indices, Joined, Samples
from cuplot_plugin.data.sets.image_set import Part

_GRADUAL = (1, 2, 3, 4, 5, 4, 3, 2, 1)


@dataclass(frozen=True)
class Segment:
    """A stretch of the stream that gets one error rate."""

    name: str
    severity: int  # 0 if it has none, or several
    reset: bool  # before it starts
    parts: list[Part]
    samples: Joined  # of the parts
    order: Indices  # into the samples

    def batches(self, size: int) -> list[Indices]:
        return np.split(self.order, range(size, len(self.order), size))


@dataclass(frozen=True)
class Stream:
    setting: str
    severities: Sequence[int]  # (0,) for a data set without any
    mix_severities: bool
    limit: int  # on a segment's images, or -1
    seed: int
    delta: float
    classes: int = 0  # that occur, or 0 for all
    junk: float = 0  # a share of the images
    repeats: int = 1  # of each image, in a row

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
        """The `ungraded` domains have no severities, and so come once."""
        mixed, resets = "mixed_domains" in self.setting, "reset_each_shift" in self.setting
        gradual = "gradual" in self.setting and len(self.severities) == 1
        steps = [[severity] for severity in (_GRADUAL if gradual else self.severities)]
        built: dict[tuple[Part, ...], tuple[Joined, Indices]] = {}
        segments = []
        kept: Indices | None = None  # drawn once, since a later domain may lack a class
        for names in [domains] if mixed else [[name] for name in domains]:
            own_steps = [self.severities] if self.mix_severities else steps
            for step, levels in enumerate([[0]] if set(names) <= set(ungraded) else own_steps):
                parts = tuple((n, s) for n in names for s in ([0] if n in ungraded else levels))
                if parts not in built:
                    samples = Joined([samples_of(*part) for part in parts])
                    kept = self._kept_classes(samples.labels) if kept is None else kept
                    order = self._order(samples.labels, kept)
                    if self.junk:
                        samples = WithJunk(samples, order, self.junk, self.seed)
                    order = order.repeat(self.repeats)[: self.limit if self.limit > 0 else None]
                    built[parts] = samples, order
                name, severity = "mixed" if mixed else names[0], levels[0] * (len(levels) == 1)
                segments.append(
                    Segment(name, severity, resets and not step, [*parts], *built[parts])
                )
        return segments

    def _kept_classes(self, labels: Indices) -> Indices:
        present = np.unique(labels)
        if self.classes > len(present):
            raise InputError(
                f"CORRUPTION.CLASSES is {self.classes}, and the first domain has {len(present)}. "
                "Give fewer, or 0 for all."
            )
        return np.random.default_rng(self.seed).permutation(present)[: self.classes]

    def _order(self, labels: Indices, kept: Indices) -> Indices:
        pool = np.flatnonzero(np.isin(labels, kept)) if self.classes else np.arange(len(labels))
        if not len(pool):
            raise InputError(
                "A domain has no image of the classes that were drawn. Raise CORRUPTION.CLASSES."
            )
        limit = -(-self.limit // self.repeats) if self.limit > 0 else -1
        order = pool[shuffled(len(pool), self.seed, limit)]  # the host seeds again for each
        if "correlated" in self.setting:
            # The runs count classes by the highest label, so a few are numbered from 0.
            ranks = np.searchsorted(np.sort(kept), labels) if self.classes else labels
            return order[correlated(ranks[order], self.seed, self.delta)]
        return order


def streamed(segments: Sequence[Segment]) -> dict[Part, tuple[Samples, Indices]]:
    """Each part's samples, and those of them that the stream has, in their own order."""
    found = {}
    for segment in segments:
        parts, places = segment.samples.locate(np.sort(segment.order))
        for at, part in enumerate(segment.parts):
            found[part] = segment.samples.parts[at], places[parts == at]
    return found
