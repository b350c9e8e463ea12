"""Image folders as users have them."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.cli import main
from cuplot_plugin.data.image_files import images_under, read_image
from tests.support import noise, write_classes

FOLDER = "CORRUPTION.DATASET folder CORRUPTION.TYPE images DATA_DIR source"


def test_junk_is_ignored_and_changes_no_count(run, tmp_path):
    clean, folder, _ = run("tent", FOLDER)
    for junk in (".DS_Store", "3/Thumbs.db", "3/._3.png", "__MACOSX/3/3.png", ".cache/1.png"):
        (tmp_path / "source" / junk).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "source" / junk).write_bytes(b"junk")
    (tmp_path / "source/3/3.png").rename(tmp_path / "source/3/3.PNG")
    littered, other, _ = run("tent", f"{FOLDER} TEST.NUM_WORKERS 2 SAVE_DIR other")
    assert (littered["domains"], other.name) == (clean["domains"], folder.name)
    assert clean["domains"][0]["samples"] == 30


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "gif"), ("LA", "png"), ("RGB", "webp")],
)
def test_any_colour_mode_gives_rgb(tmp_path, mode, suffix):
    Image.new("RGB", (5, 4), (102,) * 3).convert(mode).save(tmp_path / f"a.{suffix}")
    image = read_image(tmp_path / f"a.{suffix}")
    assert image.shape == (3, 4, 5)
    assert (image.int() - 102).abs().max() <= 2


def test_16_bits_are_scaled_and_a_photo_is_turned_upright(tmp_path):
    Image.fromarray(np.full((4, 5), 102 * 257, np.uint16)).save(tmp_path / "deep.png")
    assert read_image(tmp_path / "deep.png").unique().tolist() == [102]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (5, 4)).save(tmp_path / "turned.jpg", exif=exif)
    assert read_image(tmp_path / "turned.jpg", upright=True).shape == (3, 5, 4)


def test_a_truncated_jpeg_is_read_as_far_as_it_goes(tmp_path):
    path = tmp_path / "a.jpg"
    Image.fromarray(noise(1, 64)[0]).save(path)
    whole = read_image(path)
    path.write_bytes(path.read_bytes()[:-300])
    assert read_image(path)[:, :16].equal(whole[:, :16])


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("a.png", lambda data: data[:41] + bytes(8) + data[49:]),
        ("a.png", lambda data: data[:45]),
        ("a.bmp", lambda data: data[:54]),
    ],
)
def test_an_image_with_no_pixel_left_is_refused_and_a_blank_one_is_read(tmp_path, name, spoil):
    Image.new("RGB", (8, 8)).save(path := tmp_path / name)
    assert not read_image(path).any()
    Image.fromarray(noise(1, 64)[0]).save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=f"Cannot read the image .*{name}"):
        read_image(path)


def test_an_unreadable_image_is_named_before_the_run_starts(command, tmp_path, capsys):
    (tmp_path / "source" / "4" / "broken.jpg").write_text("<html>")
    assert main(["run", *command("tent", FOLDER)]) == 2
    assert "broken.jpg" in capsys.readouterr().err
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("side", [9000, 60_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_by_its_header(tmp_path, side):
    Image.new("RGB", (1, 1)).save(path := tmp_path / "a.png")
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="more than 80,000,000 pixels"):
        read_image(path)


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    write_classes(tmp_path / "real", noise(1), ["cat"])
    (tmp_path / "view").mkdir()
    (tmp_path / "view" / "linked").symlink_to(tmp_path / "real")
    (tmp_path / "real" / "back").symlink_to(tmp_path / "view")
    assert images_under(tmp_path / "view") == ["linked/cat/0.png"]
