"""What one run of set-up knows, and what it leaves for the next (format version 1) if it is cut short."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from robotd.body.calibration_file import load_calibration
from robotd.body.description import Description
from robotd.body.zeros import Zero
from robotd.body.zeros_file import ZEROS
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.setup import backup, config_file
from robotd.setup.calibrate import Calibration
from robotd.setup.home import Home
from robotd.setup.owner import Owner, confirm

PROGRESS, CALIBRATION = "setup-progress.json", "calibration.json"


@dataclass(frozen=True)
class SetupOptions:
    """What the command line has settled. The rest is asked."""

    adapters: Sequence[str] = ()
    buses: Mapping[str, str] = field(default_factory=dict)
    robot: str | None = None
    calibration: str | Path | Mapping[str, Path] | None = None  # "record", "servos", or files
    network: str | None = None
    grant: str | None = None
    track_m: float | None = None
    release: bool = False
    wheel_radius_m: float | None = None
    mount: str | None = None
    servo_variant: str | None = None
    battery: str | None = None


class Progress(msgspec.Struct):
    version: Literal[1]
    backup: str
    robot: str | None = None
    to_number: list[str] = []
    recorded: Calibration = {}  # finished parts, not yet in the servos
    recorded_over: dict[str, int] = {}  # the offset that each of those servos had
    zeros: dict[str, Zero] = {}  # of the recorded parts, from the poses that were held


class Session:
    def __init__(self, home: Home, owner: Owner, given: SetupOptions) -> None:
        self.home, self.owner, self.given = home, owner, given
        self.before: dict[str, Any] = config_file.read(home.config) if os.path.lexists(home.config) else {}
        self.progress = Progress(1, "")

    def forget(self) -> None:
        (self.home.folder / PROGRESS).unlink(missing_ok=True)

    def recall(self) -> None:
        path = self.home.folder / PROGRESS
        self.progress = Progress(1, backup.new_name(self.home))
        if not path.exists():
            return
        try:
            saved = files.load(path, Progress, "set-up progress")
        except SetupError as error:
            self.owner.say(f"{error} Starting over.", "warn")
            return
        if self.given.robot in (None, saved.robot) and confirm(
            self.owner, "resume", "An earlier set-up was not finished. Carry on from there?", True
        ):
            self.progress = saved
        self.progress.backup = Path(saved.backup).name  # it alone knows what the servos first held

    def remember(self) -> None:
        self.home.write(self.home.folder / PROGRESS, msgspec.json.encode(self.progress).decode() + "\n")

    @property
    def zeros_path(self) -> Path:
        return files.resolve(str(self.before.get("zeros", ZEROS)), self.home.folder, "`zeros`")

    def old_calibration(self, robot: Description) -> Calibration | None:
        with contextlib.suppress(SetupError):
            paths = config_file.calibration_files(self.home.config)
            return load_calibration(paths.get("", paths), robot)
        return None
