"""An owner with hands and eyes: the simulator's faults are the hands, and its ground truth the eyes."""

import contextlib
import math
import threading
import time

from robotd.setup.flow import Setup
from robotd.setup.home import Home
from robotd.setup.session import SetupOptions
from sim.errors import SimError
from sim.layouts import LAYOUTS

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


class Person:
    """`answers` overrides a key's answer. A callable is called, and an exception raised."""

    attended = True

    def __init__(self, sim, robot="xlerobot", answers=None, adapters=None):
        self.sim, self.layout, self.answers = sim, LAYOUTS[robot], dict(answers or {})
        self.adapters = adapters or {
            bus: bus for bus in self.layout.buses
        }  # where each chain gets plugged in
        self.heard, self.asked, self.tables = [], [], []
        self._rolled, self._eyes = {}, None

    @property
    def transcript(self):
        return "\n".join(self.heard)

    def step(self, title):
        self.heard.append(title)

    def say(self, text, level=""):
        self.heard.append(f"{level} {text}")

    def _given(self, key):
        self.asked.append(key)
        assert self.asked.count(key) < 6, f"{key} is asked for ever:\n{self.transcript}"
        answer = self.answers.get(key)
        if isinstance(answer, list):
            answer = answer.pop(0) if answer else None
        if isinstance(answer, type):
            raise answer
        return answer() if callable(answer) else answer

    def pause(self):
        self._angles, self._rolled = self.sim.truth()["joints_deg"], {}
        if self.heard[-1].endswith("the wheels."):
            self._blink = threading.Event()
            self._eyes = threading.Thread(target=self._watch_wheels, daemon=True)
            self._eyes.start()

    def _watch_wheels(self):
        with contextlib.suppress(SimError):  # the test ended without asking what was seen
            while not self._blink.wait(0.1):
                for name, speed in self.sim.truth()["wheels_mps"].items():
                    self._rolled[name] = self._rolled.get(name, 0) + speed

    def look_away(self):
        if self._eyes:
            self._blink.set()
            self._eyes.join()

    def wait(self, key, request):
        if self._given(key) is not None:
            return
        kind, _, what = key.partition(".")
        if kind == "number":
            for bus in self.layout.buses:
                self.sim.inject("connect", bus=bus, motors=[what] * (bus == self.layout.buses[0]))
        elif kind == "chain":
            for bus, adapter in self.adapters.items():
                self.sim.inject(
                    "connect", bus=adapter, motors=[j.name for j in self.layout.joints if j.bus == bus]
                )
        elif key.startswith("calibrate.middle"):
            for joint in self._part(key):
                self._put(joint, 45 if joint.name.endswith("gripper") else 0)
        elif kind == "ready":
            for wheel in self.layout.wheels:
                self.sim.inject("lift_wheel", motor=wheel.name)

    def _part(self, key):
        part = key.rpartition(".")[2]
        if part == "head":
            return [joint for joint in self.layout.joints if joint.name.startswith("head")]
        arm = next((arm for arm in self.layout.arms if arm.name == part), self.layout.arms[0])
        return [
            joint for joint in self.layout.joints if joint.name.removeprefix(arm.prefix) in list(WORDS)[:6]
        ]

    def _put(self, joint, degrees):
        self.sim.inject("move_joint", motor=joint.name, angle_deg=degrees)

    def watch(self, key, request, sample):
        share = self._given(key) or 1.0
        self.tables.append(sample())
        if key.startswith("wiggle"):
            self.sim.inject("move_joint", motor=key.partition(".")[2], angle_deg=50)
            self.tables.append(sample())
            return
        for end in (None, 0, None, 1, None):
            for joint in self._part(key):
                self._put(joint, 0 if end is None else share * math.degrees(joint.stops_rad[end]))
            self.tables.append(sample())
        for joint in self._part(key):
            self._put(joint, joint.rest_deg)

    def choose(self, key, question, options, default=None):
        self.look_away()
        answer = self._given(key) or self._seen(key, options) or default
        assert answer in options, f"{key}: {question} {list(options)}\n{self.transcript}"
        return answer

    def _seen(self, key, options):
        kind, _, motor = key.partition(".")
        if kind == "wheel":
            return max(self._rolled, key=lambda name: abs(self._rolled[name])).split("_")[1]
        if kind == "direction" and motor in self._rolled:
            words = ("front", "back") if len(self._rolled) == 2 else ("clockwise", "anticlockwise")
            return words[self._rolled[motor] < 0]
        if kind == "direction":
            turned = self.sim.truth()["joints_deg"][motor] - self._angles[motor]
            return next(words for end, words in WORDS.items() if motor.endswith(end))[turned < 0]
        if key == "stops.seen":
            time.sleep(0.3)
            return "no" if any(abs(mps) > 0.001 for mps in self.sim.truth()["wheels_mps"].values()) else "yes"
        return None

    def text(self, key, question):
        return self._given(key)

    def number(self, key, question, low, high, default):
        return self._given(key) or default


def set_up(folder, sim, owner, **given):
    """On the simulator's own ports, and for this computer alone unless told otherwise."""
    given = {"adapters": [str(port) for port in sim.ports.values()], "network": "local"} | given
    return Setup(Home(folder / "robotd.toml"), owner, SetupOptions(**given)).run()


def eeprom(sim):
    """What each servo holds after a power cycle."""
    motors = sim.truth()["servos"]
    for motor in motors:
        sim.inject("restart", motor=motor)
    return {
        motor: {at: sim.register(motor, at) for at in (5, 6, 7, 9, 11, 13, 16, 18, 21, 31, 33)}
        for motor in motors
    }
