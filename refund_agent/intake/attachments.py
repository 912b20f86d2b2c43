"""A file that came with a ticket. An image is made small and stripped of its metadata. Of any other
file only the name is kept."""

import io
import mimetypes
import threading
import warnings
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_FILES = 20
MAX_FILE_BYTES = 25 * 2**20
LONGEST_SIDE_PIXELS = 1_568  # about 2,400 tokens for a photo
# More than a phone's 50 megapixels. A plain JPEG is decoded at a fraction of its size, so it may
# have more.
MAX_DECODED_PIXELS = 52_000_000
MAX_IMAGE_BYTES = 1_000_000  # so that it fits in one call to Temporal, and to any model
MAX_SCANS = 100  # of a progressive JPEG, each of which goes over every pixel; ten is usual
_JPEG_SCAN = b"\xff\xda"
THUMBNAIL_SIDE = 24
# How far each grey cell of a thumbnail may move, out of 255, when a photo is saved again.
SAME_WITHIN = 10
_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "HEIF")
_ONE_AT_A_TIME = threading.Lock()  # with the limit on pixels, this caps the memory


class Picture(NamedTuple):
    jpeg: bytes
    width: int
    height: int
    thumbnail: bytes | None  # by which a copy is recognised; None if it is only decoration
    content_type: str  # of the file as it came


def picture_in(data: bytes) -> Picture | None:
    """None for a corrupt image, one past the limits, or another kind of file. It is slow."""
    import pi_heif
    from PIL import Image

    if len(data) > MAX_FILE_BYTES:
        return None
    pi_heif.register_heif_opener()
    try:
        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
            is_endless = image.info.get("progressive") and data.count(_JPEG_SCAN) > MAX_SCANS
            return None if is_endless else _shrunk(image)
    except Exception:  # a decoder may raise nearly anything on a corrupt file
        return None


def type_by_name(name: str) -> str:
    return mimetypes.types_map.get(
        "." + name.rpartition(".")[2].lower(), "application/octet-stream"
    )


def is_same_photo(thumbnail: bytes, other: bytes) -> bool:
    return all(abs(a - b) <= SAME_WITHIN for a, b in zip(thumbnail, other, strict=True))


def _shrunk(image: "Image") -> Picture | None:
    from PIL import Image, ImageOps

    content_type = "image/jpeg" if image.format == "MPO" else Image.MIME[image.format or ""]
    if image.width * image.height > MAX_DECODED_PIXELS and image.info.get("progressive"):
        return None
    image.draft("RGB", (LONGEST_SIDE_PIXELS // 2, LONGEST_SIDE_PIXELS // 2))
    if image.width * image.height > MAX_DECODED_PIXELS:
        return None
    image.thumbnail((LONGEST_SIDE_PIXELS, LONGEST_SIDE_PIXELS))
    upright = ImageOps.exif_transpose(image).convert("RGBA")
    plain = Image.new("RGB", upright.size, "white")  # a new image has no metadata
    plain.paste(upright, mask=upright)
    thumbnail = plain.convert("L").resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX)
    for quality in (85, 60, 25):
        plain.save(saved := io.BytesIO(), "JPEG", quality=quality)
        if saved.tell() <= MAX_IMAGE_BYTES:
            break
    return Picture(saved.getvalue(), *plain.size, thumbnail.tobytes(), content_type)
