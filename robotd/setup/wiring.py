"""The first half of set-up: which robot this is, and getting every servo to answer on its own bus."""

import time
from collections.abc import Callable, Mapping, Sequence

from robotd.body.description import BUILT_IN, Description, Motor
from robotd.common.errors import SetupError
from robotd.setup.calibrate import Calibration
from robotd.setup.chain import Chain, Table, apart
from robotd.setup.diagnosis import Finding, wiring_findings
from robotd.setup.owner import Owner, Rows, confirm
from robotd.setup.servo_ids import number
from robotd.setup.survey import Survey, best_wirings, bus_ids, recognise, survey

_KINDS = {
    "xlerobot": "two arms and a head, on two wheels, up to version 0.3",
    "xlerobot-0.4": "the same from version 0.4.0, with 5-inch wheels and its arms 22 cm apart",
    "xlerobot-omni": "two arms and a head, on three omniwheels",
    "lekiwi": "one arm on three omniwheels",
    "so101": "one arm on a table",
    "so101-dual": "two arms on a table",
}
_WIGGLE_TICKS = 100
_BOOT_S = 2.0  # a servo that was just powered is mute for this long


def which_robot(owner: Owner, surveys: Mapping[str, Survey], before: str | None) -> str:
    name = recognise({path: found.ids for path, found in surveys.items()})
    if before is not None and (before not in BUILT_IN or name in (None, before.removesuffix("-0.4"))):
        return before
    if name == "xlerobot" and owner.attended:  # version 0.4 has the same ids
        owner.say("These are the ids of an XLeRobot on two wheels.")
    elif name and confirm(owner, "robot.confirm", f"This looks like {name}: {_KINDS[name]}. Is it?", True):
        return name
    if not owner.attended:
        raise SetupError(
            "These servos match no built-in robot. Run `robotd doctor`, or name it with --robot."
        )
    if not name:
        owner.say("The ids match no robot yet, which is normal with new servos.")
    return owner.choose("robot", "Which robot is this?", _KINDS)


class WiringSetup:
    """`pending` is the motors that still need an id, and `remember` is called whenever that changes."""

    def __init__(
        self,
        owner: Owner,
        robot: Description,
        chains: Sequence[Chain],
        pending: list[str],
        remember: Callable[[], None],
        back_up: Callable[[Mapping[str, Table]], object],
    ) -> None:
        self._owner, self._robot, self._pending = owner, robot, pending
        self._chains = {chain.path: chain for chain in chains}
        self._remember, self._back_up = remember, back_up

    def wire(self, named: Mapping[str, str], calibration: Calibration | None) -> dict[str, Chain]:
        """The chain of each bus, once all its servos answer. `named` fixes some buses' adapters."""
        robot, owner = self._robot, self._owner
        if len(self._chains) < len(robot.buses):
            raise SetupError(
                f"{robot.name} needs {len(robot.buses)} adapters, and there is {len(self._chains)}. "
                "Plug in the other, and run this again."
            )
        self._number_pending()
        patient = bool(owner.attended)
        while True:
            surveys = {path: survey(chain) for path, chain in self._chains.items()}
            ways = self._ways(surveys, named)
            problems, missing = self._problems(ways[0], surveys)
            if not problems:
                way = ways[0] if len(ways) == 1 else self._tell_apart(ways, surveys, calibration)
                return {bus: self._chains[path] for bus, path in way.items()}
            if patient and missing and all(problem.code == "bus.unpowered" for problem in problems):
                patient = False
                time.sleep(_BOOT_S)
                continue
            if not owner.attended:
                raise SetupError("\n".join(f"{problem.cause} {problem.fix}" for problem in problems))
            for problem in problems:
                owner.say(problem.cause if "robotd setup" in problem.fix else str(problem), "warn")
            options = {
                "number": f"give ids to {len(missing)} servo{'s' * (len(missing) != 1)}, one at a time",
                "again": "look again: I have seen to the cables and the power",
            }
            new = any(
                problem.code in ("bus.duplicate_id", "bus.baud", "bus.unexpected_id") for problem in problems
            )
            if owner.choose("wiring", "What now?", options, "number" if new else "again") == "number":
                self._pending[:] = [motor.name for motor in missing]
                self._remember()
                self._number_pending()
            patient = True

    def _ways(self, surveys: Mapping[str, Survey], named: Mapping[str, str]) -> list[dict[str, str]]:
        return best_wirings(self._robot, {path: found.ids for path, found in surveys.items()}, named)

    def _problems(
        self, way: Mapping[str, str], surveys: dict[str, Survey]
    ) -> tuple[list[Finding], list[Motor]]:
        problems, missing = [], []
        for bus, path in way.items():
            expected = bus_ids(self._robot, bus)
            if expected - surveys[path].tables.keys():
                surveys[path] = survey(self._chains[path], expected)
            found = surveys[path]
            findings = wiring_findings(self._robot, bus, found, set(found.tables))
            failing = any(finding.level == "fail" for finding in findings)
            problems += findings if failing else []
            # Among new servos, the one that is meant to have id 1 has it already.
            settled = found.tables.keys() | (found.crowded & {1} if expected - found.ids else set())
            own = [motor for motor in self._robot.motors if motor.bus == bus]
            missing += [motor for motor in own if motor.id not in settled] or (own if failing else [])
        return problems, missing

    def _number_pending(self) -> None:
        motors = [motor for motor in self._robot.motors if motor.name in self._pending]
        if not motors:
            return
        self._owner.say(
            "\nEach servo gets its id alone: one cable from an adapter, and none leading on. Any adapter "
            "will do. Leave the USB cables in. Ctrl-C keeps what is done, and the next run carries on."
        )
        for index, motor in enumerate(motors, 1):

            def back_up(table: Table, name: str = motor.name) -> object:
                return self._back_up({name: table})

            number(self._owner, list(self._chains.values()), motor, f"[{index}/{len(motors)}]", back_up)
            self._pending.remove(motor.name)
            self._remember()
        chains = [
            [
                f"  {motor.id:2}  {motor.name}"
                for motor in sorted(self._robot.motors, key=lambda m: m.id)
                if motor.bus == bus
            ]
            for bus in self._robot.buses
        ]
        for chain in chains:
            self._owner.say("\n".join(["\nFrom an adapter, in this order:", *chain]))
        either = " Either adapter can take either chain." * (len(chains) == 2)
        self._owner.wait("chain", f"Now chain the servos as above, and switch their power on.{either}")

    def _tell_apart(
        self, ways: list[dict[str, str]], surveys: Mapping[str, Survey], calibration: Calibration | None
    ) -> dict[str, str]:
        """Chains with the same ids differ in their offsets, or else in which one the owner moves."""
        fitting = [
            way
            for way in ways
            if calibration
            and all(
                surveys[way[motor.bus]].tables[motor.id].offset == calibration[motor.name].homing_offset
                for motor in self._robot.motors
                if motor.role != "wheel" and motor.name in calibration
            )
        ]
        if len(fitting) == 1:
            return fitting[0]
        for bus in self._robot.buses:
            paths = sorted({way[bus] for way in ways})
            if len(paths) > 1:
                if not self._owner.attended:
                    raise SetupError(
                        f"{' and '.join(paths)} have the same ids. Say which is which: --port {bus}=PATH."
                    )
                path = self._moved(bus, paths)
                ways = [way for way in ways if way[bus] == path]
        return ways[0]

    def _moved(self, bus: str, paths: Sequence[str]) -> str:
        motor = [motor for motor in self._robot.motors if motor.bus == bus][-1]
        while True:
            start = {path: self._chains[path].table(motor.id).position for path in paths}
            most = dict.fromkeys(paths, 0)

            def sample(start: dict[str, int] = start, most: dict[str, int] = most) -> Rows:
                for path in paths:
                    now = self._chains[path].table(motor.id).position
                    most[path] = max(most[path], abs(apart(now, start[path])))
                return [
                    ("adapter", ""),
                    *((p, "moved" if most[p] > _WIGGLE_TICKS else "still") for p in paths),
                ]

            self._owner.watch(
                f"wiggle.{motor.name}", f"The chains look alike. Move {motor.name} by hand.", sample
            )
            if len(moved := [path for path in paths if most[path] > _WIGGLE_TICKS]) == 1:
                return moved[0]
            self._owner.say("Move that one joint, by 20 degrees or more, and no other.", "warn")
