"""A filter between hand-made readings and its decoded packets."""

import math
import struct

from firmware_limits.filter import Filter, Part
from firmware_limits.floors import Floors
from firmware_limits.latch import Latch
from firmware_limits.memory import Known
from firmware_limits.motor import Wheelbase
from firmware_limits.noise import PROOF_READINGS, NoiseFilter
from firmware_limits.registers import Feedback, to_signed

TORQUE, RAMP, GOAL, SPEED, EFFORT, LOCK, MODE = 40, 41, 42, 46, 48, 55, 33
TICK_M = math.tau * 0.05 / 4096
RANGES = (900, 3200), (1000, 3000)
JAW_RANGES = (1300, 2800), (1350, 2750)
PARTS = (
    Part("elbow", "a", 1, "joint", *RANGES),
    Part("jaw", "a", 2, "gripper", *JAW_RANGES),
    Part("left", "b", 1, "wheel"),
    Part("right", "b", 2, "wheel"),
)
LED_PARTS = tuple(part._replace(led=part.role == "wheel") for part in PARTS)
LED = {9: 0, 11: 0, 18: 4, 21: 32, 30: 16, MODE: 0}
NAMES = {(part.bus, part.id): part.name for part in PARTS} | {("b", 3): "elbow"}
BASE = Wheelbase(0.05, ((TICK_M / 2, 0, -TICK_M / 0.45), (TICK_M / 2, 0, TICK_M / 0.45)))


def settings(wheel, changes=()):
    """Registers 0 to 39 as the profile leaves them."""
    words = {3: 777, 9: 900, 11: 3200, 16: 1000, 28: 310}
    values = {13: 70, 14: 140, 15: 40, 18: 12, 19: 44, 21: 16, 22: 32, 30: 1, 36: 80, 37: 10, 39: 200}
    table = bytearray(41)
    for address, value in (words | values | {MODE: int(wheel)} | dict(changes)).items():
        size = 2 if address in words else 1
        table[address : address + size] = value.to_bytes(size, "little")
    return bytes(table[:40])


def lasting(seen):
    """The noise filter of a servo that has read like this for a while. It reads 12.0 V as 117."""
    noise = NoiseFilter()
    for _ in range(PROOF_READINGS):
        noise.take(seen)
    return noise


def split(data):
    while data:
        assert sum(data[2 : data[3] + 4]) & 0xFF == 0xFF
        yield data[: data[3] + 4]
        data = data[data[3] + 4 :]


class Wire:
    """Each servo starts set up, holding at 2000. Its registers take whatever is written, unless `deaf`.

    Heat and supply are taken to have lasted, unless the wire is `raw`.
    """

    def __init__(self, state="enabled", rate_hz=100, parts=PARTS, audited=True, raw=False, **changes):
        wheels = [part.name for part in parts if part.role == "wheel"]
        self.filter, self.memory = Filter(Floors(), rate_hz, parts, wheels, BASE), {}
        self.latch, self.parts, self.mute, self.deaf = Latch(0, state), parts, set(), set()
        self.seen, self.audits, self.raw = {}, {}, raw
        for part in parts:
            wheel = part.name in wheels
            ramp, speed = 250, 0 if wheel else 1350
            self.seen[part.name] = Feedback(1, ramp, 2000, speed, 300, 2000, 0, 0, 117, 25, 0, 2000, 0)
            self.set(part.name, **changes.get(part.name, {}))
            if audited:
                self.audit(part.name)

    def set(self, name, **changes):
        self.seen[name] = self.seen[name]._replace(**changes)

    def audit(self, name, changes=()):
        part = next(part for part in self.parts if part.name == name)
        travel = dict(zip((9, 11), part.travel, strict=True)) if part.role == "gripper" else {}
        self.audits.setdefault(part.bus, {})[part.id] = settings(
            part.role == "wheel", travel | (LED if part.led else {}) | dict(changes)
        )

    def tick(self, **wished):
        feedback = {"a": {}, "b": {}}
        for part in self.parts:
            if part.name not in self.mute:
                feedback[part.bus][part.id] = self.seen[part.name]
            if not self.raw:
                self.memory.setdefault(part.name, Known(**part._asdict())).noise = lasting(
                    self.seen[part.name]
                )
        self.filter.observe(self.memory, feedback, self.audits)
        self.audits = {}
        return self.between(**wished)

    def between(self, **wished):
        """By servo: a command as (goal, speed, effort), and any other write as {address: value}."""
        packets, self.told, self.resetting, self.astray = self.filter.write(self.memory, self.latch, wished)
        written = {}
        for bus, packet in [(bus, one) for bus, data in packets.items() for one in split(data)]:
            if packet[4] == 0x0A:
                written[name := NAMES[bus, packet[2]]] = "reset"
                if name not in self.deaf:
                    self.set(name, torque=0, target=self.seen[name].position)
                continue
            address, size = packet[5:7]
            for at in range(7, len(packet) - 1, size + 1):
                name, data = NAMES[bus, packet[at]], packet[at + 1 : at + 1 + size]
                if address == GOAL:
                    goal, _, speed, effort = struct.unpack("<4H", data)
                    written[name] = (to_signed(goal, 15), to_signed(speed, 15), effort)
                    changes = dict(zip(("goal", "goal_speed", "effort"), written[name], strict=True))
                else:
                    written[name] = {address: (value := int.from_bytes(data, "little"))}
                    field = {TORQUE: "torque", RAMP: "acceleration", SPEED: "goal_speed", EFFORT: "effort"}
                    changes = {field[address]: value} if address in field else {}
                if name not in self.deaf:
                    self.set(name, **changes)
        return written
