"""The real tick on servos that are only registers: a test says what they read, and none moves."""

import functools
import pickle
import struct

import msgspec
from msgspec.structs import replace

from firmware_limits import registers
from firmware_limits.floors import Floors
from firmware_limits.profile import Setting, acceleration_register, profile
from firmware_limits.registers import Feedback, to_signed
from robotd.body.zeros import Zero
from robotd.control.state import Inputs, Job, Stop, initial_state
from robotd.control.tick import Tick
from robotd.envelope import messages as m
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.robot import Robot
from robotd.envelope.settings import settings_of
from sim.harness.files import capsule
from tests.envelope.oracle import ROBOTS
from tests.firmware_limits.wire import lasting

DT = 1 / 64  # exact in binary, so that a test can land on a deadline to the last bit
AT = 2050  # where every servo stands
PAN, LIFT, JAW = "left_arm_shoulder_pan", "left_arm_shoulder_lift", "left_arm_gripper"
HEAD, WHEEL, OTHER_WHEEL = "head_motor_1", "base_left_wheel", "base_right_wheel"
GRANT = grant_from_capsule(capsule(), "ceiling")
ESTOP = Stop("estop", "Stopped by a test.")


@functools.cache
def _tick(name, watchdog_ms=150, variants=()):
    settings = settings_of(ROBOTS[name].config)
    buses = {bus: f"/dev/{bus}" for bus in settings.buses}
    joints = [motor.name for motor in settings.description.motors if motor.role not in ("wheel", "gripper")]
    zeros = dict.fromkeys(joints, Zero(AT, 0.25, "touches"))
    settings = replace(settings, variants=dict(variants), zeros=zeros)
    return Tick(Robot(replace(settings, grant=GRANT, rate_hz=64, watchdog_ms=watchdog_ms, buses=buses)))


def _settings(servo):
    found = bytearray(registers.SETTINGS_LENGTH)
    for setting in (
        Setting("model", registers.MODEL, 2, 777),
        Setting("max voltage", registers.MAX_VOLTAGE, 1, 140),
        Setting("min voltage", registers.MIN_VOLTAGE, 1, 40),
        Setting("power-up torque limit", registers.POWER_UP_EFFORT, 2, 1000),
        *profile(Floors(), None if servo.wheel else servo.travel, 0),
    ):
        found[setting.address : setting.address + setting.size] = setting.value.to_bytes(
            setting.size, "little"
        )
    return bytes(found)


class Bench:
    """A control process that has just started. A servo in `mute` neither answers nor hears."""

    def __init__(self, name="xlerobot", variants=None):
        self.tick = _tick(name, 150, tuple((variants or {}).items()))
        self.state = initial_state(self.robot, 100.0, None, m.Pose(2.0, 1.5, known=True), 1800)
        self.mute = set()
        self.settings = {name: _settings(servo) for name, servo in self.state.servos.items()}
        self.seen = {
            name: Feedback(
                1, acceleration_register(Floors(), s.wheel), AT, 0, 200, AT, 0, 0, 117, 25, 0, AT, 0
            )
            for name, s in self.state.servos.items()
        }

    @property
    def robot(self):
        return self.tick.robot

    @property
    def epoch(self):
        return self.state.latch.epoch

    def __getitem__(self, name):
        return self.state.servos[name]

    def reads(self, name, **fields):
        self.seen[name] = self.seen[name]._replace(**fields)

    def has_long_read(self, name, **fields):
        """For heat, supply and status, which are believed only once they last."""
        self.reads(name, **fields)
        noise = lasting(self.seen[name])
        self[name].steady = noise.steady
        if name in self.state.filter_memory:
            self.state.filter_memory[name].noise = noise

    def overwrite(self, name, address, *values):
        """As another program on the bus would."""
        old = self.settings[name]
        self.settings[name] = old[:address] + bytes(values) + old[address + len(values) :]

    def context(self, dt_s=DT):
        return self.tick.context(self.state, dt_s)

    def inputs(self, gap_s=DT, audited=(), **more):
        feedback, settings = {bus: {} for bus in self.robot.bus_motors}, {}
        for name, servo in self.state.servos.items():
            if name not in self.mute:
                feedback[servo.bus][servo.id] = self.seen[name]
            if name in audited:
                settings.setdefault(servo.bus, {})[servo.id] = self.settings[name]
        return Inputs(self.state.read_at_s + gap_s, feedback, settings, **more)

    def step(self, *intents, ping=True, **more):
        return self._apply(self.inputs(intents=[m.Ping(77)] * ping + list(intents), **more))

    def between(self, *stops):
        """A stop that wakes the loop half way to its next tick."""
        return self._apply(Inputs(self.state.read_at_s + DT / 2, stops=list(stops)))

    def run(self, ticks, **more):
        return [result for _ in range(ticks) for result in self.step(**more).results]

    def ask(self, *intents, **more):
        return self.step(*intents, **more).results

    def start(self, motion, request_id=1, owner="ann", **changes):
        packed = msgspec.msgpack.encode(GRANT)
        return replace(
            m.Start(request_id, self.epoch, owner, packed, motion, self.state.now_s + 60), **changes
        )

    def job(self, motion, request_id=1, **fields):
        return Job(self.start(motion, request_id), **fields)

    def written(self, outputs):
        """By servo: the registers that these packets write, in `Feedback`'s names."""
        found = {}
        for bus, packet in outputs.packets.items():
            names = {motor.id: motor.name for motor in self.robot.bus_motors[bus]}
            address, size, rows = packet[5], packet[6], packet[7:-1]
            for servo_id, data in struct.iter_unpack(f"B{size}s", rows):
                if address == registers.GOAL:
                    goal, _, speed, effort = struct.unpack("<4H", data)
                    found[names[servo_id]] = {
                        "goal": goal,
                        "goal_speed": to_signed(speed, 15),
                        "effort": effort,
                    }
                elif field := {registers.TORQUE: "torque", registers.EFFORT: "effort"}.get(address):
                    found[names[servo_id]] = {field: int.from_bytes(data, "little")}
        return found

    def _apply(self, inputs):
        outputs = self.tick.step(self.state, inputs)
        for name, fields in self.written(outputs).items():
            if name not in self.mute:
                self.reads(name, **fields)
        return outputs


def _enable(name):
    bench = Bench(name)
    bench.step(audited=bench.seen)
    for servo in bench.seen:
        bench.has_long_read(servo)
    results = bench.ask(m.Enable(1, bench.epoch)) + bench.run(39, audited=bench.seen)
    assert results == [m.Result(1, "reached", "Enabled.")]
    bench.run(5, audited=bench.seen)
    return pickle.dumps((bench.state, bench.seen, bench.settings))


_ENABLED = {name: _enable(name) for name in ("xlerobot", "so101", "lekiwi", "bare")}


def enabled(name="xlerobot", watchdog_ms=150):
    """At rest, after 46 ticks."""
    bench = Bench.__new__(Bench)
    bench.tick, bench.mute = _tick(name, watchdog_ms), set()
    bench.state, bench.seen, bench.settings = pickle.loads(_ENABLED[name])
    return bench


def disabled(name="xlerobot"):
    bench = enabled(name)
    bench.step(m.Disable(99, release=False))
    return bench


def stopped(name="xlerobot"):
    bench = enabled(name)
    bench.step(stops=[ESTOP])
    return bench
