"""For `robotd setup`: the cameras that are plugged in, and how bright each one's picture is."""

import os
import re
import shutil
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from robotd.body.description import Description
from robotd.common.errors import SetupError
from robotd.features.cameras import opencv, v4l2
from robotd.features.cameras.names import HEAD, carriers
from robotd.features.cameras.settings import CSI, CameraTable, load_cameras
from robotd.features.cameras.sources import SourceError, open_source

BY_PATH = Path("/dev/v4l/by-path")
_LEKIWI_ROTATIONS = {"front": 180, "wrist": 90}  # as LeRobot has its stock cameras


def attached() -> dict[str, str]:
    """Each colour camera's source, and what it calls itself. A RealSense has one such device."""
    found: dict[str, tuple[str, str]] = {}
    for path in sorted(BY_PATH.glob("*usb*")):
        if v4l2.formats(str(path)) & v4l2.COLOUR:
            with suppress(OSError):  # udev gives each device two names
                found.setdefault(os.path.realpath(path), (str(path), v4l2.name(str(path))))
    cameras = dict(found.values())
    if lister := shutil.which("rpicam-vid"):
        listed = subprocess.run([lister, "--list-cameras"], capture_output=True, text=True).stdout
        ribbons = re.findall(r"^(\d) : (\w+) (?!.*/usb@)", listed, re.MULTILINE)
        cameras |= {f"{CSI}{number}": sensor for number, sensor in ribbons}
    return cameras


def places(robot: Description, taken: list[str]) -> dict[str, tuple[str, int]]:
    """The names that are still free, each with its place in words and its usual rotation."""
    names, lone = carriers(robot), len(robot.arms) == 1
    words = {HEAD: "the head's camera"} if robot.head else {"front": "the camera that looks ahead"}
    words |= (
        {"wrist": "the wrist's camera"} if lone else {arm: f"the {arm} wrist's camera" for arm in robot.arms}
    )
    rotations = _LEKIWI_ROTATIONS if robot.name == "lekiwi" else {}
    used = {names.get(name) for name in taken}
    return {name: (place, rotations.get(name, 0)) for name, place in words.items() if names[name] not in used}


def brightness(source: str, robot: Description) -> float:
    """From 0 to 255. It is open only meanwhile, since USB may not carry every camera at once."""
    settings = load_cameras({HEAD: CameraTable(source)}, robot, lambda _, text: Path(text), "set-up")[HEAD]
    try:
        with closing(open_source(settings)) as camera:
            pixels = opencv.decode(camera.read()[0], grey=True)
    except SourceError as error:
        raise SetupError(f"The camera {source} {error}.") from None
    if pixels is None:
        raise SetupError(f"The camera {source} sent a damaged picture.")
    return float(pixels.mean())
