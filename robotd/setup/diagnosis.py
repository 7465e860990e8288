"""From what the servos say, or do not, to a cause and a fix."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from firmware_limits import registers
from firmware_limits.floors import Floors, supply_range_v
from firmware_limits.motor import MODELS, SEVEN_VOLT, TWELVE_VOLT, variant_of
from robotd.body.calibration import MotorCalibration
from robotd.body.description import Description, Motor
from robotd.body.servo_advice import KNOWN_MODELS, variant_advice
from robotd.common.errors import SetupError
from robotd.setup.chain import MULTI_TURN, Table
from robotd.setup.survey import Survey, bus_ids, name_ids

Level = Literal["ok", "note", "warn", "fail"]


class Finding(Struct, frozen=True):
    level: Level
    code: str
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\nFix: {self.fix}" if self.fix else self.cause


class Vitals(Struct, frozen=True):
    """One servo, whether read from the wire or told by the daemon. None is not known."""

    faults: tuple[str, ...]
    voltage_v: float
    supply_range_v: tuple[float, float] | None
    temperature_c: int
    firmware: str | None
    multi_turn: bool | None
    homing_offset: int | None
    variant: str | None = None
    model: int | None = None
    advice: str = ""  # on its variant, should the supply be out of range


def vitals(table: Table, floors: Floors, stated: str | None = None) -> Vitals:
    """Of a servo that has been examined. `stated` is its variant, if the config has one."""
    steady, variant = table.steady, variant_of(table.settings, stated)
    assert steady.known
    return Vitals(
        registers.fault_names(steady.faults),
        steady.voltage_v,
        supply_range_v(floors, variant, table.settings),
        steady.temperature_c,
        table.firmware,
        bool(table.data[registers.PHASE] & MULTI_TURN),
        table.offset,
        variant.name,
        registers.word_at(table.data, registers.MODEL),
        variant_advice(floors, table.settings, stated, steady.voltage_v),
    )


def require_sound(findings: Iterable[Finding]) -> None:
    """Raises SetupError, with each failure's cause and fix."""
    if failing := [each for each in findings if each.level == "fail"]:
        raise SetupError("\n".join(f"{each.cause} {each.fix}" for each in failing))


def label(motor: Motor) -> str:
    return f"{motor.name} (id {motor.id} on the {motor.bus} bus)"


def _names(motors: Collection[Motor]) -> str:
    if len(motors) <= 2:
        return " and ".join(map(label, motors))
    buses = dict.fromkeys(motor.bus for motor in motors)
    return " and ".join(
        f"{name_ids([motor.id for motor in motors if motor.bus == bus])} on the {bus} bus" for bus in buses
    )


def wiring_findings(robot: Description, bus: str, found: Survey, present: set[int]) -> list[Finding]:
    """Who is missing, and why. `present` is the ids that answer soundly."""
    motors = {motor.id: motor for motor in robot.motors if motor.bus == bus}
    missing = sorted(bus_ids(robot, bus) - present - found.crowded - found.other_baud.keys())
    strangers = present - motors.keys()
    findings = []
    for baud in sorted(set(found.other_baud.values())):
        ids = [servo_id for servo_id, rate in found.other_baud.items() if rate == baud]
        cause = f"Wrong baud rate on the {bus} bus: {name_ids(ids)} set to {baud}, and robotd uses 1000000."
        findings.append(Finding("fail", "bus.baud", cause, "Run `robotd setup`, which sets the rate."))
    for servo_id in sorted(found.crowded):
        cause = f"Two or more servos have id {servo_id} on the {bus} bus, and talk over each other."
        cause += " New servos all have id 1." * (servo_id == 1)
        cause += f" Nothing has {name_ids(missing)}." if missing else ""
        fix = "Run `robotd setup`, which gives ids to servos one at a time."
        findings.append(Finding("fail", "bus.duplicate_id", cause, fix))
    if strangers:
        cause = f"The {bus} bus has {name_ids(strangers)}, which {robot.name} does not use there."
        fix = "Run `robotd setup` to choose the right robot, or to give that servo its id."
        findings.append(Finding("warn", "bus.unexpected_id", cause, fix))
    if missing and not found.crowded:
        findings += _absences(bus, motors, missing, anyone=bool(present or found.other_baud))
    if found.garbled_replies > 1:
        cause = f"{found.garbled_replies} replies on the {bus} bus arrived damaged."
        fix = "Reseat the servo cables, keep them away from power leads, and try a shorter USB cable."
        findings.append(Finding("warn", "bus.noisy", cause, fix))
    return findings


def _absences(bus: str, motors: Mapping[int, Motor], missing: list[int], anyone: bool) -> list[Finding]:
    order = sorted(motors)
    if not anyone:
        cause = f"The adapter of the {bus} bus is there, but no servo answers: they seem to have no power."
        fix = (
            "Switch on the servo supply; USB alone does not power them. Then check the cable into id "
            f"{order[0]}, and that the board's jumpers are set for USB."
        )
        return [Finding("fail", "bus.unpowered", cause, fix)]
    if len(missing) < len(order) and missing == order[-len(missing) :]:
        last, first = motors[order[-len(missing) - 1]], motors[missing[0]]
        cause = (
            f"The chain of the {bus} bus is broken after id {last.id}: no answer from {name_ids(missing)}."
        )
        fix = f"Reseat or replace the cable from {last.name} to {first.name}, at both ends."
        return [Finding("fail", "bus.chain_broken", cause, fix)]
    cause = f"No answer from {_names([motors[i] for i in missing])}, though other servos there answer."
    fix = (
        "Check its cable, and switch the servos off and on: an overloaded one can stay mute. "
        "If it is new, `robotd setup` gives it its id."
    )
    return [Finding("fail", "servo.absent", cause, fix)]


def servo_findings(servos: Mapping[Motor, Vitals], floors: Floors) -> list[Finding]:
    """What is wrong with those that answer."""
    findings = []
    supplies: dict[tuple[bool, float, float], list[Motor]] = defaultdict(list)
    versions: dict[str, list[Motor]] = defaultdict(list)
    for motor, seen in servos.items():
        low, high = seen.supply_range_v or (floors.min_voltage_v, floors.max_voltage_v)
        faults = seen.faults
        if not low <= seen.voltage_v <= high:
            supplies[seen.voltage_v > high, low, high].append(motor)
            faults = tuple(fault for fault in faults if fault != "voltage")
        if seen.firmware:
            versions[seen.firmware].append(motor)
        if seen.model is not None and seen.model not in MODELS:
            cause = f"{label(motor)} is model {seen.model}, and robotd drives only {KNOWN_MODELS}."
            findings.append(Finding("fail", "servo.model", cause, "Replace it with one of those."))
        if seen.temperature_c >= floors.max_temperature_c:
            cause = f"{label(motor)} is at {seen.temperature_c} C."
            findings.append(Finding("fail", "servo.hot", cause, "Take the load off it, and let it cool."))
        elif faults:
            cause = (
                f"{label(motor)} is there, but reports a fault: {', '.join(faults)}. "
                "LeRobot calls such a motor missing; its cable is fine."
            )
            fix = "Free the joint, let it cool, then switch the servos off and on."
            findings.append(Finding("fail", "servo.faulted", cause, fix))
    for (too_high, low, high), motors in supplies.items():
        volts = (max if too_high else min)(servos[motor].voltage_v for motor in motors)
        cause = f"The supply of {_names(motors)} is {volts:.1f} V, and must be {low:g} to {high:g} V."
        fix = (
            "Switch it off now: this can destroy them. Use the supply made for these servos."
            if too_high
            else "Charge the battery, or use the supply made for these servos."
        )
        findings.append(Finding("fail", "servo.voltage", cause, fix + servos[motors[0]].advice))
    if len(versions) > 1:
        usual = max(versions, key=lambda version: len(versions[version]))
        odd = "; ".join(
            f"{version} in {_names(own)}" for version, own in versions.items() if version != usual
        )
        cause = f"Mixed firmware: {odd}; {usual} in the rest. Versions can differ in timing and behaviour."
        fix = "Bring them all to one version with Feetech's FD tool, then run `robotd commission`."
        findings.append(Finding("warn", "servo.firmware", cause, fix))
    if counting := [motor for motor, seen in servos.items() if seen.multi_turn]:
        cause = f"The multi-turn bit is set in {_names(counting)}, so positions can leave 0-4095."
        fix = "Run `robotd setup`, which clears it for good. Enabling clears it only until power-off."
        findings.append(Finding("warn", "servo.multi_turn", cause, fix))
    return findings


def variant_findings(servos: Mapping[Motor, Vitals], stated: Collection[str]) -> list[Finding]:
    """No register proves a variant, and a wrong guess does harm only on a supply over a 7.4 V servo's."""
    guessed = [
        motor
        for motor, seen in servos.items()
        if motor.name not in stated
        and seen.variant == TWELVE_VOLT.name
        and seen.voltage_v > SEVEN_VOLT.max_voltage_v
    ]
    if not guessed:
        return []
    cause = (
        f"That the servos of {_names(guessed)} are made for 12 V is guessed from a setting that any program "
        "can change. This supply would ruin a 7.4 V one."
    )
    fix = 'Read their labels, and put `servo_variant = "12V"` or `"7.4V"` in the config.'
    return [Finding("note", "servo.variant", cause, fix)]


def stale_calibration(
    offsets: Mapping[Motor, int | None], calibration: Mapping[str, MotorCalibration]
) -> list[Finding]:
    stale = [
        motor
        for motor, offset in offsets.items()
        if motor.role != "wheel" and offset not in (None, calibration[motor.name].homing_offset)
    ]
    if not stale:
        return []
    cause = (
        f"The calibration is stale: its homing offset is not the one in {_names(stale)}. "
        "The robot was calibrated again, a servo was replaced, or the file is another robot's."
    )
    return [Finding("fail", "calibration.stale", cause, "Run `robotd setup` to import or record a new one.")]
