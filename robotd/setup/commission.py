"""`robotd commission`: prove the robot gently, correct its config, and write down what was seen."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from robotd.bus.rate import RATES_HZ
from robotd.client import RobotError
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.config.model import Config
from robotd.setup import behaviours, config_file, directions, grip, relay, stops, timing
from robotd.setup.chain import Chain
from robotd.setup.deadman import halt_if_killed
from robotd.setup.directions import Corrections
from robotd.setup.home import Home
from robotd.setup.jog import Jog
from robotd.setup.owner import Owner, uninterrupted
from robotd.setup.report import NAME, Report
from robotd.setup.trial import Trial

PARTS = ("servos", "joints", "wheels", "grip", "timing", "stops")
_SPARE_IDS = range(240, 250)


def commission(
    home: Home, owner: Owner, parts: Collection[str] = PARTS, report_path: Path | None = None
) -> Report:
    """The report is written however it ends. Raises SetupError if it cannot go on."""
    config = load_config(home.config)
    home.require_writable()
    owner.say(
        "Commissioning moves one motor at a time, slowly and weakly, and asks what you saw. It takes about "
        "five minutes. Ctrl-C stops the robot at any moment; keep the servos' power switch in reach."
    )
    lift = "Stand the robot on a box, with every wheel off the ground. " * bool(config.description.base)
    owner.wait("ready", f"{lift}Fold the arms, empty the grippers, and clear a hand's width around them.")
    report, path = Report(owner), report_path or home.folder / NAME
    try:
        with relay.borrowed(home, owner) as power, halt_if_killed(home.config):
            rate_hz = _without_daemon(home, config, owner, report, parts, power)
            if {"timing", "stops"} & set(parts):
                _with_a_daemon(home, owner, report, parts, rate_hz)
            if "stops" in parts and config.gpio.heartbeat is not None:
                relay.prove(power, config, owner, report)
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


def _without_daemon(
    home: Home, config: Config, owner: Owner, report: Report, parts: Collection[str], power: relay.Relay
) -> int:
    motors, fixes, rate_hz = config.description.motors, Corrections(), config.rate_hz
    jaws = [motor for motor in motors if motor.role == "gripper"]
    with contextlib.ExitStack() as stack:
        chains = {bus: stack.enter_context(Chain(path, bus)) for bus, path in config.buses.items()}
        try:
            jog = stack.enter_context(Jog(config, chains))
        except SetupError as error:
            raise SetupError(
                f"{error}\nNothing was moved. `{home.command('doctor')}` may say more."
            ) from None
        power.at_rest = lambda: relay.wheels_rest(config)
        for motor in motors:
            table = chains[motor.bus].watch(motor.id)
            state = (
                table.firmware,
                jog.axes[motor].variant.name,
                table.steady.voltage_v,
                table.steady.temperature_c,
            )
            report.servos.append((motor.name, motor.bus, motor.id, *state, table.settings.hex()))
        if "servos" in parts:
            owner.step("The servos' habits")
            owner.say(
                "A gripper will twitch"
                + ", and a wheel will turn." * bool(jog.wheels)
                + "." * (not jog.wheels)
            )
            behaviours.try_bus(jog, report)
            for jaw in jaws[:1]:
                behaviours.try_joint(jog, report, jaw)
            for wheel in jog.wheels[:1]:
                behaviours.try_wheel(jog, report, wheel)
            if any(check.level == "fail" for check in report.checks):
                raise SetupError("These servos do not behave as robotd needs. Attach the report to a bug.")
        if "joints" in parts:
            owner.step("Which way each joint turns")
            owner.say("Each joint moves 14 degrees, waits for your answer, and goes back.")
            joints = [motor for motor in motors if motor.role != "wheel"]
            for motor in joints:
                jog.energise(motor)
            for motor in joints:
                directions.check_joint(jog, owner, report, motor, fixes)
                _correct(home, report, fixes)
        if "wheels" in parts and jog.wheels:
            owner.step("Which way each wheel turns")
            directions.check_wheels(jog, owner, report, fixes)
            with uninterrupted():
                _exchange_ids(jog, report, fixes)
                _correct(home, report, fixes)
        if "grip" in parts and jaws:
            grip.check(home, jog, owner, report)
        if "timing" in parts:
            owner.step("Timing")
            for motor in motors:
                jog.prepare(motor)  # which takes away the reply delay, as enabling does
            rate_hz = timing.measure_buses(jog, report)
    return rate_hz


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
    fixes.signs, fixes.drive_modes = {}, {}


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
                    config_file.change(home, {("rate_hz",): rate_hz})
                    report.changes.append(f"rate_hz to {rate_hz}")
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
        failed = ", ".join(check.code for check in report.checks if check.level == "fail")
        owner.say(f"Do not use the robot until these are put right: {failed}.", "fail")
    owner.say(f"\nThe report, fit to attach to a bug, is {path}")
    if report.passed:
        owner.say(f"With robotd running, `{home.command('enable')}` lets the robot move.")
