"""The user's images: a folder, read at any depth, or one image, or the frames of a video."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from natsort import natsorted, ns
from tqdm import trange

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import checked_digest, images_under
from cuplot_plugin.data.samples import FileSamples, Samples, Subset
from cuplot_plugin.data.video import VideoSamples, is_video


@dataclass(frozen=True)
class Folder:
    root: Path
    paths: list[str]  # These are relative to the root, and sorted. A frame is "clip.mp4#12".
    samples: FileSamples | VideoSamples
    unreadable: dict[str, str]  # This maps each skipped path to the reason.

    @classmethod
    def read(cls, images: Path, skip_unreadable: bool = False, keep_order: bool = False) -> Self:
        """List and check the images. With `keep_order`, frame2.png comes before frame10.png."""
        if not images.exists():
            raise InputError(f"{images} is not a folder or a file. Name your images' folder.")
        root = images if images.is_dir() else images.parent
        if is_video(images):
            if not keep_order:
                raise InputError(
                    f"{images} is a video, which is read in order. Add --keep-order; or for a "
                    "reference, name a folder with some of its frames."
                )
            frames = VideoSamples(images)
            return cls(root, [f"{images.name}#{at}" for at in range(len(frames))], frames, {})
        paths = images_under(images) if images.is_dir() else [images.name]
        unreadable = _unreadable(root, paths) if skip_unreadable else {}
        if not (paths := sorted(set(paths) - unreadable.keys())):
            what = "readable images" if unreadable else "images"
            raise InputError(f"There are no {what} under {images}. Name a folder of JPEGs or PNGs.")
        if keep_order:
            paths = natsorted(paths, alg=ns.PATH)
        samples = _samples(root, paths)
        try:
            samples.digest(np.arange(len(paths)))  # This raises for any file that is no image.
        except InputError as error:
            raise InputError(f"{error} Or pass --skip-unreadable.") from error
        return cls(root, paths, samples, unreadable)

    def seconds(self) -> list[float | None]:
        """Return the time of each frame, or nothing if these are not a video's."""
        return self.samples.seconds if isinstance(self.samples, VideoSamples) else []

    def white_levels(self) -> dict[str, int]:
        """Return the value that was read as white, for each of Pillow's deep grey modes."""
        files = self.samples if isinstance(self.samples, FileSamples) else _samples(self.root, [])
        return files.whites.of_grey_modes()


def samples_at(images: Path, paths: list[str]) -> Samples:
    """Return some of the images that `Folder.read(images)` has listed, without listing them all."""
    if is_video(images):
        frames = [int(path.rpartition("#")[2]) for path in paths]
        return Subset(VideoSamples(images), np.array(frames, np.int64))
    # `Folder.read` has given the warnings already.
    return _samples(images if images.is_dir() else images.parent, paths, quiet=True)


def _samples(root: Path, paths: list[str], quiet: bool = False) -> FileSamples:
    return FileSamples(root, paths, [0] * len(paths), upright=True, quiet=quiet)


def _unreadable(root: Path, paths: list[str]) -> dict[str, str]:
    samples, reasons = _samples(root, paths), {}
    for index in trange(len(paths), desc="reading images", leave=False, delay=2, disable=None):
        try:
            samples.read(index)
            # The check refuses some damage that reading tolerates, such as a wrong checksum.
            checked_digest(root / paths[index], samples.whites, upright=True)
        except InputError as error:
            reasons[paths[index]] = str(error)
    return reasons
