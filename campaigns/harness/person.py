"""An owner with hands and eyes: the simulator's faults are the hands, and its ground truth the eyes."""

import contextlib
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

from campaigns.harness.listener import Listener
from robotd.config.model import Config
from robotd.setup import commission
from robotd.setup.owner import Rows
from robotd.setup.trial import Trial
from sim import geometry
from sim.errors import SimError
from sim.harness.bench import Bench
from sim.layouts import Joint
from sim.process import SimProcess

# What a person says when a joint's true angle has grown, and when it has shrunk.
WORDS = {
    "shoulder_pan": ("right", "left"),
    "shoulder_lift": ("forward", "back"),
    "elbow_flex": ("bend", "straighten"),
    "wrist_flex": ("down", "up"),
    "wrist_roll": ("anticlockwise", "clockwise"),
    "gripper": ("open", "close"),
    "head_motor_1": ("left", "right"),
    "head_motor_2": ("down", "up"),
}
_MOST_ASKED = 6


class Person(Listener):
    """`answers` overrides a key's answer. A callable is called, an exception raised, and a list used up.

    Each joint of a pose that they hold is off by up to `hand_deg`, and each length by up to `tape_m`.
    `short_deg` is how far short of a joint's upper stop they end its sweep; a negative one, of its lower.
    """

    def __init__(
        self,
        sim: Bench | SimProcess,
        answers: Mapping[str, Any] | None = None,
        adapters: Mapping[str, str] | None = None,
        *,
        seed: int = 0,
        hand_deg: float = 0.0,
        tape_m: float = 0.0,
        short_deg: Mapping[str, float] | None = None,
    ) -> None:
        self.sim, self.answers = sim, dict(answers or {})
        self.layout = sim.layout
        self.adapters = adapters or {bus: bus for bus in self.layout.buses}  # where each chain is plugged in
        super().__init__()
        self.tables: list[Rows] = []
        self._dice, self._hand_deg, self._tape_m = random.Random(seed), hand_deg, tape_m
        self._short_deg = short_deg or {}
        self._before: dict[str, Any] = {}
        self._wheels_before: dict[str, float] = {}

    def pause(self) -> None:
        self._before, self._wheels_before = self.sim.truth(), self._wheel_angles()

    def wait(self, key: str, request: str) -> None:
        if self._given(key) is not None:
            return
        kind, _, what = key.partition(".")
        if kind == "number":
            for bus in self.layout.buses:
                self.sim.inject("connect", bus=bus, motors=[what] * (bus == self.layout.buses[0]))
        elif kind == "chain":
            for bus, adapter in self.adapters.items():
                motors = [joint.name for joint in self.layout.joints if joint.bus == bus]
                self.sim.inject("connect", bus=adapter, motors=motors)
        elif key.startswith("calibrate.middle"):
            for joint in self._part(key):
                off_deg = self._dice.uniform(-self._hand_deg, self._hand_deg)
                self._put(joint, 45 * joint.name.endswith("gripper") + off_deg)
        elif kind == "ready":
            for wheel in self.layout.wheels:
                self.sim.inject("lift_wheel", motor=wheel.name)
        elif key == "floor.down":
            self.sim.clear("lift_wheel")

    def watch(self, key: str, request: str, sample: Callable[[], Rows]) -> None:
        share = self._given(key) or 1.0
        self.tables.append(sample())
        if key.startswith("wiggle"):
            self.sim.inject("move_joint", motor=key.partition(".")[2], angle_deg=50)
            self.tables.append(sample())
            return
        for end in (None, 0, None, 1, None):
            for joint in self._part(key):
                self._put(joint, 0 if end is None else share * self._ends_deg(joint)[end])
            self.tables.append(sample())
        for joint in self._part(key):
            self._put(joint, joint.rest_deg)

    def choose(self, key: str, question: str, options: Mapping[str, str], default: str | None = None) -> str:
        answer = self._given(key) or self._seen(key) or default
        if answer not in options:
            raise SimError(f"No answer to {key}: {question} {list(options)}\n{self.transcript}")
        return str(answer)

    def text(self, key: str, question: str) -> str:
        return str(self._given(key) or "")

    def number(self, key: str, question: str, low: float, high: float, default: float | None) -> float:
        answer = self._given(key)
        if answer is None and (length_m := self._length_m(key)) is not None:
            answer = round(100 * abs(length_m + self._dice.uniform(-self._tape_m, self._tape_m)), 1)
        answer = default if answer is None else answer
        if answer is None or not low <= answer <= high:
            raise SimError(f"{answer} is no answer to {key}: {question}\n{self.transcript}")
        return float(answer)

    def _given(self, key: str) -> Any:
        self.asked.append(key)
        if self.asked.count(key) >= _MOST_ASKED:
            raise SimError(f"{key} is asked for ever:\n{self.transcript}")
        answer = self.answers.get(key)
        if isinstance(answer, list):
            answer = answer.pop(0) if answer else None
        if isinstance(answer, type):
            raise answer
        return answer() if callable(answer) else answer

    def _part(self, key: str) -> list[Joint]:
        part, layout = key.rpartition(".")[2], self.layout
        if part == "head":
            return [joint for joint in layout.joints if joint.name.startswith("head")]
        arm = next((arm for arm in layout.arms if arm.name == part), layout.arms[0])
        return [joint for joint in layout.joints if joint.name.removeprefix(arm.prefix) in list(WORDS)[:6]]

    def _put(self, joint: Joint, degrees: float) -> None:
        self.sim.inject("move_joint", motor=joint.name, angle_deg=degrees)

    def _ends_deg(self, joint: Joint) -> tuple[float, float]:
        assert joint.stops_rad
        (low, high), short = map(math.degrees, joint.stops_rad), self._short_deg.get(joint.name, 0.0)
        return low - min(short, 0), high - max(short, 0)

    def _wheel_angles(self) -> dict[str, float]:
        """Rolling forward, in radians. Only a bench shows them."""
        servos = self.sim.rig.servos if isinstance(self.sim, Bench) else {}
        return {w.name: servos[w.name].shaft.angle_rad * w.forward for w in self.layout.wheels if servos}

    def _rolled(self) -> dict[str, float]:
        return {name: now - self._wheels_before[name] for name, now in self._wheel_angles().items()}

    def _seen(self, key: str) -> str | None:
        kind, _, what = key.partition(".")
        if kind == "wheel":
            rolled = self._rolled()
            return max(rolled, key=lambda name: abs(rolled[name])).split("_")[1]
        if kind == "direction" and what.endswith("wheel"):
            words = ("front", "back") if len(self.layout.wheels) == 2 else ("clockwise", "anticlockwise")
            return words[self._rolled()[what] < 0]
        if kind == "direction":
            turned = self.sim.truth()["joints_deg"][what] - self._before["joints_deg"][what]
            return next(words for end, words in WORDS.items() if what.endswith(end))[bool(turned < 0)]
        if kind == "folded":
            lift, elbow = (self.sim.truth()["joints_deg"][joint.name] for joint in self._part(key)[1:3])
            return "yes" if lift < -60 and elbow > 60 else "no"
        if key == "servo_variant":
            return "12V" if self._supply_v() > 9 else "7.4V"
        if key in ("battery", "mount"):
            return "none" if key == "battery" else "forward" if self.layout.axle_x_m else "front"
        if key == "stops.seen":
            time.sleep(0.3)
            return "no" if any(abs(mps) > 0.001 for mps in self.sim.truth()["wheels_mps"].values()) else "yes"
        return self._seen_on_floor(what) if kind == "floor" else None

    def _seen_on_floor(self, what: str) -> str | None:
        if what not in ("drive.way", "turn.way", "turn.end"):
            return None
        then, now = self._before["base"], self.sim.truth()["base"]
        if what == "drive.way":
            way = math.atan2(now["y"] - then["y"], now["x"] - then["x"]) - then["heading"]
            if abs(math.cos(way)) < 0.9 or math.hypot(now["y"] - then["y"], now["x"] - then["x"]) < 0.2:
                return "other"
            return "forward" if math.cos(way) > 0 else "backward"
        left, *_, right = self._rolled().values()
        rim_rad = (right - left) / 2 if len(self.layout.wheels) == 2 else left
        roughly = rim_rad * self.layout.wheel_radius_m / (self._track_m() / 2)
        turned = roughly + math.remainder(now["heading"] - then["heading"] - roughly, math.tau)
        if what == "turn.way":
            return "anticlockwise" if turned > 0 else "clockwise"
        over = abs(turned) - math.tau
        return "far" if abs(over) > math.tau / 4 else "past" if over > 0 else "short"

    def _supply_v(self) -> float:
        return self.sim.register(self.layout.joints[0].name, 62) / 10

    def _track_m(self) -> float:
        return self.layout.track_m if len(self.layout.wheels) == 2 else 2 * geometry.OMNI_RADIUS_M

    def _length_m(self, key: str) -> float | None:
        if key in ("track", "floor.track"):
            return self._track_m()
        if key == "wheel_diameter":
            return 2 * self.layout.wheel_radius_m
        if key in ("floor.drive.cm", "floor.turn.cm"):
            return math.dist(*map(self._left_wheel, (self._before["base"], self.sim.truth()["base"])))
        return None

    def _left_wheel(self, base: Mapping[str, float]) -> tuple[float, ...]:
        bearing = math.radians(90 if len(self.layout.wheels) == 2 else 60)
        out_m = self._track_m() / 2
        at = (self.layout.axle_x_m + out_m * math.cos(bearing), out_m * math.sin(bearing), 0.0)
        return geometry.to_floor_frame((base["x"], base["y"], base["heading"]), at)


def daemons_in_real_time(sim: Bench) -> contextlib.AbstractContextManager[object]:
    """For commissioning on a bench, which must keep real time while commissioning runs a daemon."""

    @contextlib.contextmanager
    def trial(config: Config, rate_hz: int) -> Iterator[Trial]:
        with sim.real_time(), Trial(config, rate_hz) as running:
            yield running

    return mock.patch.object(commission, "Trial", trial)
