"""The frames of a video file, which PyAV decodes."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from cuplot_plugin.base.errors import InputError, first_line
from cuplot_plugin.base.text import short_hash
from cuplot_plugin.data.samples import Indices, Samples
from cuplot_plugin.storage.files import sha256

_SUFFIXES = {".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
_SUFFIXES |= {".ogv", ".ts", ".webm", ".wmv", ".3gp", ".h264", ".hevc", ".mjpeg"}
# FFmpeg may try these containers only, since a playlist would have it open other files and hosts.
_CONTAINERS = "asf,avi,flv,h264,hevc,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,ogg"


def is_video(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and path.is_file()


class VideoSamples(Samples):
    """Read it in order, in one process. To go back to an earlier frame, it starts again."""

    def __init__(self, path: Path) -> None:
        if not find_spec("av"):
            raise InputError(f'{path} is a video. In the clone, run pip install ".[video]".')
        self._path, self._next = path, 0
        frames = tqdm(self._decode(), "counting frames", leave=False, delay=2, disable=None)
        self.seconds: list[float | None] = [frame.time for frame in frames]
        if not self.seconds:
            raise InputError(f"{path} has no frames. Name a video, or a folder of images.")
        self.labels, self._frames = np.zeros(len(self.seconds), np.int64), self._decode()

    def read(self, at: int) -> Tensor:
        if at < self._next:
            self._frames, self._next = self._decode(), 0
        while self._next <= at:
            frame, self._next = next(self._frames), self._next + 1
        pixels = torch.from_numpy(frame.to_ndarray(format="rgb24")).permute(2, 0, 1)
        return pixels.rot90(round(frame.rotation / 90), (1, 2))  # A phone stores them sideways.

    def digest(self, index: Indices) -> str:
        return short_hash([sha256(self._path), index.tolist()], 64)

    def _decode(self) -> Iterator[Any]:
        import av  # It is an extra.

        options = {"format_whitelist": _CONTAINERS}
        try:
            with av.open(str(self._path.absolute()), container_options=options) as container:
                if container.streams.video:
                    yield from container.decode(video=0)
        except av.FFmpegError as error:
            raise InputError(
                f"Cannot read the video {self._path} ({first_line(error)}). Copy it again, or "
                "convert it to MP4."
            ) from error
