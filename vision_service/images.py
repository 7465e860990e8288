"""A stranger's bytes into an upright RGB picture, with its size checked before any pixel is decoded."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image

from vision_service.errors import Problem

MIN_SIDE_PX = 16
MAX_ASPECT = 20
# A decoder walks the whole picture once for each scan. Encoders write about ten.
MAX_JPEG_SCANS = 64
_FORMATS = {b"\xff\xd8\xff": "JPEG", b"\x89PNG": "PNG"}
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow warns of large pictures and of bad metadata. The first are refused here, and the second is ignored.
warnings.filterwarnings("ignore", module=r"PIL\.")


def decode(data: bytes, max_pixels: int) -> Image.Image:
    if not data:
        raise Problem("request.invalid", "The picture is empty. Send a JPEG or PNG.")
    kind = next((kind for start, kind in _FORMATS.items() if data.startswith(start)), None)
    if kind is None:
        raise Problem("image.format", "The picture is neither JPEG nor PNG. Convert it to one of them.")
    if kind == "JPEG" and data.count(b"\xff\xda") > MAX_JPEG_SCANS:
        raise Problem("image.too_large", f"The JPEG has over {MAX_JPEG_SCANS} scans. Save it as baseline.")
    try:
        image = Image.open(io.BytesIO(data), formats=[kind])
        _check_size(image.size, max_pixels)
        if kind == "JPEG" and not image.info.get("progressive"):
            image = Image.open(io.BytesIO(_without_end(data, len(image.getbands()))), formats=[kind])
        image.load()
        return _upright(image)
    except Image.DecompressionBombError:
        raise Problem("image.too_large", f"The picture has over {max_pixels} pixels. Shrink it.") from None
    except (Problem, MemoryError):
        raise
    except Exception:  # which errors Pillow lets out for damage changes with its version
        raise Problem("image.corrupt", f"The {kind} is damaged or cut short. Send it again, whole.") from None


def _without_end(jpeg: bytes, bands: int) -> bytes:
    """libjpeg paints the rest grey at an early end marker. With none, it fails where the data runs out."""
    scan = jpeg.rfind(b"\xff\xda")
    end = jpeg.find(b"\xff\xd9", scan)
    if end < 0 or jpeg[scan + 4 : scan + 5] != bytes([bands]):  # A scan for each band needs its marker.
        return jpeg
    return jpeg[:end] + bytes(16)  # The decoder reads a few bytes ahead.


def _check_size(size: tuple[int, int], max_pixels: int) -> None:
    shown = f"The picture is {size[0]} by {size[1]} pixels"
    if size[0] * size[1] > max_pixels:
        raise Problem("image.too_large", f"{shown}; the limit is {max_pixels} in all. Shrink it.")
    if min(size) < MIN_SIDE_PX or max(size) > MAX_ASPECT * min(size):
        raise Problem(
            "request.invalid",
            f"{shown}. Each side must be at least {MIN_SIDE_PX}, and at most {MAX_ASPECT} times the other.",
        )


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also writes the other tags back, and fails on any of the wrong type."""
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    return _rgb(image) if turn is None else _rgb(image).transpose(turn)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:  # or colours hidden under the transparency would count as seen
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
