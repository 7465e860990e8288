"""`robotd commission`: prove the robot gently, correct its config, and write down what was seen."""

import contextlib
import itertools
import json
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from robotd.body.description import Base
from robotd.body.zeros import HELD_BY_HAND, SWEEP, zeros_of
from robotd.bus.rate import RATES_HZ
from robotd.client import RobotError
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.setup import (
    behaviours,
    braking,
    calibrate,
    config_file,
    directions,
    floor,
    grip,
    poses,
    relay,
    stops,
    timing,
    tremor,
)
from robotd.setup.chain import Chain
from robotd.setup.deadman import halt_if_killed
from robotd.setup.directions import Corrections
from robotd.setup.home import Home
from robotd.setup.jog import GENTLE, Jog
from robotd.setup.owner import Owner, confirm, uninterrupted
from robotd.setup.report import NAME, Report
from robotd.setup.trial import Trial

PARTS = ("servos", "joints", "tremor", "wheels", "grip", "braking", "timing", "stops", "floor")
_SPARE_IDS = range(240, 250)


def commission(
    home: Home, owner: Owner, parts: Collection[str] = PARTS, report_path: Path | None = None
) -> Report:
    """The report is written however it ends. Raises SetupError if it cannot go on."""
    config = load_config(home.config)
    home.require_writable()
    owner.say(
        "Commissioning moves one motor at a time, slowly and weakly, and asks what you saw. It takes about "
        "ten minutes. Ctrl-C stops the robot at any moment; keep the servos' power switch in reach."
    )
    base, on_a_box = config.description.base, set(parts) != {"floor"}
    lift = "Stand the robot on a box, with every wheel off the ground. " * bool(base and on_a_box)
    owner.wait("ready", f"{lift}Fold the arms, empty the grippers, and clear a hand's width around them.")
    report, path = Report(owner), report_path or home.folder / NAME
    try:
        with relay.borrowed(home, owner) as power, halt_if_killed(home.config):
            with _jogging(home) as jog:
                power.at_rest = lambda: relay.wheels_rest(config)
                rate_hz = _gently(home, jog, owner, report, parts)
            if "braking" in parts and base:
                _braking(home, owner, report)
            if {"timing", "stops"} & set(parts):
                _with_a_daemon(home, owner, report, parts, rate_hz)
            if "stops" in parts and config.gpio.heartbeat is not None:
                relay.prove(power, config, owner, report)
            if "floor" in parts and base:
                _on_the_floor(home, owner, report, base)
        report.unfinished = None
    except (SetupError, RobotError) as error:
        report.unfinished = str(error)
        raise SetupError(str(error)) from None
    finally:
        if report.checks or report.servos:
            with uninterrupted():
                home.write(path, report.markdown(config))
    _sum_up(home, owner, report, path, whole=set(parts) == set(PARTS))
    return report


@contextlib.contextmanager
def _jogging(home: Home, limits: Mapping[str, float] = GENTLE) -> Iterator[Jog]:
    """On the config as it has been corrected so far."""
    config = load_config(home.config)
    with contextlib.ExitStack() as stack:
        chains = {bus: stack.enter_context(Chain(path, bus)) for bus, path in config.buses.items()}
        try:
            jog = stack.enter_context(Jog(config, chains, limits))
        except SetupError as error:
            raise SetupError(f"{error}\n`{home.command('doctor')}` may say more.") from None
        yield jog


def _gently(home: Home, jog: Jog, owner: Owner, report: Report, parts: Collection[str]) -> int:
    """Returns the fastest loop rate that the buses allow."""
    for motor, axis in jog.axes.items():
        table = jog.chains[motor.bus].watch(motor.id)
        state = (table.firmware, axis.variant.name, table.steady.voltage_v, table.steady.temperature_c)
        report.servos.append((motor.name, motor.bus, motor.id, *state, table.settings.hex()))
    if "servos" in parts:
        _habits(jog, owner, report)
    if "joints" in parts:
        _joints(home, jog, owner, report)
    if "tremor" in parts:
        owner.step("Tremor")
        owner.say("Each joint moves 5 degrees, holds, and goes back. Do not touch the robot.")
        if jog.config.position_gain != (gain := tremor.check(jog, report)):
            _change(home, report, ("position_gain",), gain)
    if "wheels" in parts and jog.wheels:
        owner.step("Which way each wheel turns")
        directions.check_wheels(jog, owner, report, fixes := Corrections())
        with uninterrupted():
            _exchange_ids(jog, report, fixes)
            _correct(home, report, fixes)
    if "grip" in parts and jog.config.description.arms:
        grip.check(home, jog, owner, report)
    if "timing" not in parts:
        return jog.config.rate_hz
    owner.step("Timing")
    for motor in jog.axes:
        jog.prepare(motor)  # which takes away the reply delay, as enabling does
    return timing.measure_buses(jog, report)


def _habits(jog: Jog, owner: Owner, report: Report) -> None:
    owner.step("The servos' habits")
    owner.say(f"A gripper will twitch{', and a wheel will turn' * bool(jog.wheels)}.")
    behaviours.try_bus(jog, report)
    for jaw in [motor for motor in jog.axes if motor.role == "gripper"][:1]:
        behaviours.try_joint(jog, report, jaw)
    for wheel in jog.wheels[:1]:
        behaviours.try_wheel(jog, report, wheel)
    if report.failed:
        raise SetupError("These servos do not behave as robotd needs. Attach the report to a bug.")


def _joints(home: Home, jog: Jog, owner: Owner, report: Report) -> None:
    """A limb is corrected only once all of it has been seen, and found to be in a possible pose."""
    owner.step("Which way each joint turns")
    owner.say("Each joint moves 14 degrees, waits for your answer, and goes back.")
    robot = jog.config.description
    limbs = calibrate.parts(robot)
    for motor in itertools.chain(*limbs.values()):
        jog.energise(motor)
    for limb, motors in limbs.items():
        fixes = Corrections()
        known = [directions.check_joint(jog, owner, report, motor, fixes) for motor in motors]
        if all(known) and (
            limb not in robot.arms or poses.check(jog, owner, report, robot.arms[limb], fixes)
        ):
            _correct(home, report, fixes)


def _braking(home: Home, owner: Owner, report: Report) -> None:
    owner.step("How the wheels stop")
    owner.wait(
        "braking", "Each wheel now runs at top speed, and is stopped. Check that none touches anything."
    )
    with _jogging(home, {}) as jog:
        for wheel in jog.wheels:
            braking.time_stop(jog, report, wheel)
    with _jogging(home) as jog:
        if (control := braking.choose_control(jog, report)) != config_file.read(home.config).get(
            "wheel_control"
        ):
            _change(home, report, ("wheel_control",), control)


def _on_the_floor(home: Home, owner: Owner, report: Report, base: Base) -> None:
    owner.step("Distances and turns")
    question = "Measure a drive and a turn? That takes a tape measure, and 2 m of level floor."
    if report.failed or not confirm(owner, "floor", question, True):
        later = f"Distances and turns may be off until you run `{home.command('commission --only floor')}`."
        report.add("floor", "warn", f"The wheels were not measured. {later}")
        return
    owner.wait(
        "floor.down",
        "Stand the robot on the floor, with 2 m clear ahead, room to turn round, and no stairs near. It sees "
        "nothing. Leave slack in any cable.",
    )
    with _jogging(home, floor.LIMITS) as jog:
        measured = floor.Floor(jog, owner, base).measure(report)
    with uninterrupted():
        for key, value in measured.items():
            _change(home, report, ("body", key), value)


def _change(home: Home, report: Report, key: tuple[str, ...], value: object) -> None:
    config_file.change(home, {key: value})
    report.changes.append(f"{'.'.join(key)} to {value}")


def _correct(home: Home, report: Report, fixes: Corrections) -> None:
    if fixes.signs:
        config_file.change(home, {("body", "signs", name): sign for name, sign in fixes.signs.items()})
        report.changes += [f"sign of {name} to {sign}" for name, sign in fixes.signs.items()]
    for name, mode in fixes.drive_modes.items():
        paths = config_file.calibration_files(home.config)
        arms = load_config(home.config).description.arms
        path = paths.get("") or paths[next(arm.name for arm in arms.values() if name in arm.motors)]
        entries = files.load(path, dict[str, Any], "calibration")
        entries[name if name in entries else "gripper"]["drive_mode"] = mode
        home.write(path, json.dumps(entries, indent=4) + "\n")
        report.changes.append(f"drive_mode of {name} to {mode}")


def _exchange_ids(jog: Jog, report: Report, fixes: Corrections) -> None:
    moves = list(zip(fixes.wheel_ids.items(), _SPARE_IDS, strict=False))
    for (asked, _), spare in moves:
        jog.chains[asked.bus].renumber(asked.id, spare)
    for (asked, turned), spare in moves:
        jog.chains[asked.bus].renumber(spare, turned.id)
        report.changes.append(f"id of {turned.name} from {asked.id} to {turned.id}, in the servo")


def _with_a_daemon(home: Home, owner: Owner, report: Report, parts: Collection[str], fastest_hz: int) -> None:
    config = load_config(home.config)
    rates = [rate for rate in RATES_HZ if rate <= fastest_hz] if "timing" in parts else [config.rate_hz]
    for rate_hz in rates:
        with Trial(config, rate_hz) as trial:
            if "timing" in parts:
                last = rate_hz == rates[-1]
                if not stops.loop_keeps_time(trial, report, last) and not last:
                    continue
                if rate_hz != config.rate_hz:
                    _change(home, report, ("rate_hz",), rate_hz)
            if "stops" in parts:
                owner.step("Every way to stop")
                stops.Stops(trial, owner, report).run()
            return


def _sum_up(home: Home, owner: Owner, report: Report, path: Path, whole: bool) -> None:
    owner.step("Result")
    for change in report.changes:
        owner.say(f"Changed the {change}.", "note")
    if report.passed:
        owner.say("The robot is commissioned." if whole else "Those checks passed.", "ok")
    else:
        owner.say(f"Do not use the robot until these are put right: {', '.join(report.failed)}.", "fail")
    owner.say(f"\nThe report, fit to attach to a bug, is {path}")
    config = load_config(home.config)
    zeros = zeros_of(config.description, config.calibration, config.zeros)
    joints = [name for arm in config.description.arms.values() for name in arm.motors[:5]]
    if report.passed and any(zeros[name].method in (SWEEP, HELD_BY_HAND) for name in joints):
        owner.say(f"Next, `{home.command('calibrate arm')}` measures each joint's zero.")
    if report.passed:
        owner.say(f"With robotd running, `{home.command('enable')}` lets the robot move.")
