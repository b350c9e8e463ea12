"""The latest images, whose BatchNorm statistics go into an export. No saved state holds them."""

from torch import Tensor

from cuplot_plugin.blocks.state import SampleBuffer

ENOUGH_FOR_STATISTICS = 32  # images
_MAX_IMAGES, _MAX_VALUES = 256, 2**25


class RecentImages:
    """Images of a new size replace the earlier ones only once there are enough of them."""

    def __init__(self) -> None:
        self._current, self._other_size = SampleBuffer(), SampleBuffer()

    def latest(self) -> Tensor | None:
        return self._current.latest() if len(self._current) else None

    def like(self, images: Tensor, count: int) -> Tensor:
        """Return up to `count` of the latest images that can join these in a batch."""
        for buffer in (self._current, self._other_size):
            if buffer.matches(images):
                return buffer.latest(count).to(images)
        return images[:0]

    def add(self, images: Tensor) -> None:
        buffer = self._current if self._current.matches(images) else self._other_size
        if not buffer.matches(images):
            fitting = _MAX_VALUES // images[0].numel()
            buffer.capacity = min(_MAX_IMAGES, max(len(images), ENOUGH_FOR_STATISTICS, fitting))
        buffer.append(images)
        if len(buffer) >= min(ENOUGH_FOR_STATISTICS, len(self._current)):
            self._current, self._other_size = buffer, SampleBuffer()
