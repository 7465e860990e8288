"""`robotd setup`: the steps in order. Each can be left with Ctrl-C, and the next run carries on."""

import contextlib
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from firmware_limits.floors import Floors, tightened
from robotd.body.description import Description
from robotd.body.description_file import load_description
from robotd.body.zeros_file import require_readable
from robotd.common import files, tls
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.config.model import Config
from robotd.config.variants import stated_variants
from robotd.setup import backup, calibrate, head_camera, held_zeros, kit, relay, sources, wiring
from robotd.setup.chain import Chain, Table
from robotd.setup.config_file import Changes
from robotd.setup.configure import configure
from robotd.setup.diagnosis import require_sound, servo_findings, vitals
from robotd.setup.doctor import port_finding
from robotd.setup.eeprom import examine_all, go_limp, read_all, save_all, write_calibration
from robotd.setup.home import Home
from robotd.setup.owner import Owner, uninterrupted
from robotd.setup.session import CALIBRATION, Session, SetupOptions
from robotd.setup.survey import survey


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


class Setup:
    def __init__(self, home: Home, owner: Owner, given: SetupOptions) -> None:
        home.require_writable()
        self._session = Session(home, owner, given)

    def run(self) -> Config:
        session = self._session
        require_readable(session.zeros_path)
        session.recall()
        with relay.borrowed(session.home, session.owner):
            with contextlib.ExitStack() as stack:
                name, robot, chains = self._find(stack)
                power = kit.power(session)
                self._calibrate(robot, chains, power)
            config = configure(
                session, name, robot, {bus: chain.path for bus, chain in chains.items()}, power
            )
        session.forget()
        self._finish(config)
        return config

    def _find(self, stack: contextlib.ExitStack) -> tuple[str, Description, dict[str, Chain]]:
        session = self._session
        owner, given, progress = session.owner, session.given, session.progress
        owner.step("1 of 5: Adapters and servos")
        chains = open_chains(owner, given.adapters, stack)
        surveys = {chain.path: survey(chain) for chain in chains}
        for path, found in surveys.items():
            owner.say(f"{path}: {found}", "ok" if found.tables and not found.crowded else "note")
        if len(chains) < len(given.adapters) and not (given.robot or owner.attended):
            # Half of a robot can look like the whole of a smaller one.
            raise SetupError("An adapter cannot be opened; see above. Put that right, or add --robot.")
        before = None if owner.attended and kit.unasked(session) else session.before.get("robot")
        name = given.robot or progress.robot
        name = name or wiring.which_robot(owner, surveys, before if isinstance(before, str) else None)
        robot = load_description(name, {}, session.home.folder, source="--robot")
        for bus in given.buses.keys() - set(robot.buses):
            raise SetupError(f"--port: {robot.name} has no bus {printable(bus)}. {suggest(bus, robot.buses)}")
        if unopened := set(given.buses.values()) - surveys.keys():
            raise SetupError(f"{min(unopened)} cannot be opened; the reason is above.")
        if given.track_m and not (robot.base and robot.base.kind == "differential"):
            raise SetupError(f"--track-m is for a robot on two wheels, which {robot.name} is not.")
        if given.wheel_radius_m and not robot.base:
            raise SetupError(f"--wheel-radius-m is for a robot on wheels, which {robot.name} is not.")
        if given.mount:
            load_description(name, {"mount": given.mount}, session.home.folder, source="--mount")
        progress.robot = name
        old = session.old_calibration(robot)

        def back_up(tables: Mapping[str, Table]) -> object:
            return backup.add(session.home, progress.backup, tables, old)

        known = old
        if isinstance(given.calibration, Path | Mapping):
            known = calibrate.from_files(robot, given.calibration)
        wired = wiring.WiringSetup(owner, robot, chains, progress.to_number, session.remember, back_up).wire(
            given.buses, known
        )
        for bus, chain in wired.items():
            owner.say(f"The {bus} bus of {robot.name} is complete, on {chain.path}", "ok")
        return name, robot, wired

    def _floors(self) -> Floors:
        try:
            return tightened(
                files.convert(self._session.before.get("floors", {}), dict[str, float], "config", "floors")
            )
        except ValueError as error:
            raise SetupError(f"{self._session.home.config}: {error}") from None

    def _calibrate(self, robot: Description, chains: Mapping[str, Chain], power: Changes) -> None:
        session = self._session
        owner, floors, label = session.owner, self._floors(), files.describe("config", session.home.config)
        stated = power.get(("servo_variant",), session.before.get("servo_variant"))
        variants, tables = stated_variants(stated, robot, label), examine_all(robot, chains)
        found = {motor: vitals(table, floors, variants.get(motor.name)) for motor, table in tables.items()}
        findings = servo_findings(found, floors)
        require_sound(findings)
        for each in findings:
            if each.code != "servo.multi_turn":
                owner.say(str(each), "warn")
        by_name = {motor.name: table for motor, table in tables.items()}
        old = session.old_calibration(robot)
        path = backup.add(session.home, session.progress.backup, by_name, old)
        session.remember()
        owner.say(f"Their settings are backed up in {path}", "ok")

        owner.step("2 of 5: Calibration")
        calibration, held = sources.obtain(session, robot, chains, tables)
        go_limp(owner, chains, read_all(robot, chains), session.given.release)
        held = held | held_zeros.of_head(session, robot, chains, calibration, held)

        owner.step("3 of 5: Limits")
        with uninterrupted():
            save_all(
                chains,
                tables,
                calibration,
                floors,
                variants,
                lambda: write_calibration(session.home, calibration),
            )
            if old:
                head_camera.follow(session, robot, old, calibration, held)
            held_zeros.save(session, held, calibration)
        session.progress.recorded, session.progress.recorded_over, session.progress.zeros = {}, {}, {}
        session.remember()
        owner.say("Each servo now keeps its own range, torque and heat limits, even without robotd.", "ok")
        owner.say(f"The calibration is in {session.home.folder / CALIBRATION}", "ok")

    def _finish(self, config: Config) -> None:
        home, owner = self._session.home, self._session.owner
        owner.step("5 of 5: Start")
        if not home.installed:
            start = [(home.command("run"), "start the daemon, and leave it running")]
        elif home.start_service():
            owner.say("robotd is running, and starts at every boot. Nothing moves until you enable it.", "ok")
            start = []
        elif home.service("ActiveState"):
            why = home.service("StatusText") or "`journalctl -u robotd` says why."
            raise SetupError(f"The set-up is saved, but robotd's service did not start. {why}")
        else:
            owner.say("systemd does not answer, so robotd's service was not started.", "warn")
            start = [("sudo systemctl start robotd", "start the daemon")]
        host = (
            f"{socket.gethostname().partition('.')[0].lower()}.local"
            if config.host == "0.0.0.0"
            else config.host
        )
        address = f"Its address is {'https' if config.tls else 'http'}://{host}:{config.port}"
        if config.tls:
            fingerprint = tls.certificate_fingerprint(Path(config.tls[0]))
            address += f", with the certificate's SHA-256\n{fingerprint}"
        owner.say(f"{address}\nYour token will be in {Path(config.state_dir) / 'operator.token'}", "note")
        steps = [
            (home.command("commission"), "prove each direction and each stop; do not drive before this"),
        ]
        if config.description.arms:
            why = "measure each joint's zero; until then a gripper can be centimetres off"
            steps.append((home.command("calibrate arm"), why))
        steps += [*start, (home.command("enable"), "give the servos torque")]
        if config.description.base:
            steps.append((home.command("pose 0 0 0"), "tell the robot where it stands"))
        steps.append((home.command("pair"), "sign a phone or laptop in to the console"))
        owner.say("\nNext:\n" + "\n".join(f"  # {why}\n  {command}" for command, why in steps))
