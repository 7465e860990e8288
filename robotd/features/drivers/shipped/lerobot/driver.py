"""Any LeRobot `Robot`, plugins included. Each skill's `options` say which of its keys an argument moves.

A robot is only ever sent whole actions, as LeRobot's own commands send them, since some need every key.
Its `connect` can drop an arm or home a lift, so that is an action, and no part of `open`.
"""

import dataclasses
import importlib
import math
import numbers
import os
import pkgutil
import re
import threading
import time
from collections.abc import Mapping
from concurrent import futures
from contextlib import suppress
from pathlib import Path
from typing import Any

from robotd.driver import Call, Driver, Outcome, Refused, Why, reached, stalled

# All are choices.
LEAD_TOLERANCES = 5  # how far a goal may run ahead of its joint, which bounds the push of a blocked one
DEFAULT_TOLERANCE = 3.0  # for a joint that no skill moves
PATIENCE_S = 1.0  # without progress, after which it is blocked
SPEED_SHARE = 0.3  # by which a measured velocity may miss the commanded one
RESCUES = 3  # starts that may connect by themselves, to stop what a dead process left going

_POSITION = re.compile(r".*\.(pos|q)")
_VELOCITY = re.compile(r".*(\.vel|velocity|\.vx|\.vy|\.vtheta)")
_TIMING = {"position": "speed", "velocity": "seconds"}
_SO101 = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


@dataclasses.dataclass(frozen=True)
class _Motion:
    """A skill's options. `scale` turns an argument into LeRobot's unit, and `tolerance` is in its own."""

    motion: str
    tolerance: float
    keys: dict[str, str] = dataclasses.field(default_factory=dict)
    scale: dict[str, float] = dataclasses.field(default_factory=dict)
    brakes: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class _Aim:
    """`target` is in LeRobot's unit."""

    name: str
    key: str
    target: float
    scale: float


class _Record:
    """A file that exists while something may be going that will not rest by itself. A line is a rescue."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def rescues(self) -> int | None:
        return self._path.read_bytes().count(b"\n") if self._path.exists() else None

    def note(self, line: bytes = b"") -> None:
        with self._path.open("ab", buffering=0) as file:
            file.write(line)
            os.fsync(file.fileno())
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def clear(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class LeRobot(Driver):
    def open(self) -> None:
        if any(it["effect"] == "shutoff" for it in self.skills.values()):
            raise _misfit("A motion cannot be a shutoff. Make it an action.")
        acting = {name: it for name, it in self.skills.items() if it["effect"] == "actuate"}
        self._connectors = [name for name, it in acting.items() if it["options"] == {"connect": True}]
        if not self._connectors:
            raise _misfit("The manifest needs an action with `options = { connect = true }`. Add it.")
        self._motions = {
            name: _motion(name, it) for name, it in acting.items() if name not in self._connectors
        }
        self._named = {key: it.motion for it in self._motions.values() for key in it.keys.values()}
        self._robot: Any = _MockRobot(self._named, acting) if self.mock else _make(self.config)
        self._period_s, self._lock = 1 / self.config["rate_hz"], threading.RLock()
        kinds = {key: self._kind(key) for key in self._robot.action_features if not key.endswith(".torque")}
        self._velocities = [key for key, kind in kinds.items() if kind == "velocity"]
        self._positions = [key for key, kind in kinds.items() if kind == "position"]
        braked = {key for it in self._motions.values() if it.brakes for key in it.keys.values()}
        self._runaways = {*self._velocities, *(braked & kinds.keys())}  # these keep their last speed
        self._goals: dict[str, float] = {}
        self._moving: set[str] = set()
        self._connected, self._connector = False, futures.ThreadPoolExecutor(1)
        self._connecting: futures.Future[None] | None = None
        self._record = _Record(self.folder / ("mock.v1" if self.mock else "moving.v1"))
        if self.mock:
            self._connect()
        elif (rescues := self._record.rescues()) is not None and rescues < RESCUES:
            print("The last process ended with the robot in motion. Connecting, to stop it.")
            with suppress(OSError):
                self._record.note(b"rescue\n")
            self._connect()

    def stop(self, why: Why) -> None:
        with self._lock:
            if self._connected:
                self._halt()
            elif self._connecting and not self._connecting.done():
                raise Refused("body.moving", "The robot is connecting, which cannot be interrupted.")
            elif self._record.rescues() is not None:
                raise Refused("body.moving", "The robot may have been left moving, and cannot be reached.")

    def close(self) -> None:
        self._connector.shutdown()
        with self._lock:
            if self._connected:
                self._robot.disconnect()

    def check(self, call: Call) -> None:
        if call.skill not in self._connectors:
            self._aims(call)
            self._require_connection()

    def perform(self, call: Call) -> Outcome | Mapping[str, Any]:
        if call.skill in self._connectors:
            return self._await_connection(call)
        self._require_connection()
        if call.skill not in self._motions:
            return {"observation": {key: round(value, 4) for key, value in self._observe().items()}}
        motion, aims = self._motions[call.skill], self._aims(call)
        if any(it.key in self._runaways for it in aims):
            self._note_motion()
        with self._lock:
            self._follow(self._observe())
        return (self._move if motion.motion == "position" else self._drive)(call, motion, aims)

    def _require_connection(self) -> None:
        if not self._connected:
            step = f"Support its arms, clear its way, and call {self._connectors[0]}."
            raise Refused("body.disconnected", f"The robot is not connected. {step}")

    def _note_motion(self) -> None:
        try:
            self._record.note()
        except OSError as error:
            raise _misfit(f"{self.folder} cannot be written: {error.strerror}. Free some space.") from None

    def _await_connection(self, call: Call) -> Outcome:
        """It has a thread of its own. To be killed for a late stop would leave a homing lift running."""
        with self._lock:
            call.wait()
            if not self._connected and (self._connecting is None or self._connecting.done()):
                self._connecting = self._connector.submit(self._connect_as_asked)
        while self._connecting and not self._connecting.done():
            call.wait(self._period_s)
        if self._connecting and (error := self._connecting.exception()):
            said = " ".join(str(error).split())[:400] or type(error).__name__
            return stalled("body.setup", f"The robot did not connect. {said}")
        return reached(f"It is connected, and observes {len(self._observe())} numbers.")

    def _connect_as_asked(self) -> None:
        """One that fails is reported to its caller, and gives no later start a reason to try again."""
        at_rest = self._record.rescues() is None
        if self._runaways:
            self._note_motion()
        try:
            self._connect()
        except Exception:
            if at_rest:
                self._record.clear()
            self._robot = _make(self.config)  # one that is half connected refuses to connect again
            raise

    def _connect(self) -> None:
        try:
            self._robot.connect(calibrate=False)
            if not self._robot.is_calibrated:
                raise _misfit("It is not calibrated. Run lerobot-calibrate, and set `calibration_dir`.")
            seen = self._observe()
            for key in set(self._positions) - seen.keys():
                raise _misfit(f"It does not observe `{key}`, which could be neither held nor checked.")
            with self._lock:
                self._goals = {key: seen[key] for key in self._positions}
                self._send()
                self._record.clear()
                self._connected = True
        except Exception:
            with suppress(Exception):
                self._robot.disconnect()
            raise

    def _halt(self) -> None:
        """A joint at rest keeps its goal, or each stop would let it sag further. A gripper keeps its grip."""
        moving, self._moving = self._moving, set()
        if moving:
            self._send()  # first, in case the robot can no longer be read
        seen = self._observe()
        self._follow(seen)
        self._goals |= {key: seen[key] for key in moving & self._goals.keys() if "gripper" not in key}
        if moving or self._runaways:
            self._send()
        self._record.clear()

    def _follow(self, seen: Mapping[str, float]) -> None:
        """A joint that was pushed away, or fell in a power cut, must not leap back to its old goal."""
        for key, goal in self._goals.items():
            if "gripper" not in key and abs(seen[key] - goal) > self._lead(key):
                self._goals[key] = seen[key]

    def _lead(self, key: str) -> float:
        """In LeRobot's unit, by the strictest skill that can move this key."""
        tolerances = [
            it.tolerance * it.scale.get(argument, 1.0)
            for name, it in self._motions.items()
            for argument, field in self.skills[name]["args"].items()
            if (it.keys.get(argument) == key if key in self._named else field["type"] in ("map", "table"))
        ]
        return LEAD_TOLERANCES * min(tolerances, default=DEFAULT_TOLERANCE)

    def _kind(self, key: str) -> str:
        if key in self._named:
            return self._named[key]
        if not (_POSITION.fullmatch(key) or _VELOCITY.fullmatch(key)):
            raise _misfit(f"Nothing says how to stop `{key}`. Name it in a skill's `options.keys`.")
        return "position" if _POSITION.fullmatch(key) else "velocity"

    def _aims(self, call: Call) -> list[_Aim]:
        motion, aims = self._motions[call.skill], []
        # A key with a skill of its own has limits of its own, which a table of joints must not get round.
        joints = {key.rpartition(".")[0]: key for key in self._positions if key not in self._named}
        for argument, value in call.args.items():
            scale = motion.scale.get(argument, 1.0)
            if isinstance(value, dict):
                for name in value.keys() - joints.keys():
                    detail = f"The robot has no joint {name[:60]}. Choose from `joints`."
                    raise Refused("body.absent", detail, joints=sorted(joints))
                aims += [_Aim(name, joints[name], it * scale, scale) for name, it in value.items()]
            elif (key := motion.keys.get(argument, "")) in (*self._positions, *self._velocities):
                aims.append(_Aim(argument, key, value * scale, scale))
            elif key and (value or motion.motion == "position"):
                raise Refused("body.absent", f"The robot has no `{key}`, which `{argument}` would move.")
        if not aims:
            raise Refused("body.absent", "That names nothing of this robot's. Give a target.")
        return aims

    def _move(self, call: Call, motion: _Motion, aims: list[_Aim]) -> Outcome:
        """The goals advance by a step for each action sent, so a late one never makes the robot hurry."""
        seen, lead = self._observe(), LEAD_TOLERANCES * motion.tolerance
        start = {it: _near(self._goals[it.key], seen[it.key], lead * abs(it.scale)) for it in aims}
        span = max(abs((it.target - start[it]) / it.scale) for it in aims)
        step = call.args["speed"] * self._period_s / span if span else 1.0
        share, best, waited_s, lagging = 0.0, math.inf, 0.0, False
        while True:
            if share < 1 and not lagging:
                share, waited_s = min(1.0, share + step), 0.0
            with self._lock:
                call.wait()
                self._moving = {it.key for it in aims}
                self._goals |= {it.key: start[it] + share * (it.target - start[it]) for it in aims}
                self._send()
            call.wait(self._period_s)
            seen = self._observe()
            errors = {it: abs((it.target - seen[it.key]) / it.scale) for it in aims}
            measured = {it.name: round(seen[it.key] / it.scale, 4) for it in aims}
            worst = max(errors, key=errors.__getitem__)
            if share == 1 and errors[worst] <= motion.tolerance:
                with self._lock:
                    self._moving = set()
                    self._send()
                    self._record.clear()
                return reached(f"It is within {errors[worst]:.2g} of its target.", measured=measured)
            behind = {
                it: (self._goals[it.key] - seen[it.key]) * math.copysign(1 / it.scale, it.target - start[it])
                for it in aims
            }
            lagging, waited_s = max(behind.values()) > lead, waited_s + self._period_s
            if (total := sum(errors.values())) < best - motion.tolerance / 10:
                best, waited_s = total, 0.0
            if waited_s > PATIENCE_S:
                self.stop("failed")
                stuck = max(behind, key=behind.__getitem__) if lagging else worst
                detail = f"{stuck.name} stopped {errors[stuck]:.3g} from its target. Clear its way."
                return stalled("body.blocked", detail, measured=measured)

    def _drive(self, call: Call, motion: _Motion, aims: list[_Aim]) -> Outcome:
        end_s, samples = time.monotonic() + call.args["seconds"], list[dict[str, float]]()
        while not samples or time.monotonic() < end_s:
            with self._lock:
                call.wait()
                self._moving = {it.key for it in aims}
                self._send({it.key: it.target for it in aims})
            call.wait(min(self._period_s, max(0.0, end_s - time.monotonic())))
            samples.append(self._observe())
        self.stop("cancelled")
        for it in aims:
            if it.key not in samples[-1]:
                return stalled("body.unobserved", f"It was driven, but does not observe `{it.key}`.")
        late = samples[len(samples) // 2 :]  # once it is up to speed
        mean = {it: sum(seen[it.key] for seen in late) / len(late) for it in aims}
        measured = {it.name: round(mean[it] / it.scale, 4) for it in aims}
        for it in aims:
            if it.target and abs(mean[it] / it.target - 1) > SPEED_SHARE:
                detail = f"{it.name} was {measured[it.name]:g}, and not {it.target / it.scale:g}."
                return stalled("body.blocked", f"{detail} Clear its way.", measured=measured)
        for _ in range(math.ceil(PATIENCE_S / self._period_s)):
            call.wait(self._period_s)
            seen = self._observe()
            if all(abs(seen[it.key] / it.scale) <= motion.tolerance for it in aims):
                return reached("It drove at that speed, and is at rest.", measured=measured)
        return stalled("body.moving", "It still moves after its stop. Cut its power.", measured=measured)

    def _observe(self) -> dict[str, float]:
        with self._lock:
            seen = self._robot.get_observation()
        real = {key: float(value) for key, value in seen.items() if isinstance(value, numbers.Real)}
        return {key: value for key, value in real.items() if math.isfinite(value)}

    def _send(self, velocities: Mapping[str, float] | None = None) -> None:
        action = self._goals | dict.fromkeys(self._velocities, 0.0)
        for motion in self._motions.values():
            if own := self._goals.keys() & motion.keys.values():
                action |= dict.fromkeys(motion.brakes, 0.0)
                for brake in motion.brakes if own & self._moving else ():
                    del action[brake]
        self._robot.send_action(action | dict(velocities or {}))


def _near(value: float, centre: float, reach: float) -> float:
    return min(centre + reach, max(centre - reach, value))


def _misfit(detail: str) -> Refused:
    return Refused("body.setup", detail)


def _motion(name: str, skill: Mapping[str, Any]) -> _Motion:
    at, args = f"`skills.{name}.options`", skill["args"]
    try:
        motion = _Motion(**skill["options"])
        sound = motion.motion in _TIMING and all(it > 0 for it in (motion.tolerance, *motion.scale.values()))
        sound &= isinstance(motion.brakes, list) and motion.keys.keys() | motion.scale.keys() <= args.keys()
    except (TypeError, AttributeError):
        sound = False
    if not sound:
        raise _misfit(
            f'{at} takes `motion` ("position" or "velocity"), a `tolerance` above 0, a list of `brakes`, '
            "and `keys` and a `scale` above 0 by argument. Correct it."
        )
    timing = _TIMING[motion.motion]
    if args.get(timing, {}).get("min", 0) <= 0 or args[timing].get("optional"):
        raise _misfit(f"`skills.{name}.args` needs `{timing}`, with a `min` above 0. Add it.")
    for argument in args.keys() - motion.keys.keys() - {timing}:
        if args[argument]["type"] not in ("map", "table") or motion.motion != "position":
            raise _misfit(f"{at} does not say what `{argument}` moves. Add it to `keys`.")
    return motion


def _make(config: Mapping[str, Any]) -> Any:
    """The robot that LeRobot's own commands would make from these flags, not yet connected."""
    try:
        import draccus
        from lerobot import robots
        from lerobot.utils.import_utils import register_third_party_plugins
    except ImportError as error:
        raise _misfit(f"LeRobot is missing ({error}). Set `python` to its environment's Python.") from None
    flags = dict(flag.removeprefix("--robot.").partition("=")[::2] for flag in config["flags"])
    flags |= config.get("ports", {}) | {key: config[key] for key in {"calibration_dir"} & config.keys()}
    wanted, known = flags.get("type"), robots.RobotConfig.get_known_choices
    register_third_party_plugins()
    # A built-in robot registers itself when its package is imported, and some of those are slow.
    packages = [it.name for it in pkgutil.iter_modules(robots.__path__) if it.ispkg]
    for package in sorted(packages, key=lambda name: name[:2] != (wanted or "")[:2]):
        if wanted not in known():
            with suppress(ImportError):
                importlib.import_module(f"lerobot.robots.{package}")
    if wanted not in known():
        raise _misfit(f"`flags` needs a --robot.type from: {', '.join(sorted(known()))}.")
    whole = dataclasses.make_dataclass("Flags", [("robot", robots.RobotConfig)])
    try:
        settings = draccus.parse(whole, args=[f"--robot.{key}={value}" for key, value in flags.items()]).robot
    except SystemExit:
        raise _misfit(f"LeRobot refuses a flag for {wanted}. The log names it.") from None
    _soften(settings, "", flags)
    return robots.make_robot_from_config(settings)


def _soften(settings: Any, prefix: str, flags: Mapping[str, str]) -> None:
    """Unless a flag says otherwise, an arm is not dropped at shutdown, and no camera delays a stop."""
    for field in dataclasses.fields(settings):
        value, flag = getattr(settings, field.name), prefix + field.name
        if dataclasses.is_dataclass(value):
            _soften(value, f"{flag}.", flags)
        elif field.name == "disable_torque_on_disconnect" and flag not in flags:
            setattr(settings, field.name, False)
        elif field.name == "cameras" and flag not in flags:
            setattr(settings, field.name, {})


class _MockRobot:
    """Two SO-101 arms and whatever else the manifest names, each of which obeys at once."""

    is_calibrated = True

    def __init__(self, named: Mapping[str, str], skills: Mapping[str, Any]) -> None:
        joints = [f"arm_{side}_{joint}" for side in ("left", "right") for joint in _SO101]
        for field in (field for skill in skills.values() for field in skill["args"].values()):
            if field["type"] in ("map", "table"):
                joints += field.get("fields") or field.get("example") or ()
        self.action_features = dict.fromkeys([*(f"{joint}.pos" for joint in joints), *named], float)
        self._state = dict.fromkeys(self.action_features, 0.0)

    def connect(self, calibrate: bool) -> None:
        pass

    def disconnect(self) -> None:
        pass

    def get_observation(self) -> dict[str, float]:
        return dict(self._state)

    def send_action(self, action: Mapping[str, float]) -> None:
        self._state |= {key: action[key] for key in self._state.keys() & action.keys()}
