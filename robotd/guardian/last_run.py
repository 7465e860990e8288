"""The wiring of a daemon that has not left its robot at rest, kept for a halt whose config is unreadable.

It cannot be in `state_dir`, which only the config can name. It is found from the config's path alone.
"""

import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import NamedTuple

from robotd.guardian.halt import Servo


class LastRun(NamedTuple):
    buses: dict[str, str]
    servos: list[Servo]
    pose_lost_path: str


def _path(config_path: str | Path) -> Path:
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    config = Path(os.path.expanduser(config_path))  # noqa: PTH111
    # The config itself may have been a link, and be gone.
    whole = os.fsencode(Path(os.path.realpath(config.parent), config.name))
    return Path(home, "robotd", "running", f"{zlib.crc32(whole):08x}.json")


def remember(config_path: str, run: LastRun) -> None:
    """Only for whoever holds the ports. Raises OSError."""
    path = _path(config_path)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.with_suffix(".new").open("w") as file:
        json.dump(run._asdict(), file)
        file.flush()
        os.fsync(file.fileno())  # the servos have a supply of their own, and turn on through a power cut
    path.with_suffix(".new").replace(path)


def recall(config_path: Path) -> LastRun | None:
    """None if there is none, or if it is damaged: the config may still do."""
    try:
        found = json.loads(_path(config_path).read_bytes())
        buses = {str(name): str(device) for name, device in found["buses"].items()}
        servos = [Servo(str(name), str(bus), int(id), str(role)) for name, bus, id, role in found["servos"]]
        bytes(servo.id for servo in servos)  # each must fit in a packet
        return LastRun(buses, servos, str(found["pose_lost_path"]))
    except (OSError, ValueError, TypeError, LookupError, AttributeError):
        return None


def forget(config_path: str | Path) -> None:
    """Only for whoever holds the ports, and has confirmed every servo at rest."""
    with contextlib.suppress(OSError):
        _path(config_path).unlink()


def mark_pose_lost(path: str) -> None:
    """A folder that cannot take this file cannot take a saved state either, and enabling is refused."""
    with contextlib.suppress(OSError):
        Path(path).touch(0o600, exist_ok=False)
