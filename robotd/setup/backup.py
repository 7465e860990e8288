"""Servo settings as they were before set-up touched them (format version 1), and putting them back."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from firmware_limits import registers
from firmware_limits.floors import Floors
from firmware_limits.profile import LEAD_GAIN, is_led, profile
from robotd.body.calibration import MotorCalibration
from robotd.body.description import Description, Motor
from robotd.bus import packets
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable
from robotd.setup.chain import Chain, Table
from robotd.setup.home import Home

FOLDER = "servo-backups"
_RESTORED = range(7, registers.SETTINGS_LENGTH)  # not the id or baud rate: the chain must go on working
_Registers = Annotated[list[Annotated[int, Meta(ge=0, le=255)]], Meta(min_length=40, max_length=40)]


class Backup(Struct):
    version: Literal[1]
    servos: dict[str, _Registers]  # registers 0 to 39, by motor
    calibration: dict[str, MotorCalibration] | None = None  # the file that went with them


def new_name(home: Home) -> str:
    """Numbered, since a Pi's date may be wrong."""
    taken = [path.name.partition("-")[0] for path in (home.folder / FOLDER).glob("*.json")]
    number = 1 + max((int(text) for text in taken if text.isdecimal()), default=0)
    return f"{number:03}-{time.strftime('%Y-%m-%d')}.json"


def load(path: Path) -> Backup:
    return files.load(path, Backup, "servo backup")


def add(
    home: Home, name: str, tables: Mapping[str, Table], calibration: dict[str, MotorCalibration] | None = None
) -> Path:
    """The first record of a motor stands, so that a resumed set-up does not back up its own work."""
    path = home.folder / FOLDER / name
    backup = load(path) if path.exists() else Backup(1, {}, calibration)
    for motor, table in tables.items():
        backup.servos.setdefault(motor, list(table.settings))
    home.write(path, msgspec.json.format(msgspec.json.encode(backup), indent=0).decode() + "\n")
    return path


def check(backup: Backup, robot: Description, path: Path) -> None:
    if unknown := backup.servos.keys() - {motor.name for motor in robot.motors}:
        raise SetupError(
            f"{path} has {printable(min(unknown))}, which {robot.name} lacks. Name this robot's backup."
        )
    if not backup.servos:
        raise SetupError(f"{path} holds no servo. Name another backup.")


def put_back(chain: Chain, motor: Motor, settings: bytes) -> None:
    """The servo must be limp: a new offset would move it."""
    words = (*registers.TRAVEL, registers.POWER_UP_EFFORT, 24, 28, registers.OFFSET)
    values = {at: settings[at : at + 1 + (at in words)] for at in _RESTORED if at - 1 not in words}
    if motor.role == "wheel" and is_led(settings):
        # A daemon left it so. If that were saved, a restart would no longer bound a goal to one turn.
        led = profile(Floors(), None, settings[registers.PHASE], led=True)
        plain = profile(Floors(), (0, 4095), settings[registers.PHASE], LEAD_GAIN)
        values |= {it.address: it.value.to_bytes(it.size, "little") for it in plain if it not in led}
    chain.save(motor.id, values)
    chain.tell(motor.id, packets.RESET_TURNS)
