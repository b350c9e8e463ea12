"""The same picture in the forms that scanners, cameras and drawing programs save."""

import hashlib
import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import checked_digest, images_under, read_image
from cuplot_plugin.data.pairs import as_samples
from cuplot_plugin.data.samples import FileSamples

GREY = np.arange(256).reshape(16, 16)
DARK = GREY // 32


def saved(folder, name, *arrays):
    names = [f"{at}{name}" for at in range(len(arrays))]
    for one, array in zip(names, arrays, strict=True):
        Image.fromarray(array).save(folder / one)
    return FileSamples(folder, names, [0] * len(names))


def shows(image, grey):
    return np.array_equal(image, np.broadcast_to(grey, (3, *grey.shape)))


@pytest.mark.parametrize(
    ("suffix", "factor", "kind", "white"),
    [
        (".tif", 1 / 255, np.float32, None),
        (".tif", 1, np.float32, None),
        (".tif", 257, np.float32, None),
        (".tif", 1, np.int32, None),
        (".tif", 257, np.int32, None),
        (".png", 257, np.uint16, None),
        (".png", 16, np.uint16, 4095),
        (".tif", 4, np.uint16, 1023),
        (".jp2", 1, np.uint8, None),
        (".tga", 1, np.uint8, None),
    ],
)
def test_a_set_has_one_white_so_a_dark_image_stays_dark(
    tmp_path, caplog, suffix, factor, kind, white
):
    arrays = [(one * factor).astype(kind) for one in (DARK, GREY)]
    files = pickle.loads(pickle.dumps(saved(tmp_path, suffix, *arrays)))  # as a worker gets it
    assert len(images_under(tmp_path)) == 2
    for samples in (files, as_samples([(Image.fromarray(array), 0) for array in arrays])):
        assert shows(samples.read(0), DARK)
        assert shows(samples.read(1), GREY)
    assert caplog.text.count(f"{white} is read as white") == len(caplog.records) == 2 * bool(white)


@pytest.mark.parametrize(
    "array",
    [
        (GREY / 127.5 - 1).astype(np.float32),
        np.where(GREY, GREY, np.nan).astype(np.float32),
        (GREY * 8 - 1000).astype(np.int32),
        (GREY << 16).astype(np.int32),
    ],
    ids=["normalised", "nan", "hounsfield", "24 bits"],
)
def test_a_range_without_a_black_and_a_white_is_refused_before_the_run(tmp_path, array):
    with pytest.raises(InputError, match=r"values from .* save them with 8 bits"):
        saved(tmp_path, ".tif", array).digest(np.arange(1))


def write_deep_colour(path, grey):
    """Pillow writes no such PNG."""
    rows = b"".join(b"\0" + row.repeat(3).astype(">u2").tobytes() for row in grey)
    header = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    chunks = [
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(rows), b"IEND")
    ]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return path


def test_colour_of_16_bits_is_read_unless_it_lies_in_the_bits_that_pillow_drops(tmp_path):
    assert shows(read_image(write_deep_colour(tmp_path / "a.png", GREY * 257)), GREY)
    with pytest.raises(InputError, match="only their upper 8 bits"):
        read_image(write_deep_colour(tmp_path / "a.png", GREY * 16))


@pytest.mark.parametrize(
    ("channels", "suffix"),
    [
        ([0, 0, 0, 255 - GREY], ".png"),
        ([0, 255 - GREY], ".png"),
        ([0, 0, 0, 255 - GREY], ".tga"),
        ([255, 255, 255, GREY], ".png"),
        ([GREY, GREY, GREY, 255], ".png"),
        ([GREY, GREY, GREY, 0], ".png"),
    ],
    ids=["black ink", "grey and alpha", "tga", "white ink", "opaque", "unused alpha"],
)
def test_ink_on_nothing_shows(tmp_path, channels, suffix):
    array = np.dstack(np.broadcast_arrays(*channels)).astype(np.uint8)
    assert shows(saved(tmp_path, suffix, array).read(0), GREY)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "gif"), ("L", "png")])
def test_a_colour_that_stands_for_nothing_is_white(tmp_path, mode, suffix):
    image = Image.fromarray(GREY.astype(np.uint8)).convert(mode)
    image.save(path := tmp_path / f"a.{suffix}", transparency=0)
    assert shows(read_image(path), np.where(GREY, GREY, 255))


@pytest.mark.parametrize(
    ("suffix", "array", "was_right"),
    [
        (".png", (GREY * 257).astype(np.uint16), True),
        (".tif", GREY.astype(np.float32), True),
        (".png", np.dstack([GREY, GREY * 0 + 255]).astype(np.uint8), True),
        (".png", (GREY * 16).astype(np.uint16), False),
        (".tif", GREY.astype(np.int32), False),
        (".png", np.dstack([GREY * 0, GREY]).astype(np.uint8), False),
    ],
)
def test_only_a_file_that_was_misread_names_another_run(tmp_path, suffix, array, was_right):
    Image.fromarray(array).save(path := tmp_path / f"a{suffix}")
    assert (checked_digest(path)[0] == hashlib.sha256(path.read_bytes()).digest()) == was_right
