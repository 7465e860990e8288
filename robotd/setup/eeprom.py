"""Writing a calibration and the floors into the servos' EEPROM: all of them, or none."""

import contextlib
import json
from collections.abc import Callable, Mapping

import msgspec

from firmware_limits import registers, writes
from firmware_limits.floors import Floors
from firmware_limits.jaws import lever_m
from firmware_limits.motor import variant_of
from firmware_limits.profile import POSITION_GAIN, POSITION_MODE, profile
from robotd.body.calibration import MotorCalibration
from robotd.body.description import Description, Motor
from robotd.bus import packets
from robotd.common.errors import SetupError
from robotd.common.text import decode_text
from robotd.setup.backup import put_back
from robotd.setup.chain import Chain, Table
from robotd.setup.home import Home
from robotd.setup.owner import Owner, uninterrupted
from robotd.setup.session import CALIBRATION


def go_limp(owner: Owner, chains: Mapping[str, Chain], tables: Mapping[Motor, Table], allowed: bool) -> None:
    holding = [motor for motor, table in tables.items() if table.feedback.torque]
    for motor in holding:
        if motor.role == "wheel":
            chains[motor.bus].release(motor.id)
    if not allowed and any(motor.role != "wheel" for motor in holding):
        if not owner.attended:
            raise SetupError(
                "The servos hold the arms up, and must go limp. Rest the arms, and add --release."
            )
        owner.wait(
            "release", "The servos must go limp now. Support the arms, and take what the grippers hold."
        )
    for motor in holding:
        chains[motor.bus].release(motor.id)


def read_all(robot: Description, chains: Mapping[str, Chain]) -> dict[Motor, Table]:
    return {motor: chains[motor.bus].table(motor.id) for motor in robot.motors}


def examine_all(robot: Description, chains: Mapping[str, Chain]) -> dict[Motor, Table]:
    """As `read_all`, and with each servo's heat, supply and faults known."""
    for bus, chain in chains.items():
        chain.examine(motor.id for motor in robot.motors if motor.bus == bus)
    return {motor: chains[motor.bus].watch(motor.id) for motor in robot.motors}


def write_calibration(home: Home, calibration: Mapping[str, MotorCalibration]) -> None:
    path, text = home.folder / CALIBRATION, json.dumps(msgspec.to_builtins(calibration), indent=4) + "\n"
    with contextlib.suppress(OSError):
        if path.is_file() and (old := decode_text(path.read_bytes(), "replace")) != text:
            home.write(path.with_name(f"{CALIBRATION}.bak"), old)
    home.write(path, text)


def _values(
    motor: Motor, table: Table, entry: MotorCalibration | None, floors: Floors, stated: str | None
) -> dict[int, bytes]:
    values, travel, variant = {}, None, variant_of(table.settings, stated)
    if entry and motor.role != "wheel":
        travel = (entry.range_min, entry.range_max)
        values[registers.OFFSET] = writes.word(writes.from_signed(entry.homing_offset, 11))
    for setting in profile(floors, travel, table.data[registers.PHASE], variant.position_gain(POSITION_GAIN)):
        values[setting.address] = setting.value.to_bytes(setting.size, "little")
    # A wheel that restarts, and then hears a command meant for before, goes at most one turn in this mode.
    values[registers.MODE] = bytes([POSITION_MODE])
    # What a servo that restarts, or is driven by another program, starts out with.
    effort = floors.max_effort_pct * 10 * variant.duty_share
    if motor.role == "gripper":
        effort = min(
            effort,
            variant.duty_for_torque(
                floors.max_grip_force_n * lever_m(travel or (0, 0)), variant.max_voltage_v
            ),
        )
    effort = min(int(effort), registers.word_at(table.data, registers.POWER_UP_EFFORT) or int(effort))
    return values | {registers.POWER_UP_EFFORT: writes.word(effort)}


def save_all(
    chains: Mapping[str, Chain],
    tables: Mapping[Motor, Table],
    calibration: Mapping[str, MotorCalibration],
    floors: Floors,
    variants: Mapping[str, str],
    write_file: Callable[[], None],
) -> None:
    """The servos must be limp. If one of them or the file fails, the rest go back to `tables`."""
    touched = []
    with uninterrupted():
        try:
            for motor, table in tables.items():
                touched.append(motor)
                values = _values(motor, table, calibration.get(motor.name), floors, variants.get(motor.name))
                chains[motor.bus].save(motor.id, values)
                # A joint swept across the old seam has counted a turn, and would set off to undo it.
                chains[motor.bus].tell(motor.id, packets.RESET_TURNS)
            write_file()
        except SetupError as error:
            left = [motor.name for motor in touched]
            for motor in touched:
                with contextlib.suppress(SetupError):
                    put_back(chains[motor.bus], motor, tables[motor].settings)
                    left.remove(motor.name)
            but = f", but for {', '.join(left)}, which could not be reached" if left else ""
            raise SetupError(f"{error} The servos were put back as they were{but}.") from None
