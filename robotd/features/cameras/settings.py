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
from robotd.features.cameras.lens import HAND_MOUNT, Intrinsics, Lens, drawn_mount
from robotd.features.cameras.lens_file import Pixels, Quarter, load_lens
from robotd.features.cameras.names import HEAD, carriers

CSI = "csi:"  # then the number of a Raspberry Pi's ribbon camera
# A guess, for a webcam whose field of view and bracket nobody has measured.
UNCALIBRATED_ERROR_DEG = 5.0


class CameraTable(Struct, frozen=True):
    source: str
    width: Pixels = 640
    height: Pixels = 480
    fps: Annotated[float, Meta(ge=1, le=120)] = 30
    calibration: str | None = None
    fov_deg: Annotated[float, Meta(ge=10, le=150)] = 43  # of a C920, which XLeRobot's parts list names
    rotation: Quarter = 0
    latency_ms: Annotated[float, Meta(ge=0, le=1000)] = 50
    timeout_s: Annotated[float, Meta(ge=0.2, le=30)] = 2
    keep_open: bool | None = None
    network: Network = "tls"


class CameraSettings(CameraTable, frozen=True, kw_only=True):
    """A table once it is checked: `source` is no relative path, and `keep_open` is decided.

    `width` and `height` are the sensor's, before the `rotation`.
    """

    name: str
    lens: Lens

    @property
    def latency_s(self) -> float:
        """From exposure to the frame's time stamp."""
        return self.latency_ms / 1000

    def turned(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.rotation % 180 else (width, height)

    @property
    def networked(self) -> bool:
        return not self.source.startswith(("/", CSI))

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
    cameras = {
        name: replace(it, lens=carried(it.lens, robot, carriers(robot.body)[name]))
        for name, it in cameras.items()
    }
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
    names = carriers(robot)
    for name, table in tables.items():
        key = f"cameras.{printable(name)}"
        if name not in names:
            hint = suggest(name, names)
            raise SetupError(f"{label}: `{key}` names neither the head nor an arm of {robot.name}. {hint}")
        networked = "://" in table.source
        ribbon = re.fullmatch(f"{CSI}[0-9]", table.source)
        if not ribbon and re.fullmatch(r"(?i)csi[: ]*[0-9]*", table.source):
            raise SetupError(f'{label}: `{key}.source` is no ribbon camera. Write "{CSI}0" or "{CSI}1".')
        schemeless = not ribbon and re.match(r"[\w.-]+:[0-9]+(/|$)", table.source)
        if networked or schemeless:
            _check_url(table.source, f"{label}: `{key}.source`")
        elif table.source.strip().isdecimal():
            raise SetupError(f"{label}: `{key}.source` is a number. Give a path from /dev/v4l/by-path/.")
        source = table.source if networked or ribbon else str(locate(f"{key}.source", table.source))
        for other in cameras.values():
            both = f"{label}: `cameras.{other.name}` and `{key}`"
            if other.source == source:
                raise SetupError(f"{both} have the same source. Give each its own.")
            if names[other.name] == names[name]:
                raise SetupError(f"{both} are two names for one camera. Keep one.")
        if table.latency_ms >= 1000 * table.timeout_s:
            raise SetupError(
                f"{label}: `{key}.latency_ms` is so long that no new picture could come within `timeout_s`. "
                "Raise that."
            )
        # LeRobot gives a turned camera's size as it is afterwards. No sensor is taller than it is wide.
        width, height = table.width, table.height
        if table.rotation % 180:
            width, height = max(width, height), min(width, height)
        if table.calibration is None:
            ideal = Intrinsics.ideal(width, height, table.fov_deg)
            if table.rotation % 180:
                ideal = Intrinsics(height, width, ideal.fy, ideal.fx, ideal.cy, ideal.cx)
            mount = drawn_mount(robot.head) if names[name] == HEAD else HAND_MOUNT
            lens = Lens(ideal, mount, UNCALIBRATED_ERROR_DEG, rotation=table.rotation)
        else:
            lens = load_lens(locate(f"{key}.calibration", table.calibration), name, table.rotation)
        # A camera takes a second to open and to find its exposure, but an open one takes up USB's bandwidth,
        # which seldom has room for three. A stream is already running.
        keep_open = not networked and names[name] == HEAD if table.keep_open is None else table.keep_open
        resolved = replace(table, source=source, keep_open=keep_open, width=width, height=height)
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
        if not (camera.networked or known.resized(*camera.turned(camera.width, camera.height))):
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
