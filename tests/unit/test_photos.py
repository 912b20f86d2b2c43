"""What is kept of a file."""

import io
import struct
import zlib
from pathlib import Path

import pytest
from PIL import Image

from refund_agent.core.attachments import File, read_mailed_files
from refund_agent.intake.attachments import MAX_FILES, is_same_photo, picture_in
from tests.support.photos import photo, saved, scene

HEIC = (Path(__file__).parents[1] / "data" / "photo.heic").read_bytes()


def png_that_claims(width, height):
    data = bytearray(photo(size=(8, 8), kind="PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


COPIES = {
    "heic": lambda: HEIC,
    "png": lambda: photo(kind="PNG"),
    "webp": lambda: photo(kind="WEBP", quality=40),
    "poor jpeg": lambda: photo(quality=25),
    "cmyk": lambda: saved(scene().convert("CMYK")),
    "smaller": lambda: saved(scene().resize((480, 360))),
    "from a phone": lambda: saved(scene().resize((4032, 3024))),
}


@pytest.mark.parametrize("form", COPIES)
def test_a_copy_in_any_form_is_read_and_known_for_the_same_photo(form):
    copy = picture_in(COPIES[form]())
    assert max(Image.open(io.BytesIO(copy.jpeg)).size) == max(copy.width, copy.height) <= 1_568
    assert is_same_photo(copy.thumbnail, picture_in(photo()).thumbnail)
    assert not is_same_photo(copy.thumbnail, picture_in(photo(2)).thumbnail)


def test_a_photo_is_turned_upright_and_loses_its_metadata():
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "At 12 Mill Lane"  # orientation, description
    kept = picture_in(photo(exif=exif, comment="At 12 Mill Lane"))
    assert (kept.width, kept.height) == (900, 1200) and b"Mill Lane" not in kept.jpeg


@pytest.mark.parametrize(
    "data",
    [b"", b"%PDF-1.7", b"<svg onload='x()'/>", photo()[:4000], HEIC[:900], photo(kind="TIFF")],
    ids=["empty", "pdf", "svg", "cut jpeg", "cut heic", "tiff"],
)
def test_a_corrupt_or_unknown_file_is_unreadable(data):
    assert picture_in(data) is None


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_an_image_that_would_unpack_to_too_much_is_never_decoded(side, monkeypatch):
    data, decoded = png_that_claims(side, side), []
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", decoded.append)
    assert (picture_in(data), decoded) == (None, [])


def test_a_name_is_plain_text_with_no_folder():
    assert File.of("C:\\Users\\cara\\..\\torn\x1b\n.pdf", b"x").name.startswith("torn")
    assert File.of("a" * 5_000, b"x").name.isprintable() and File.of("", b"").name == "unnamed"


def test_of_too_many_files_in_a_mail_the_photo_is_kept_and_the_rest_counted():
    files = read_mailed_files([*[(f"{n}.txt", b"x") for n in range(30)], ("rug.jpg", photo())])
    assert (len(files), files[-1].name) == (MAX_FILES, "12 more files") and files[0].picture


def test_a_jpeg_of_endless_scans_is_unreadable():
    data = photo(progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    assert picture_in(data) and not picture_in(data[:-2] + last_scan * 200 + data[-2:])


def test_a_signatures_logo_is_shown_and_is_no_photo():
    [logo] = read_mailed_files([("logo.png", photo(size=(300, 80)))])
    assert logo.picture.jpeg and not logo.picture.thumbnail
