"""`robotd setup`: the steps in order. Each can be left with Ctrl-C, and the next run carries on."""

import contextlib
import json
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec

from firmware_limits.floors import Floors, tightened
from robotd import files
from robotd.authority import tls
from robotd.body.calibration import load_calibration
from robotd.body.description import BUILT_IN, Description, Motor, load_description
from robotd.config import Config, load_config, load_wiring
from robotd.errors import SetupError
from robotd.schema import printable, suggest
from robotd.setup import backup, calibrating, config_file, finding
from robotd.setup.calibrating import Calibration
from robotd.setup.chain import Chain, Table
from robotd.setup.diagnosis import servo_findings, vitals
from robotd.setup.doctor import port_finding
from robotd.setup.home import INSTALLED_STATE, Home
from robotd.setup.owner import Owner, confirm, uninterrupted
from robotd.setup.saving import save_all
from robotd.setup.survey import survey

PROGRESS, CALIBRATION, CERTIFICATE, KEY = "setup-progress.json", "calibration.json", "tls.crt", "tls.key"
NETWORKS = {
    "tls": "from the local network, encrypted. Browsers warn once about the robot's own certificate",
    "http": "from the local network, unencrypted: anyone on it can copy a token as it passes",
    "local": "from this computer only",
}
_PORT = 8900


@dataclass(frozen=True)
class Wishes:
    """What the command line has settled. The rest is asked."""

    adapters: Sequence[str] = ()
    buses: Mapping[str, str] = field(default_factory=dict)
    robot: str | None = None
    calibration: str | Path | Mapping[str, Path] | None = None  # "record", "servos", or files
    network: str | None = None
    grant: str | None = None
    track_m: float | None = None
    release: bool = False


class Progress(msgspec.Struct):
    version: Literal[1]
    backup: str
    robot: str | None = None
    to_number: list[str] = []
    recorded: Calibration = {}  # finished parts, not yet in the servos
    recorded_over: dict[str, int] = {}  # the offset that each of those servos had


def open_chains(owner: Owner, paths: Sequence[str], stack: contextlib.ExitStack) -> list[Chain]:
    """An adapter that cannot be had may be some other device's, so it is fatal only if there is no other."""
    chains, problems = [], []
    for path in paths:
        try:
            chains.append(stack.enter_context(Chain(path)))
        except SetupError as error:
            problems.append(port_finding(path, error))
    if not chains:
        raise SetupError(
            "\n".join(f"{problem.cause} {problem.fix}" for problem in problems)
            or "No USB serial adapter is plugged in. Connect each servo board with a USB cable that carries "
            "data, and run this again."
        )
    for problem in problems:
        owner.say(str(problem), "warn")
    return chains


def _release(owner: Owner, chains: Mapping[str, Chain], tables: Mapping[Motor, Table], allowed: bool) -> None:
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


def _read_all(robot: Description, chains: Mapping[str, Chain]) -> dict[Motor, Table]:
    return {motor: chains[motor.bus].table(motor.id) for motor in robot.motors}


def _write_calibration(home: Home, calibration: Calibration) -> None:
    home.write(home.folder / CALIBRATION, json.dumps(msgspec.to_builtins(calibration), indent=4) + "\n")


class Setup:
    def __init__(self, home: Home, owner: Owner, wishes: Wishes) -> None:
        self._home, self._owner, self._wishes = home, owner, wishes
        self._before: dict[str, Any] = {}
        self._progress = Progress(1, "")

    def run(self) -> Config:
        home, owner = self._home, self._owner
        home.require_writable()
        if os.path.lexists(home.config):
            self._before = config_file.read(home.config)
        self._recall()
        with home.service_paused(owner):
            with contextlib.ExitStack() as stack:
                name, robot, chains = self._find(stack)
                self._calibrate(robot, chains)
            config = self._configure(name, robot, {bus: chain.path for bus, chain in chains.items()})
        (home.folder / PROGRESS).unlink(missing_ok=True)
        self._finish(config)
        return config

    def _recall(self) -> None:
        path = self._home.folder / PROGRESS
        self._progress = Progress(1, backup.new_name(self._home))
        if not path.exists():
            return
        try:
            saved = files.load(path, Progress, "set-up progress")
        except SetupError as error:
            self._owner.say(f"{error} Starting over.", "warn")
            return
        if self._wishes.robot in (None, saved.robot) and confirm(
            self._owner, "resume", "An earlier set-up was not finished. Carry on from there?", True
        ):
            self._progress = saved
        self._progress.backup = Path(saved.backup).name  # it alone knows what the servos first held

    def _remember(self) -> None:
        self._home.write(self._home.folder / PROGRESS, msgspec.json.encode(self._progress).decode() + "\n")

    def _old_calibration(self, robot: Description) -> Calibration | None:
        with contextlib.suppress(SetupError):
            paths = config_file.calibration_files(self._home.config)
            return load_calibration(paths.get("", paths), robot)
        return None

    def _find(self, stack: contextlib.ExitStack) -> tuple[str, Description, dict[str, Chain]]:
        owner, wishes, progress = self._owner, self._wishes, self._progress
        owner.step("1 of 5: Adapters and servos")
        chains = open_chains(owner, wishes.adapters, stack)
        surveys = {chain.path: survey(chain) for chain in chains}
        for path, found in surveys.items():
            owner.say(f"{path}: {found}", "ok" if found.tables else "note")
        before = self._before.get("robot")
        name = wishes.robot or progress.robot
        name = name or finding.which_robot(owner, surveys, before if isinstance(before, str) else None)
        robot = load_description(name, {}, self._home.folder, source="--robot")
        for bus in wishes.buses.keys() - set(robot.buses):
            raise SetupError(f"--port: {robot.name} has no bus {printable(bus)}. {suggest(bus, robot.buses)}")
        if unopened := set(wishes.buses.values()) - surveys.keys():
            raise SetupError(f"{min(unopened)} cannot be opened; the reason is above.")
        if wishes.track_m and not (robot.base and robot.base.kind == "differential"):
            raise SetupError(f"--track-m is for a robot on two wheels, which {robot.name} is not.")
        progress.robot = name
        old = self._old_calibration(robot)

        def back_up(tables: Mapping[str, Table]) -> object:
            return backup.add(self._home, progress.backup, tables, old)

        known = old
        if isinstance(wishes.calibration, Path | Mapping):
            known = calibrating.from_files(robot, wishes.calibration)
        wired = finding.Wirer(owner, robot, chains, progress.to_number, self._remember, back_up).wire(
            wishes.buses, known
        )
        for bus, chain in wired.items():
            owner.say(f"The {bus} bus of {robot.name} is complete, on {chain.path}", "ok")
        return name, robot, wired

    def _floors(self) -> Floors:
        try:
            return tightened(
                files.convert(self._before.get("floors", {}), dict[str, float], "config", "floors")
            )
        except ValueError as error:
            raise SetupError(f"{self._home.config}: {error}") from None

    def _calibrate(self, robot: Description, chains: Mapping[str, Chain]) -> None:
        owner, floors = self._owner, self._floors()
        tables = _read_all(robot, chains)
        findings = servo_findings({motor: vitals(table, floors) for motor, table in tables.items()}, floors)
        if failing := [each for each in findings if each.level == "fail"]:
            raise SetupError("\n".join(f"{each.cause} {each.fix}" for each in failing))
        for each in findings:
            if each.code != "servo.multi_turn":
                owner.say(str(each), "warn")
        by_name = {motor.name: table for motor, table in tables.items()}
        path = backup.add(self._home, self._progress.backup, by_name, self._old_calibration(robot))
        self._remember()
        owner.say(f"Their settings are backed up in {path}", "ok")

        owner.step("2 of 5: Calibration")
        calibration = self._obtain(robot, chains, tables)
        _release(owner, chains, _read_all(robot, chains), self._wishes.release)

        owner.step("3 of 5: Limits")
        save_all(chains, tables, calibration, floors, lambda: _write_calibration(self._home, calibration))
        self._progress.recorded, self._progress.recorded_over = {}, {}
        self._remember()
        owner.say("Each servo now keeps its own range, torque and heat limits, even without robotd.", "ok")
        owner.say(f"The calibration is in {self._home.folder / CALIBRATION}", "ok")

    def _obtain(
        self, robot: Description, chains: Mapping[str, Chain], tables: Mapping[Motor, Table]
    ) -> Calibration:
        owner, wish = self._owner, self._wishes.calibration
        held = calibrating.from_servos(robot, tables)
        old = self._old_calibration(robot)
        if (
            held
            and old
            and not self._differing(robot, old, tables)
            and not calibrating.seam_crossings(robot, old)
        ):
            held = old  # it may also say which grippers are mirrored
        if wish == "servos" and not held:
            raise SetupError("The servos hold no usable calibration. Name a file, or record one.")
        if not (wish or held or owner.attended):
            raise SetupError(
                "The servos are not calibrated. Give --calibration FILE, or run this in a terminal."
            )
        while True:
            options = (
                {"servos": "keep the one that the servos hold, from LeRobot or an earlier set-up"}
                if held
                else {}
            )
            options |= {
                "record": "move each joint by hand; about two minutes an arm",
                "file": "import LeRobot's file",
            }
            default = "servos" if held and not self._progress.recorded else "record"
            source = wish or owner.choose(
                "calibration", "Where should the calibration come from?", options, default
            )
            if source == "servos" and held:
                owner.say("Keeping the calibration that the servos hold.", "ok")
                return held
            if source == "record":
                return self._record(robot, chains, tables)
            try:
                return self._import(
                    robot, tables, self._ask_files(robot) if isinstance(source, str) else source
                )
            except SetupError as error:
                if wish:
                    raise
                owner.say(str(error), "warn")

    def _ask_files(self, robot: Description) -> Path | dict[str, Path]:
        if found := calibrating.lerobot_files():
            self._owner.say("LeRobot has these:\n" + "\n".join(f"  {path}" for path in found))
        parts = list(calibrating.parts(robot))
        question = "The file's path?" + " Leave it empty to give one file for each part." * (len(parts) > 1)
        if (text := self._owner.text("calibration.file", question)) or len(parts) == 1:
            return files.resolve(text, ".", "The path")
        return {
            part: files.resolve(
                self._owner.text(f"calibration.file.{part}", f"The file for `{part}`?"), ".", "The path"
            )
            for part in parts
        }

    @staticmethod
    def _differing(robot: Description, calibration: Calibration, tables: Mapping[Motor, Table]) -> list[str]:
        joints = calibrating.joints(robot)
        return [
            motor.name for motor in joints if tables[motor].offset != calibration[motor.name].homing_offset
        ]

    def _import(
        self, robot: Description, tables: Mapping[Motor, Table], source: Path | Mapping[str, Path]
    ) -> Calibration:
        calibration = calibrating.from_files(robot, source)
        if outside := calibrating.misplaced(robot, calibration, tables):
            raise SetupError(
                f"By that calibration, {', '.join(outside)} would be outside its own range, so it is stale or "
                "another robot's. Record a new one."
            )
        if differing := self._differing(robot, calibration, tables):
            stale = (
                f"That calibration's offsets are not the ones in {', '.join(differing)}, so it may be stale."
            )
            question = f"{stale} Write it into the servos all the same?"
            if not confirm(self._owner, "calibration.overwrite", question, False):
                raise SetupError(f"{stale} Use this robot's latest file, or record a new one.")
        self._owner.say("The calibration is imported.", "ok")
        return calibration

    def _record(
        self, robot: Description, chains: Mapping[str, Chain], tables: Mapping[Motor, Table]
    ) -> Calibration:
        owner, progress = self._owner, self._progress
        if not owner.attended:
            raise SetupError("Recording a calibration needs a person. Run this in a terminal, without --yes.")
        _release(owner, chains, tables, self._wishes.release)
        owner.say("Nothing is written to the servos until every part is done. Ctrl-C cancels.")
        for part, motors in calibrating.parts(robot).items():
            kept = all(
                motor.name in progress.recorded
                and progress.recorded_over.get(motor.name) == tables[motor].offset
                for motor in motors
            )
            if not kept:
                progress.recorded |= calibrating.record(owner, robot, chains, part)
                progress.recorded_over |= {motor.name: tables[motor].offset for motor in motors}
                self._remember()
            owner.say(f"Recorded{' earlier' * kept}: {part if part == 'head' else f'{part} arm'}.", "ok")
        found = progress.recorded | calibrating.wheel_entries(robot, tables)
        return {motor.name: found[motor.name] for motor in robot.motors}

    def _configure(self, name: str, robot: Description, buses: Mapping[str, str]) -> Config:
        home, owner, before = self._home, self._owner, self._before
        owner.step("4 of 5: Config")
        changes: dict[tuple[str, ...], object] = {("robot",): name, ("calibration",): CALIBRATION}
        if before and before.get("robot") != name:
            changes |= {("buses",): None, ("body",): None, ("start_pose",): None}
        changes |= {("buses", bus): path for bus, path in buses.items()}
        if not before:
            changes["state_dir",] = str(INSTALLED_STATE) if home.installed else "state"
        changes |= self._body(name, robot) | self._network() | self._grant(robot)
        with uninterrupted():
            config_file.change(home, changes)
        config = load_config(home.config)
        owner.say(f"Wrote {home.config}", "ok")
        for warning in config.warnings:
            owner.say(warning, "warn")
        return config

    def _body(self, name: str, robot: Description) -> dict[tuple[str, ...], object]:
        changes: dict[tuple[str, ...], object] = {}
        new = self._before.get("robot") != name
        if new and name in BUILT_IN and name.startswith("xlerobot"):
            options = {"front": "6 cm ahead of the cart's centre", "rear": "13 cm behind it"}
            changes["body", "mount"] = self._owner.choose(
                "mount", "Where are the arms' bases?", options, "front"
            )
        if self._wishes.track_m:
            changes["body", "track_m"] = self._wishes.track_m
        elif new and robot.base and robot.base.kind == "differential":
            question = (
                "How many centimetres is it from the middle of one tyre to the other's? Turns depend on it."
            )
            track_cm = self._owner.number("track", question, 10, 100, round(robot.base.track_m * 100, 1))
            changes["body", "track_m"] = round(track_cm / 100, 4)
        return changes

    def _network(self) -> dict[tuple[str, ...], object]:
        home, before = self._home, self._before
        if "listen" in before and not self._wishes.network:
            return {}
        network = self._wishes.network or self._owner.choose(
            "network", "Who may reach robotd?", NETWORKS, "tls"
        )
        port = str(before.get("listen", _PORT)).rpartition(":")[2]
        changes: dict[tuple[str, ...], object] = {
            ("listen",): f"{'127.0.0.1' if network == 'local' else '0.0.0.0'}:{port}"
        }
        if network != "tls":
            return changes | {("tls_certificate",): None, ("tls_key",): None}
        if "tls_key" in before:
            return changes
        certificate, key = home.folder / CERTIFICATE, home.folder / KEY
        if not (certificate.exists() and key.exists()):  # a pair that clients may have pinned is kept
            tls.make_certificate(certificate, key, ["robot.local"], replace=True)
        home.give_to_service(key)
        return changes | {("tls_certificate",): CERTIFICATE, ("tls_key",): KEY}

    def _grant(self, robot: Description) -> dict[tuple[str, ...], object]:
        if "grant" in self._before and not self._wishes.grant:
            return {}
        name = self._wishes.grant or config_file.CAUTIOUS
        path = self._home.folder / f"{name}.toml"
        if path.exists():
            self._owner.say(f"The ceiling is {path}, which was there already and is unchanged.", "note")
        else:
            self._home.write(path, config_file.grant_text(name, robot))
            self._owner.say(f"The ceiling, which nobody can exceed, is {path}", "ok")
        return {("grant",): path.name}

    def _finish(self, config: Config) -> None:
        home, owner = self._home, self._owner
        owner.step("5 of 5: Start")
        secure = config_file.read(home.config).get("tls_certificate")
        if not home.installed:
            start = [(home.command("run"), "start the daemon, and leave it running")]
        elif home.systemctl("restart"):
            owner.say("robotd is running, and starts at every boot. Nothing moves until you enable it.", "ok")
            start = []
        else:
            owner.say("robotd's service did not start. `journalctl -u robotd` says why.", "warn")
            start = [("sudo systemctl start robotd", "start the daemon")]
        host = (
            f"{socket.gethostname().partition('.')[0].lower()}.local"
            if config.host == "0.0.0.0"
            else config.host
        )
        address = f"Its address is {'https' if secure else 'http'}://{host}:{config.port}"
        if secure:
            address += f", with the certificate's SHA-256\n{tls.certificate_fingerprint(files.resolve(secure, home.folder, 'tls_certificate'))}"
        owner.say(f"{address}\nYour token will be in {Path(config.state_dir) / 'operator.token'}", "note")
        steps = [
            (home.command("commission"), "prove each direction and each stop; do not drive before this"),
            *start,
        ]
        steps.append((home.command("enable"), "give the servos torque"))
        if config.description.base:
            steps.append((home.command("pose 0 0 0"), "tell the robot where it stands"))
        owner.say("\nNext:\n" + "\n".join(f"  # {why}\n  {command}" for command, why in steps))


def restore(home: Home, owner: Owner, path: Path, release: bool) -> None:
    """Put a backup's settings back into the servos, which keep their ids."""
    saved = backup.load(path)
    robot, buses = load_wiring(home.config)
    backup.check(saved, robot, path)
    home.require_writable()
    with home.service_paused(owner), contextlib.ExitStack() as stack:
        chains = {bus: stack.enter_context(Chain(device, bus)) for bus, device in buses.items()}
        tables = _read_all(robot, chains)
        _release(owner, chains, tables, release)
        now = None
        with contextlib.suppress(SetupError):
            now = load_config(home.config).calibration
        undo = backup.add(home, backup.new_name(home), {m.name: table for m, table in tables.items()}, now)
        owner.say(f"Their present settings are backed up in {undo}", "ok")
        with uninterrupted():
            for motor in robot.motors:
                if motor.name in saved.servos:
                    backup.put_back(chains[motor.bus], motor, bytes(saved.servos[motor.name]))
            if saved.calibration:
                _write_calibration(home, saved.calibration)
                config_file.change(home, {("calibration",): CALIBRATION})
    owner.say(
        f"Restored {len(saved.servos)} servos{', and the calibration' * bool(saved.calibration)}.", "ok"
    )
    if not saved.calibration:
        owner.say(
            f"If that changed their offsets, robotd will not enable until `{home.command('setup')}`.", "note"
        )
