"""A camera's calibration file, in format 1."""

import os
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.features.cameras.lens import Intrinsics, Lens, Mount

# These bounds are wide guesses. They catch millimetres given for metres, and another camera's file.
Pixels = Annotated[int, Meta(ge=16, le=4096)]
Quarter = Literal[0, 90, 180, 270]
_Focal = Annotated[float, Meta(ge=10, le=20000)]
_Centre = Annotated[float, Meta(ge=0, le=4096)]
_Bend = Annotated[float, Meta(ge=-10, le=10)]
_Offset = Annotated[float, Meta(ge=-0.5, le=0.5)]
_Angle = Annotated[float, Meta(ge=-180, le=180)]
_OFF_CENTRE = 0.2  # of the picture. Numbers that belong to twice or half its size are further.


class _File(Struct):
    version: Literal[1]
    camera: str
    width: Pixels
    height: Pixels
    fx: _Focal
    fy: _Focal
    cx: _Centre
    cy: _Centre
    distortion: tuple[_Bend, _Bend, _Bend, _Bend, _Bend]
    mount_m: tuple[_Offset, _Offset, _Offset]
    mount_rpy_deg: tuple[_Angle, _Angle, _Angle]
    error_deg: Annotated[float, Meta(ge=0.01, le=20)]
    pan_zero_deg: _Angle = 0.0
    head_offsets_deg: tuple[float, float] | None = None
    rotation: Quarter = 0


def load_lens(path: str | os.PathLike[str], camera: str, rotation: int = 0) -> Lens:
    """Raises SetupError."""
    it = files.load(path, _File, "camera calibration")
    if it.camera != camera:
        raise SetupError(
            f'{files.describe("camera calibration", path)} is for the camera "{printable(it.camera)}", '
            f"not {camera}. Name that camera's own file, or run `robotd calibrate camera {camera}`."
        )
    if it.rotation != rotation:
        raise SetupError(
            f"{files.describe('camera calibration', path)} was made with a `rotation` of {it.rotation}, not "
            f"{rotation}. Take `calibration` out of the camera's table, and calibrate it again."
        )
    _require_centred(it, files.describe("camera calibration", path))
    intrinsics = Intrinsics(it.width, it.height, it.fx, it.fy, it.cx, it.cy, it.distortion)
    # A file that is silent about them was made with LeRobot's zeros. Only a fit gives a mount roll and yaw.
    fitted = camera == "head" and it.mount_rpy_deg[0] and it.mount_rpy_deg[2]
    offsets_deg = it.head_offsets_deg or ((0.0, 0.0) if fitted else None)
    mount = Mount(it.mount_m, it.mount_rpy_deg, it.pan_zero_deg)
    return Lens(intrinsics, mount, it.error_deg, True, offsets_deg, rotation=rotation)


def shifted(path: str | os.PathLike[str], shifts_deg: Sequence[float]) -> str | None:
    """A head camera's file, for when LeRobot's pan and tilt read this much less. None if it still holds."""
    lens = load_lens(path, "head", files.load(path, _File, "camera calibration").rotation)
    if lens.head_offsets_deg is None:
        return None
    pan, tilt = (round(a + b, 2) for a, b in zip(lens.head_offsets_deg, shifts_deg, strict=True))
    return encode_lens(replace(lens, head_offsets_deg=(pan, tilt)), "head").decode()


def encode_lens(lens: Lens, camera: str) -> bytes:
    """Raises SetupError for a lens that could not be loaded again."""
    document = {
        "version": 1,
        "camera": camera,
        **msgspec.structs.asdict(lens.intrinsics),
        "mount_m": lens.mount.position_m,
        "mount_rpy_deg": lens.mount.rpy_deg,
        "pan_zero_deg": lens.mount.pan_zero_deg,
        "error_deg": lens.error_deg,
    }
    if lens.head_offsets_deg:
        document["head_offsets_deg"] = lens.head_offsets_deg
    if lens.rotation:
        document["rotation"] = lens.rotation
    label = "The calibration is not credible"
    _require_centred(files.convert(document, _File, label), label)
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def _require_centred(it: _File, label: str) -> None:
    if max(abs(it.cx / it.width - 0.5), abs(it.cy / it.height - 0.5)) > _OFF_CENTRE:
        raise SetupError(
            f"{label}: `cx` and `cy` are ({it.cx:g}, {it.cy:g}), far from the middle of {it.width}x"
            f"{it.height}. Give pixels of that size of picture, or calibrate again."
        )
