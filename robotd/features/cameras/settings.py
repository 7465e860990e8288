"""The config's `[cameras]` tables, and `[vision]`: where the vision service is."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

from robotd.body.description import Description
from robotd.common.errors import SetupError
from robotd.common.network import CHOICE, Network, exposure, is_web_address
from robotd.common.remote_service import RemoteService, checked
from robotd.common.schema import printable, suggest
from robotd.config.model import Config
from robotd.config.tables import Source
from robotd.envelope.robot import Robot
from robotd.features.cameras.aiming import carried
from robotd.features.cameras.lens import HAND_MOUNT, HEAD_MOUNT, Intrinsics, Lens
from robotd.features.cameras.lens_file import Pixels, load_lens

HEAD = "head"
# A guess, for a webcam whose field of view and bracket nobody has measured.
UNCALIBRATED_ERROR_DEG = 5.0


class CameraTable(Struct, frozen=True):
    source: str
    width: Pixels = 640
    height: Pixels = 480
    fps: Annotated[float, Meta(ge=1, le=120)] = 30
    calibration: str | None = None
    fov_deg: Annotated[float, Meta(ge=10, le=150)] = 70
    latency_ms: Annotated[float, Meta(ge=0, le=1000)] = 50
    timeout_s: Annotated[float, Meta(ge=0.2, le=30)] = 2
    keep_open: bool | None = None
    network: Network = "tls"


class CameraSettings(CameraTable, frozen=True, kw_only=True):
    """A table once it is checked: `source` is an absolute path or a URL, and `keep_open` is decided."""

    name: str
    lens: Lens

    @property
    def latency_s(self) -> float:
        """From exposure to the frame's time stamp."""
        return self.latency_ms / 1000

    @property
    def networked(self) -> bool:
        return not self.source.startswith("/")

    @property
    def exposure(self) -> str | None:
        """Why the stream may not be asked for. Any query may hold a key, except mjpg-streamer's own."""
        address, _, query = self.source.partition("?")
        if not self.networked or query in ("", "action=stream"):
            return None
        return exposure(address, self.network, "a key in its query", f"{CHOICE} in [cameras.{self.name}]")


class Keys(Struct):
    cameras: dict[str, CameraTable] = {}
    vision: RemoteService | None = None


def read(keys: Keys, source: Source) -> dict[str, object]:
    """No camera is opened."""
    cameras = load_cameras(keys.cameras, source.config.description, source.locate, source.label)
    robot = Robot(source.config)
    cameras = {name: replace(it, lens=carried(it.lens, robot, name)) for name, it in cameras.items()}
    source.warnings += camera_warnings(cameras)
    if vision := keys.vision and checked(keys.vision, source.folder, source.label):
        source.warnings += filter(
            None, (vision.exposure(url, "the pictures", "vision") for url in vision.urls)
        )
        source.secrets += filter(None, [vision.token_file])
    return {"cameras": cameras, "vision": vision}


def cameras_of(config: Config) -> dict[str, CameraSettings]:
    return config.table("cameras", dict[str, CameraSettings])


def load_cameras(
    tables: dict[str, CameraTable], robot: Description, locate: Callable[[str, str], Path], label: str
) -> dict[str, CameraSettings]:
    cameras: dict[str, CameraSettings] = {}
    for name, table in tables.items():
        key = f"cameras.{printable(name)}"
        if name not in (HEAD, *robot.arms):
            hint = suggest(name, (HEAD, *robot.arms))
            raise SetupError(f"{label}: `{key}` names neither the head nor an arm of {robot.name}. {hint}")
        networked = "://" in table.source
        if networked or re.match(r"[\w.-]+:[0-9]+(/|$)", table.source):  # or an address with no scheme
            _check_url(table.source, f"{label}: `{key}.source`")
        elif table.source.strip().isdecimal():
            raise SetupError(f"{label}: `{key}.source` is a number. Give a path from /dev/v4l/by-path/.")
        source = table.source if networked else str(locate(f"{key}.source", table.source))
        for other in cameras.values():
            if other.source == source:
                raise SetupError(
                    f"{label}: `cameras.{other.name}` and `{key}` have the same source. Give each its own."
                )
        if table.latency_ms >= 1000 * table.timeout_s:
            raise SetupError(
                f"{label}: `{key}.latency_ms` is so long that no new picture could come within `timeout_s`. "
                "Raise that."
            )
        if table.calibration is None:
            intrinsics = Intrinsics.ideal(table.width, table.height, table.fov_deg)
            lens = Lens(intrinsics, HEAD_MOUNT if name == HEAD else HAND_MOUNT, UNCALIBRATED_ERROR_DEG)
        else:
            lens = load_lens(locate(f"{key}.calibration", table.calibration), name)
        # A USB camera takes a second to open and to find its exposure. A stream is already running.
        keep_open = not networked if table.keep_open is None else table.keep_open
        resolved = replace(table, source=source, keep_open=keep_open)
        cameras[name] = CameraSettings(**asdict(resolved), name=name, lens=lens)
    return cameras


def camera_warnings(cameras: dict[str, CameraSettings]) -> list[str]:
    warnings = []
    for name, camera in cameras.items():
        if re.fullmatch(r"/dev/video\d+", camera.source):
            warnings.append(
                f"`cameras.{name}.source` is {camera.source}, which may be another camera after a boot. "
                "Use its name in /dev/v4l/by-path/."
            )
        if camera.exposure:
            warnings.append(camera.exposure)
        known = camera.lens.intrinsics
        if not (camera.networked or known.resized(camera.width, camera.height)):
            warnings.append(
                f"`cameras.{name}` asks for {camera.width}x{camera.height}, and was calibrated at "
                f"{known.width}x{known.height}. It can place nothing until they have the same shape."
            )
    return warnings


def _check_url(text: str, what: str) -> None:
    if not (is_web_address(text) and re.fullmatch(r"[!-~]+", text)):
        raise SetupError(
            f"{what} is not the address of an MJPEG stream. Give http://HOST:PORT/PATH or https://..., "
            "with no spaces, user or password; or a path from /dev/v4l/by-path/."
        )
