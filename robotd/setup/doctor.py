"""`robotd doctor`. It only reads: from the wire, or from the daemon when that has the ports."""

import grp
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from firmware_limits.floors import Floors
from robotd.body.battery import PACKS, Choice, pack_of, warning
from robotd.body.calibration import MotorCalibration
from robotd.body.calibration_file import load_calibration
from robotd.body.description import Description, Motor
from robotd.body.zeros import faults
from robotd.body.zeros_file import ZEROS, load_zeros
from robotd.bus.port import PortBusyError, PortError
from robotd.client import NotAllowed, RobotError
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.config import tls
from robotd.config.load import load_config, load_wiring
from robotd.setup import host
from robotd.setup.chain import Chain
from robotd.setup.config_file import calibration_files, read
from robotd.setup.diagnosis import (
    Finding,
    Vitals,
    servo_findings,
    stale_calibration,
    variant_findings,
    vitals,
    wiring_findings,
)
from robotd.setup.home import Home
from robotd.setup.survey import Survey, bus_ids, survey, widen

State = Mapping[str, Any]
_WATCH_S = 0.3
_RELAYED = ("bus.swapped", "joint.out_of_range", "servo.model")  # problems told in the daemon's words


@dataclass
class _Seen:
    surveys: dict[str, Survey] = field(default_factory=dict)
    servos: dict[str, dict[int, Vitals]] = field(default_factory=dict)  # by bus and id
    state: State | None = None
    variants: Mapping[str, str] = field(default_factory=dict)  # as the config states them, by motor
    battery: Choice | None = None


def examine(
    home: Home, adapters: Sequence[str], ask_daemon: Callable[[], State], sysfs: Path = host.SYSFS
) -> list[Finding]:
    """`adapters` are probed only while there is no usable config to name the robot's own."""
    state_dir, floors, seen, relay = home.folder, Floors(), _Seen(), False
    try:
        robot, buses = load_wiring(home.config)
    except SetupError as error:
        findings = [_no_config(home, error), *_adapter_findings(adapters)]
    else:
        findings, calibration = _calibration_findings(home, robot)
        try:
            config = load_config(home.config)
            state_dir, floors, seen.variants = Path(config.state_dir), config.floors, config.variants
            relay, seen.battery = config.gpio.heartbeat is not None, config.battery
            if config.tls and os.access(config.tls[1], os.R_OK) == os.path.lexists(config.tls[1]):
                tls.prepare(config, make=False)  # unless the key is the service's alone
            findings.append(Finding("ok", "config.invalid", f"{home.config} is good: {robot.name}."))
            findings += [Finding("note", "config.invalid", text) for text in config.warnings]
        except SetupError as error:
            if calibration is not None:
                findings.append(
                    Finding("fail", "config.invalid", str(error), "Correct it, or run `robotd setup`.")
                )
        findings += _look(buses, robot, floors, ask_daemon, seen)
        findings += _bus_findings(home, robot, floors, calibration, seen)
        if not seen.state:
            findings += _service_findings(home)
        if relay and not seen.state and any(each.code == "bus.unpowered" for each in findings):
            cause = "The heartbeat relay is open, and so cuts the servos' power, until robotd has started."
            findings.append(Finding("note", "bus.unpowered", cause, "Start robotd, and run this again."))
    findings += [*host.power_findings(sysfs), *host.wifi_findings(sysfs), host.confinement_finding()]
    if seen.state and seen.state["ok"]:
        findings.append(host.priority_finding(seen.state["loop"]["realtime"], running=True))
    elif not home.installed:  # the service has its own allowance, which this user's says nothing about
        findings.append(host.priority_finding(host.may_take_priority(), running=False))
    return [*findings, host.sync_finding(state_dir), host.disk_finding(state_dir)]


def _no_config(home: Home, error: SetupError) -> Finding:
    if os.path.lexists(home.config):
        return Finding(
            "fail", "config.invalid", str(error), "Correct it, or delete it and run `robotd setup`."
        )
    return Finding("fail", "config.missing", f"There is no config at {home.config}.", "Run `robotd setup`.")


def _service_findings(home: Home) -> list[Finding]:
    """The service has its own user and sandbox, so it can fail where everything here looks right."""
    state = home.service("ActiveState")
    if state in ("failed", "activating") and home.service("Result") not in ("", "success"):
        why = home.service("StatusText") or "`journalctl -u robotd` says why."
        fix = "Put that right, then run `sudo systemctl restart robotd`."
        return [Finding("fail", "service.failed", f"The service cannot start. {why}", fix)]
    if state == "inactive":
        return [
            Finding("note", "service.stopped", "The service is stopped.", "`sudo systemctl start robotd`")
        ]
    return []


def _adapter_findings(adapters: Sequence[str]) -> list[Finding]:
    if not adapters:
        fix = "Plug in each servo board with a USB cable that carries data."
        return [Finding("fail", "port.missing", "No USB serial adapter is plugged in.", fix)]
    findings = []
    for path in adapters:
        try:
            with Chain(path) as chain:
                findings.append(Finding("note", "port.found", f"{path}: {widen(chain)}."))
        except SetupError as error:
            findings.append(port_finding(path, error))
    return findings


def port_finding(path: str, error: SetupError) -> Finding:
    if isinstance(error, PortBusyError):
        if not error.holder:
            fix = "Run this with sudo to see which program, and end it."
            return Finding("fail", "port.busy", f"{path} is held by a program of another user.", fix)
        fix = "End that program. If it is robotd's service: `sudo systemctl stop robotd`."
        return Finding("fail", "port.busy", f"{path} is held by {error.holder[1]}.", fix)
    if not os.access(path, os.F_OK):
        fix = "Plug it in. If it is another adapter, or in another USB socket, run `robotd setup`."
        return Finding("fail", "port.missing", f"The adapter {path} is not there.", fix)
    if not os.access(path, os.R_OK | os.W_OK, effective_ids=True):
        group_id = Path(path).stat().st_gid
        group = next((each.gr_name for each in grp.getgrall() if each.gr_gid == group_id != 0), "dialout")
        fix = f"Run `sudo usermod -aG {group} $USER`, then log out and in again. Or run this with sudo."
        return Finding("fail", "port.permission", f"This user has no permission to open {path}.", fix)
    cause = error.problem if isinstance(error, PortError) else str(error)
    return Finding("fail", "port.unusable", cause, "Replug it, or try another cable.")


def _calibration_findings(
    home: Home, robot: Description
) -> tuple[list[Finding], dict[str, MotorCalibration] | None]:
    findings = []
    again = "Run `robotd setup` to import or record a new one."
    try:
        paths = calibration_files(home.config)
        for path in paths.values():
            if path.name == "None.json":
                cause = (
                    f"The calibration is {path}. LeRobot uses that name for any robot that has no "
                    "id, so calibrating another overwrites it."
                )
                findings.append(
                    Finding("warn", "calibration.none_json", cause, "Run `robotd setup` to copy it.")
                )
            elif not os.path.lexists(path) and os.path.lexists(unnamed := path.with_name("None.json")):
                cause = (
                    f"{path} does not exist, but None.json beside it does: LeRobot was given no --robot.id."
                )
                fix = f"If {unnamed} is this robot's, rename it to {path.name}."
                return [*findings, Finding("fail", "calibration.none_json", cause, fix)], None
            if "motor_names" in (found := files.load(path, dict[str, Any], "calibration")) or isinstance(
                found.get("homing_offset"), list
            ):
                cause = f"{path} is in LeRobot's old list format, whose offsets are not kept in the servos."
                return [*findings, Finding("fail", "calibration.old_format", cause, again)], None
        calibration = load_calibration(paths.get("", paths), robot)
        named = files.resolve(str(read(home.config).get("zeros", ZEROS)), home.folder, "`zeros`")
    except SetupError as error:
        return [*findings, Finding("fail", "calibration.invalid", str(error), again)], None
    try:
        measured, _ = load_zeros(named, robot, calibration)
    except SetupError as error:
        cause, _, fix = str(error).rpartition("\n")
        return [*findings, Finding("fail", "calibration.invalid", cause, fix)], None
    for fault in faults(robot, calibration, measured):
        cause, run, fix = fault.detail.partition(" Run ")
        findings.append(Finding("fail", fault.code, cause, run.lstrip() + fix))
    return findings, calibration


def _look(
    buses: Mapping[str, str], robot: Description, floors: Floors, ask_daemon: Callable[[], State], seen: _Seen
) -> list[Finding]:
    closed, holders = [], set()
    for bus, path in buses.items():
        try:
            with Chain(path, bus) as chain:
                seen.surveys[bus] = found = survey(chain, bus_ids(robot, bus))
                tables = chain.examine(found.tables)
            stated = {motor.id: seen.variants.get(motor.name) for motor in robot.motors if motor.bus == bus}
            seen.servos[bus] = {i: vitals(table, floors, stated.get(i)) for i, table in tables.items()}
        except SetupError as error:
            closed.append(port_finding(path, error))
            if isinstance(error, PortBusyError) and error.holder:
                holders.add(error.holder[0])
    held = [finding for finding in closed if finding.code in ("port.busy", "port.permission")]
    if not held or seen.surveys:
        return closed
    try:
        state = ask_daemon()
    except NotAllowed:
        cause = "robotd is running and has the ports, but this user may not ask it about the servos."
        return [Finding("fail", "daemon.no_access", cause, "Run `sudo robotd doctor`.")]
    except (RobotError, SetupError):
        return closed
    if holders - set(state["processes"].values()):
        return closed  # some daemon answers, but it is not what has these ports
    seen.state = state
    return [finding for finding in closed if finding not in held] + _hear(state, ask_daemon, seen)


def _hear(before: State, ask_daemon: Callable[[], State], seen: _Seen) -> list[Finding]:
    """The daemon's counters run from its start, so damage is judged by how they rise over some ticks."""
    if not before["ok"]:
        cause = "robotd has the ports, but its control loop is not reporting."
        return [Finding("fail", "daemon.silent", cause, "See `journalctl -u robotd`, and restart it.")]
    state = _later(before, ask_daemon)
    for bus, line in state["buses"].items():
        if not line["connected"]:
            continue
        own = [servo for servo in state["servos"].values() if servo["bus"] == bus]
        heard = [servo for servo in own if servo["age_s"] is not None and servo["age_s"] < 0.1]
        seen.servos[bus] = {servo["id"]: msgspec.convert(servo, Vitals) for servo in heard}
        damaged = line["corrupt_replies"] - before["buses"][bus]["corrupt_replies"]
        mute = {servo["id"] for servo in own} - seen.servos[bus].keys()
        # A shared id spoils the same slot on every tick, and it is the lower id that servos share.
        shared = mute and damaged > (line["reads"] - before["buses"][bus]["reads"]) / 2
        seen.surveys[bus] = Survey(crowded={min(mute)}) if shared else Survey(garbled_replies=damaged)
    findings = [
        Finding("note", "daemon.running", f"robotd has the ports, so it was asked. It is {state['state']}.")
    ]
    if cause := state["cause"]:
        fix = "Put right whatever is listed here, then run `robotd reset`."
        findings.append(
            Finding("warn", "daemon.stopped", f"It stopped for {cause['code']}: {cause['detail']}", fix)
        )
    if (problem := state["problem"]) and problem["code"] in _RELAYED:
        findings.append(Finding("fail", problem["code"], problem["detail"]))
        if problem["code"] == "bus.swapped":
            seen.surveys.clear()
    elif sum(map(len, seen.servos.values())) < len(state["servos"]):
        cause = "While robotd runs, a servo with the wrong id or baud rate looks absent."
        findings.append(Finding("note", "daemon.running", cause, "To tell, stop robotd and run this again."))
    return findings


def _later(before: State, ask_daemon: Callable[[], State]) -> State:
    time.sleep(_WATCH_S)
    try:
        state = ask_daemon()
    except RobotError:
        return before
    return state if state["ok"] else before


def _bus_findings(
    home: Home,
    robot: Description,
    floors: Floors,
    calibration: Mapping[str, MotorCalibration] | None,
    seen: _Seen,
) -> list[Finding]:
    if _swapped(robot, calibration, seen):
        cause = f"The {' and '.join(robot.buses)} buses are swapped: each chain is on the other's adapter."
        fix = f"Run `robotd setup`, or exchange the two lines under [buses] in {home.config}."
        return [Finding("fail", "bus.swapped", cause, fix)]
    findings: list[Finding] = []
    servos: dict[Motor, Vitals] = {}
    for bus, found in seen.surveys.items():
        own = seen.servos[bus]
        servos |= {motor: own[motor.id] for motor in robot.motors if motor.bus == bus and motor.id in own}
        healthy = Finding("ok", "bus.complete", f"All {len(own)} servos of the {bus} bus answer.")
        findings += wiring_findings(robot, bus, found, set(own)) or [healthy]
    if not servos:
        return findings
    volts = sorted(each.voltage_v for each in servos.values())
    warmest = max(each.temperature_c for each in servos.values())
    summary = f"No servo reports a fault. Supply {volts[0]:.1f} V or more; the warmest is at {warmest} C."
    findings += servo_findings(servos, floors) or [Finding("ok", "servo.faulted", summary)]
    findings += variant_findings(servos, seen.variants)
    usual_v = volts[len(volts) // 2]
    level = PACKS[pack := pack_of(seen.battery, volts[-1])].level(usual_v)
    low = warning(level, usual_v, seen.battery, pack)
    if low and all(each.code != "servo.voltage" for each in findings):
        findings.append(Finding("warn" if level in ("ok", "low") else "fail", "battery.low", low))
    if calibration is not None:
        matches = Finding("ok", "calibration.stale", "The calibration matches the servos that answer.")
        offsets = {motor: each.homing_offset for motor, each in servos.items()}
        findings += stale_calibration(offsets, calibration) or [matches]
    return findings


def _swapped(robot: Description, calibration: Mapping[str, MotorCalibration] | None, seen: _Seen) -> bool:
    if len(robot.buses) != 2 or len(seen.surveys) != 2:
        return False
    one, two = robot.buses
    crossed = {one: two, two: one}
    ids = {bus: set(servos) for bus, servos in seen.servos.items()}
    if bus_ids(robot, one) != bus_ids(robot, two):
        return all(ids[there] == bus_ids(robot, bus) for bus, there in crossed.items())

    def fits(wiring: Mapping[str, str]) -> bool:
        return calibration is not None and all(
            (servo := seen.servos[wiring[motor.bus]].get(motor.id))
            and servo.homing_offset == calibration[motor.name].homing_offset
            for motor in robot.motors
            if motor.role != "wheel"
        )

    return fits(crossed) and not fits({one: one, two: two})
