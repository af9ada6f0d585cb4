import io
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from fruitjet.core import decoding, images
from fruitjet.core.errors import SourceError, TooLargeError
from fruitjet.core.images import decode_image, holds_picture, list_images, read_header, read_image

pytestmark = pytest.mark.filterwarnings("ignore:Corrupt EXIF")  # pytest undoes the product's own filter

# Six flat blocks, so that every turn and mirror differs and JPEG keeps the colours.
BLOCKS = [[(250, 10, 10), (10, 250, 10), (10, 10, 250)], [(250, 250, 10), (10, 10, 10), (130, 130, 130)]]
RGB = np.array(BLOCKS, np.uint8).repeat(16, axis=0).repeat(16, axis=1)
BGR = RGB[..., ::-1]
GREY = RGB[..., 1]

# How a camera stores an upright scene under each EXIF orientation.
STORED = {
    1: RGB,
    2: RGB[:, ::-1],
    3: np.rot90(RGB, 2),
    4: RGB[::-1],
    5: RGB.transpose(1, 0, 2),
    6: np.rot90(RGB),
    7: np.rot90(RGB, 2).transpose(1, 0, 2),
    8: np.rot90(RGB, -1),
}


def encode(picture, form, **options):
    file = io.BytesIO()
    quality = {"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True}}.get(form, {})
    picture.save(file, form, **quality, **options)
    return file.getvalue()


def orientation(code):
    return b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 274, 3, 1, code, 0)


def assert_shows(image, expected):
    assert (image.dtype, image.shape) == (np.uint8, expected.shape)
    assert image.flags.c_contiguous
    assert image.flags.writeable
    assert np.abs(image.astype(int) - expected).max() <= 4


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("code", STORED)
def test_a_turned_photo_comes_upright_and_its_header_agrees(tmp_path, form, code):
    tag = {"tiffinfo": {274: code}} if form == "TIFF" else {"exif": orientation(code)}
    path = tmp_path / "photo.jpg"  # the wrong suffix for all but one
    path.write_bytes(encode(Image.fromarray(STORED[code].copy()), form, **tag))
    assert_shows(read_image(path), BGR)
    header = read_header(path)
    assert (header.upright, header.stored) == ((32, 48), STORED[code].shape[:2])


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize("exif", [orientation(0), orientation(9), orientation(6)[:20], b"Exif\0\0junkjunk"])
def test_meaningless_exif_leaves_the_photo_as_stored(form, exif):
    assert_shows(decode_image(encode(Image.fromarray(RGB), form, exif=exif)), BGR)


@pytest.mark.parametrize(
    ("mode", "form"), [("RGB", "BMP"), ("RGBA", "PNG"), ("RGBA", "WEBP"), ("CMYK", "JPEG"), ("CMYK", "TIFF")]
)
def test_colour_modes(mode, form):
    assert_shows(decode_image(encode(Image.fromarray(RGB).convert(mode), form)), BGR)


def test_palette_with_and_without_a_transparent_entry():
    picture = Image.fromarray(RGB).quantize(6)
    assert_shows(decode_image(encode(picture, "PNG")), BGR)
    expected = BGR.copy()
    expected[:16, :16] = 255
    assert_shows(decode_image(encode(picture, "PNG", transparency=picture.getpixel((0, 0)))), expected)


@pytest.mark.parametrize(("mode", "form"), [("L", "JPEG"), ("L", "PNG"), ("LA", "PNG")])
def test_grey(mode, form):
    assert_shows(decode_image(encode(Image.fromarray(GREY).convert(mode), form)), np.dstack([GREY] * 3))


def test_transparency_lies_over_white():
    rgba = np.array([[(0, 200, 0, 0), (200, 0, 0, 128), (0, 0, 200, 255)]], np.uint8)
    expected = np.array([[(255, 255, 255), (127, 127, 227), (200, 0, 0)]])
    assert_shows(decode_image(encode(Image.fromarray(rgba), "PNG")), expected)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("pixels", [GREY, BGR, np.dstack([BGR, np.full_like(GREY, 255)])], ids=["grey", "rgb", "rgba"])
def test_16_bits_are_scaled_rather_than_clipped(suffix, pixels):
    data = cv2.imencode(suffix, pixels.astype(np.uint16) * 257)[1].tobytes()
    assert_shows(decode_image(data), np.dstack([GREY] * 3) if pixels.ndim == 2 else BGR)


def test_floating_point_grey_runs_from_0_to_1():
    data = encode(Image.fromarray(GREY / np.float32(255)), "TIFF")
    assert_shows(decode_image(data), np.dstack([GREY] * 3))


@pytest.mark.parametrize(
    ("mode", "form"), [("RGB", "JPEG"), ("CMYK", "JPEG"), ("RGB", "PNG"), ("RGBA", "PNG"), ("LA", "PNG"), ("P", "PNG")]
)
def test_a_large_photo_is_decoded_in_place_to_the_same_pixels(mode, form, monkeypatch):
    data = encode(Image.fromarray(STORED[6].copy()).convert(mode), form, exif=orientation(6))
    expected = decode_image(data)
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", 0)
    monkeypatch.setattr(decoding, "_STRIP_PIXELS", 5 * 32)
    monkeypatch.setattr(decoding, "_STRIP_COLUMNS", 5)
    assert_shows(decode_image(io.BytesIO(data)), expected)
    with pytest.raises(SourceError, match="cut short"):
        decode_image(data[:-30])


def test_a_memory_limit_allows_a_costly_format_fewer_pixels():
    picture, limit = Image.fromarray(RGB), 4 * 32 * 48
    assert_shows(decode_image(encode(picture, "JPEG"), max_bytes=limit), BGR)
    for kind, data in {"WEBP": encode(picture, "WEBP"), "progressive": encode(picture, "JPEG", progressive=1)}.items():
        with pytest.raises(TooLargeError, match=kind):
            decode_image(data, max_bytes=limit)


def test_a_photo_that_would_not_fit_in_a_2_gb_board_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_MAX_DECODING_BYTES", 600_000_000)
    data = encode(Image.fromarray(RGB), "JPEG", progressive=1)
    size = data.index(b"\xff\xc2") + 5
    (tmp_path / "a.jpg").write_bytes(data[:size] + struct.pack(">HH", 9000, 12000) + data[size + 4 :])
    with pytest.raises(TooLargeError, match=r"a\.jpg has more than 60 megapixels.*progressive JPEG"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("size", [(65_536, 1), (1, 65_536)])
def test_a_very_long_picture_is_refused(size):
    with pytest.raises(TooLargeError, match="65535 pixels"):
        decode_image(png_claiming(*size))


@pytest.mark.parametrize("large_pixels", [0, decoding._LARGE_PIXELS])
def test_a_phone_s_heic_comes_upright(large_pixels, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_LARGE_PIXELS", large_pixels)
    # STORED[6] at four times the size. As in a phone's, its turn is in both the container and the EXIF.
    path = Path(shutil.copy(Path(__file__).with_name("turned.heic"), tmp_path / "IMG_0001.HEIC"))
    image = read_image(path)
    assert read_header(path).upright == image.shape[:2] == (128, 192)
    assert np.abs(image[32::64, 32::64].astype(int) - BGR[8::16, 8::16]).max() < 12
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SourceError, match="cut short"):
        read_image(path)


def test_avif_from_another_encoder(program, tmp_path):
    Image.fromarray(RGB).resize((192, 128), Image.NEAREST).save(tmp_path / "a.png")
    subprocess.check_call(
        [program("ffmpeg"), *["-v", "error", "-i", "a.png", "-crf", "5", "-cpu-used", "8", "a.avif"]], cwd=tmp_path
    )
    assert np.abs(read_image(tmp_path / "a.avif")[32::64, 32::64].astype(int) - BGR[8::16, 8::16]).max() < 12


def test_a_gif_gives_its_first_picture_and_is_a_photo_unless_it_moves(tmp_path):
    first = Image.fromarray(RGB).quantize(6)
    first.save(tmp_path / "still.gif")
    first.save(tmp_path / "moving.gif", save_all=True, append_images=[first.rotate(180)])
    for name in ("still.gif", "moving.gif"):
        assert_shows(read_image(tmp_path / name), BGR)
        assert holds_picture(tmp_path / name) == (name == "still.gif")


def test_a_phones_multi_picture_file_gives_its_first_picture():
    # Built by hand, since the board's Pillow cannot write one.
    first, second = (
        encode(Image.fromarray(STORED[6].copy()), "JPEG", exif=orientation(6)),
        encode(Image.new("RGB", (8, 8)), "JPEG"),
    )
    tags = struct.pack("<HHI4sHHIIHHII", 0xB000, 7, 4, b"0100", 0xB001, 4, 1, 2, 0xB002, 7, 32, 50)
    length = len(first) + 90
    entries = struct.pack("<IIIIIIII", 0x20030000, length, 0, 0, 0x020002, len(second), length - 10, 0)
    index = b"MPF\0II*\0" + struct.pack("<IH", 8, 3) + tags + bytes(4) + entries
    data = first[:2] + b"\xff\xe2" + struct.pack(">H", len(index) + 2) + index + first[2:] + second
    assert Image.open(io.BytesIO(data)).format == "MPO"
    assert_shows(decode_image(data), BGR)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "BMP", "TIFF", "WEBP"])
def test_a_photo_cut_short_anywhere_is_refused_by_name(tmp_path, form):
    noise = np.random.RandomState(0).randint(0, 256, (64, 64, 3), np.uint8)
    data = encode(Image.fromarray(noise), form)
    for length in (0, 3, 12, 40, 200, len(data) // 2, len(data) - 200):
        (tmp_path / "cut.jpg").write_bytes(data[:length])
        with pytest.raises(SourceError, match=r"cut\.jpg is (damaged or cut short|not a JPEG)"):
            read_image(tmp_path / "cut.jpg")


def test_a_missing_photo_is_named(tmp_path):
    with pytest.raises(SourceError, match=r"gone\.jpg: No such file"):
        read_image(tmp_path / "gone.jpg")


def png_claiming(width, height):
    data = encode(Image.new("L", (1, 1)), "PNG")
    chunk = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:]


def test_the_pixel_limit_is_exact():
    data = encode(Image.fromarray(RGB), "PNG")
    assert_shows(decode_image(data, max_pixels=32 * 48), BGR)
    with pytest.raises(TooLargeError):
        decode_image(data, max_pixels=32 * 48 - 1)


def test_large_photos_are_accepted_or_refused_with_no_warning_from_pillow(tmp_path):
    for name, size in {"a": (12000, 9000), "b": (13000, 10000), "c": (60000, 60000)}.items():
        (tmp_path / f"{name}.png").write_bytes(png_claiming(*size))
    script = """
import pathlib
from fruitjet.core import decoding
from fruitjet.core.errors import TooLargeError
from fruitjet.core.images import read_header, read_image
print(read_header(pathlib.Path("a.png")).upright)
for name in ("b.png", "c.png"):
    try:
        read_image(pathlib.Path(name))
    except TooLargeError as error:
        print(error)
"""
    # A process of its own, since pytest replaces the warning filters.
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.STDOUT)
    refusals = [f"{name}.png has more than 120 megapixels. Scale it down." for name in "bc"]
    assert output.decode().splitlines() == ["9000x12000", *refusals]


def test_listing_skips_system_files_and_follows_links_once(tmp_path):
    folder = tmp_path / ".hidden-parent" / "photos"
    photos = ["B.JPG", "a.jpeg", "folder.jpg/c.png"]
    strays = ["._a.jpeg", ".DS_Store", "Thumbs.db", "desktop.ini", "a.xmp", "__MACOSX/a.jpeg", "@eaDir/a.jpg/small.jpg"]
    for name in [*photos, *strays, ".thumbnails/a.png", "$RECYCLE.BIN/a.jpg", "../elsewhere/d.webp"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "linked").symlink_to(folder.parent / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert list_images(folder) == [folder / name for name in [*photos, "linked/d.webp"]]


def test_photos_are_read_whatever_another_library_did_to_pillow(tmp_path, monkeypatch):
    Image.new("RGB", (3, 2), "red").save(tmp_path / "red.png")
    (tmp_path / "notes.png").write_text("no picture")
    monkeypatch.delattr(Image, "open")
    assert read_image(tmp_path / "red.png").tolist() == [[[0, 0, 255]] * 3] * 2
    with pytest.raises(SourceError, match="is not a JPEG"):
        read_image(tmp_path / "notes.png")
