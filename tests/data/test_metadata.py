"""Files whose tags, profiles, bands or pages change what they show."""

import hashlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from cuplot_plugin.base.errors import InputError
from cuplot_plugin.data.image_files import read_image
from cuplot_plugin.data.pairs import as_samples
from cuplot_plugin.data.samples import FileSamples
from cuplot_plugin.prediction.folder import Folder, samples_at
from tests.data.odd_files import (
    ADOBE_GAMMA,
    ADOBE_RGB,
    LINEAR_GREY,
    MISTYPED_EXIF,
    PICTURE,
    exif_with,
    save,
    save_white_is_zero,
)

GREY = np.arange(256).reshape(16, 16)
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def pixels_of(path, upright=True):
    return read_image(path, upright).permute(1, 2, 0).numpy()


def has_plain_digest(path, upright=True):
    plain = hashlib.sha256(hashlib.sha256(path.read_bytes()).digest()).hexdigest()
    return FileSamples(path.parent, [path.name], [0], upright).digest(np.arange(1)) == plain


def encoded_as_srgb(light):
    light = light.clip(0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize(("factor", "kind"), [(257, "u2"), (16, "u2"), (1 / 255, "f4"), (1, "u1")])
def test_a_tiff_in_which_0_is_white_shows_as_its_png(tmp_path, factor, kind, compression):
    stored = ((255 - GREY) * factor).astype(kind)
    path = save_white_is_zero(tmp_path / "a.tif", stored, compression=compression)
    assert np.array_equal(pixels_of(path)[..., 0], GREY)
    assert has_plain_digest(path) == (kind == "u1")
    with Image.open(path) as image:
        assert np.array_equal(as_samples([(image, 0)]).read(0)[0], GREY)


@pytest.mark.parametrize("suffix", ["tif", "jp2"])
def test_infrared_marked_as_alpha_is_refused_where_bands_are_usual(tmp_path, suffix):
    save(tmp_path / f"tile.{suffix}", np.dstack([PICTURE, PICTURE[::-1, :, 0]]))
    save(
        tmp_path / f"masked.{suffix}", np.dstack([PICTURE, (PICTURE[..., 0] > 99) * np.uint8(255)])
    )
    with pytest.raises(InputError, match=rf"tile\.{suffix} .*infrared.* as RGB"):
        Folder.read(tmp_path)
    assert Folder.read(tmp_path, skip_unreadable=True).paths == [f"masked.{suffix}"]


def test_alpha_that_may_be_infrared_gets_one_warning_in_other_formats(tmp_path, caplog):
    save(tmp_path / "ink.png", np.dstack([PICTURE * 0, PICTURE[..., 0]]))
    for name in ("tile1.png", "tile2.png"):
        save(tmp_path / name, np.dstack([PICTURE, PICTURE[::-1, :, 0]]))
    Folder.read(tmp_path)
    (message,) = caplog.messages
    assert "tile1.png" in message
    assert "infrared" in message


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_adobe_rgb_becomes_srgb_except_in_a_published_set(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", icc_profile=ADOBE_RGB)
    with Image.open(path) as image:
        stored, given = np.asarray(image), as_samples([(image.convert("RGB"), 0)])
    to_srgb = np.array([[1.39835, -0.39835, 0], [0, 1, 0], [0, -0.04293, 1.04293]])
    expected = encoded_as_srgb((stored / 255) ** ADOBE_GAMMA @ to_srgb.T)
    assert np.abs(pixels_of(path) - expected).max() < 2
    assert given.read(0).equal(read_image(path, upright=True))
    assert not has_plain_digest(path)
    assert np.array_equal(pixels_of(path, upright=False), stored)
    assert has_plain_digest(path, upright=False)


@pytest.mark.parametrize("grey", [GREY.astype("u1"), (GREY * 257).astype("u2")])
def test_a_grey_profile_is_applied(tmp_path, grey):
    path = save(tmp_path / "a.png", grey, icc_profile=LINEAR_GREY)
    errors = np.abs(pixels_of(path)[..., 1] - encoded_as_srgb(GREY / 255))
    assert errors[GREY >= 8].max() < 2  # LittleCMS interpolates the steep start of the curve.
    assert not has_plain_digest(path)


def test_a_profile_keeps_transparency_and_applies_to_a_palette(tmp_path):
    image = Image.fromarray(PICTURE).quantize(8)
    image.save(tmp_path / "palette.png", icc_profile=ADOBE_RGB, transparency=0)
    image.convert("RGB").save(tmp_path / "rgb.png", icc_profile=ADOBE_RGB)
    expected = np.where(np.asarray(image)[..., None], pixels_of(tmp_path / "rgb.png"), 255)
    assert np.array_equal(pixels_of(tmp_path / "palette.png"), expected)


@pytest.mark.parametrize(
    ("profile", "warning"),
    [(SRGB, ""), (SRGB + bytes(2**21), ""), (LINEAR_GREY, ""), (b"junk", "damaged colour profile")],
    ids=["srgb", "2 MB", "for other channels", "damaged"],
)
def test_a_profile_with_nothing_to_convert_changes_no_pixel(tmp_path, caplog, profile, warning):
    path = save(tmp_path / "a.png", icc_profile=profile)
    assert has_plain_digest(path)
    assert np.array_equal(pixels_of(path), PICTURE)
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])


def test_a_png_with_2_mb_of_compressed_text_is_read(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", " " * 2**21, zip=True)
    assert Folder.read(save(tmp_path / "a.png", pnginfo=text)).paths == ["a.png"]


def test_adobe_rgb_without_a_profile_is_mentioned(tmp_path, caplog):
    save(tmp_path / "_DSC1.jpg", exif=exif_with({0x8769: {0xA001: 65535, 0xA005: {1: "R03"}}}))
    Folder.read(tmp_path)
    assert "_DSC1.jpg is marked as Adobe RGB" in caplog.text


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path, suffix):
    path = save(tmp_path / f"a.{suffix}", exif=MISTYPED_EXIF)
    assert np.array_equal(pixels_of(path), np.rot90(pixels_of(path, upright=False), -1))


def test_an_image_with_unreadable_exif_is_read_as_stored(tmp_path):
    assert np.array_equal(pixels_of(save(tmp_path / "a.png", exif=b"Exif\0\0 no tags")), PICTURE)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_pil_image_is_turned_once_as_its_path_is(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a.{suffix}", exif=exif_with({274: orientation}))
    with Image.open(path) as first, Image.open(path) as second, Image.open(path) as third:
        upright = ImageOps.exif_transpose(first)
        samples = as_samples([(upright, 0), (second, 0), (third.convert("RGB"), 0)])
        assert np.array_equal(pixels_of(path), upright)
        for at in (0, 1, 1, 2):
            assert np.array_equal(samples.read(at).permute(1, 2, 0), upright)


def test_a_truncated_pil_image_is_named(tmp_path):
    path = save(tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:200])
    with Image.open(path) as image, pytest.raises(InputError, match=r"cut\.png"):
        as_samples([(image, 0)]).digest(np.arange(1))


@pytest.mark.parametrize("error", [TypeError, KeyError, EOFError, RuntimeError, OverflowError])
def test_any_error_of_a_decoder_names_the_file_and_can_be_skipped(tmp_path, monkeypatch, error):
    def fail(image):
        raise error("odd")

    save(tmp_path / "good.jpg")
    save(tmp_path / "bad.png", (GREY * 257).astype("u2"))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", fail)
    with pytest.raises(InputError, match=r"Cannot read the image .*bad\.png"):
        read_image(tmp_path / "bad.png")
    assert Folder.read(tmp_path, skip_unreadable=True).paths == ["good.jpg"]


def test_a_file_that_only_the_check_refuses_can_be_skipped(tmp_path):
    save(tmp_path / "good.jpg")
    path = save(tmp_path / "bad.png", dpi=(72, 72))
    path.write_bytes(path.read_bytes().replace(b"pHYs\0", b"pHYs\1"))  # Its checksum is now wrong.
    assert list(Folder.read(tmp_path, skip_unreadable=True).unreadable) == ["bad.png"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC.*heif-convert"),
        (b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom", "a video"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL"),
        (b"%PDF-1.7", "PDF"),
        (bytes(128) + b"DICM", "DICOM"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"", "empty"),
    ],
)
def test_a_file_of_another_format_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "IMG_1.JPG").write_bytes(content)
    with pytest.raises(InputError, match=rf"IMG_1\.JPG.*{message}"):
        Folder.read(tmp_path)


@pytest.mark.parametrize("suffix", ["tif", "gif", "webp", "png"])
def test_further_pages_get_one_warning(tmp_path, caplog, suffix):
    pages = [Image.new("RGB", (4, 4), (12 * page,) * 3) for page in range(20)]
    for name in "ab":
        pages[0].save(tmp_path / f"{name}.{suffix}", save_all=True, append_images=pages[1:])
    folder = Folder.read(tmp_path, skip_unreadable=True)
    for samples in (folder.samples, samples_at(tmp_path, folder.paths)):
        samples.digest(np.arange(2))
    (message,) = caplog.messages
    assert f"a.{suffix} has 20 pages or frames" in message
    assert not folder.samples.read(0).any()


@pytest.mark.parametrize(("suffix", "options"), [("tif", {"tiffinfo": {254: 1}}), ("mpo", {})])
def test_a_preview_is_no_page(tmp_path, caplog, suffix, options):
    preview = Image.new("RGB", (4, 3))
    path = save(tmp_path / f"a.{suffix}", save_all=True, append_images=[preview], **options)
    Folder.read(path)
    assert not caplog.messages
