"""A control that wishes for anything and lies about everything breaks no floor. The servos judge it."""

import itertools
import math
import random

import pytest

from firmware_limits import wishes
from firmware_limits.gate import Gate
from firmware_limits.latch import Cause
from firmware_limits.noise import PROOF_READINGS
from firmware_limits.wheel_gate import WheelGate
from robotd.control.tick import Tick
from sim.harness.lockstep import Lockstep
from sim.rig import Variation
from tests.guardian.stopping.rigs import GRIPPER, HEAD, WHEEL, enabled

TORQUE, RAMP, GOAL, SPEED, EFFORT, LOCK = 40, 41, 42, 46, 48, 55
PROFILE = {
    7: 0,
    13: 70,
    18: 12,
    19: 44,
    21: 32,
    22: 32,
    23: 0,
    28: 310,
    30: 1,
    36: 80,
    37: 10,
    39: 200,
    55: 1,
}
LED_PROFILE = {9: 0, 11: 0, 18: 4, 21: 32, 30: 16, 33: 0}
TICKS_PER_DEGREE, TICK_M = 4096 / 360, 0.05 * math.tau / 4096
LEAD, READING_LAG = 170, 12  # ticks; a joint moves on between its reading and the write
RUNNING_LEAD_S = 0.11
WILD = (math.nan, math.inf, -math.inf, -1, 0, 0.5, 1e308, -1e308, 4095, 4096, 32768, 65536, -40000)


class BrokenTick(Tick):
    """It keeps each whim for a while, since most floors take persistence to reach."""

    def __init__(self, robot, chance, brisk):
        super().__init__(robot)
        self.chance, self.whims, self.brisk = chance, {}, brisk

    def number(self, low, high):
        return self.chance.choice(WILD) if self.chance.random() < 0.25 else self.chance.uniform(low, high)

    def whim(self, name):
        number, chance = self.number, self.chance
        move = wishes.Move(number(-500, 4600), number(0, 2000), self.brisk and chance.random() < 0.7)
        drive = wishes.Drive(number(-9000, 9000), number(0, 200))
        if chance.random() < 0.6:
            return drive if name in self.robot.wheels else move
        rare = [wishes.Release(), wishes.SetUp(chance.choice((LOCK, RAMP, 33, 9, chance.randrange(256))))]
        usual = [
            move,
            drive,
            None,
            None,
            wishes.Hold(number(-900, 900), number(0, 2000)),
            wishes.Ease(number(0, 2000)),
        ]
        usual += [wishes.Brake(), wishes.Energise(), wishes.TorqueOn(), "nonsense"]
        return chance.choice(rare if chance.random() < 0.08 else usual)

    def _decide(self, state, inputs):
        chance, ctx = self.chance, self.context(state)
        if chance.random() < (0.004 if state.latch.state == "enabled" else 0.015):
            state.latch.state = chance.choice(("enabled", "enabled", "disabled", "stopped"))
        state.ticks += 1
        for name, servo in state.servos.items():
            servo.goal, servo.position, servo.step = (chance.randrange(4096) for _ in range(3))
            servo.live, servo.temperature_c, servo.allowed, servo.effort = True, 0, (-9999, 9999), 1000
            if name not in self.whims or chance.random() < 0.015:
                self.whims[name] = self.whim(name)
        assert not state.filter_memory
        ctx.wishes = {name: wish for name, wish in self.whims.items() if wish} | {"nobody": wishes.Brake()}
        return ctx


class Judge:
    """Knows the floors by their published values, and the robot by the simulator's truth."""

    def __init__(self, robot, stall_nm, free_ticks, brisk):
        self.brisk = brisk
        self.robot, self.rig, self.stall_nm, self.free_ticks = robot, robot.rig, stall_nm, free_ticks
        self.before = self.rig.truth()["servos"]
        self.saved = {name: servo["eeprom_writes"] for name, servo in self.before.items()}
        self.over, self.hot, self.still_at, self.speeds = (dict.fromkeys(self.before, 0) for _ in range(4))
        self.led = robot.config.wheel_control == "lead"
        self.commanded, self.moves, self.drives = set(), 0, 0
        robot.watchers.append(self.look)

    def look(self, *_):
        now, enabled = self.rig.truth()["servos"], self.robot.state.latch.state == "enabled"
        packets = [packet for packet in self.rig.wire_log(self.rig.time_s - 0.001) if packet["writes"]]
        written = [write["motor"] for packet in packets for write in packet["writes"]]
        assert len(set(written)) == len(written)
        # Only a led wheel's torque, after its turns were reset, may follow another write.
        first = [it for it in packets if not (self.led and it["writes"][0]["registers"] == {TORQUE: 1})]
        assert len({packet["bus"] for packet in first}) == len(first)
        for write in [write for packet in packets for write in packet["writes"] if write["heard"]]:
            name = write["motor"]
            self.judge_write(
                self.rig.joint(name), write, now[name], enabled and self.hot[name] < PROOF_READINGS + 2
            )
        self.judge_base(now, enabled)
        for name, servo in now.items():
            assert servo["eeprom_writes"] == self.saved[name]
            if servo["restarts"] != self.before[name]["restarts"]:
                self.commanded.discard(name)
            self.hot[name] = self.hot[name] + 1 if servo["temperature_c"] >= 65 else 0
            over = (
                name in self.commanded
                and servo["torque_on"]
                and servo["torque_limit"] > self.most(name, servo)
            )
            self.over[name] = self.over[name] + 1 if over else 0
            assert self.over[name] <= PROOF_READINGS + 2, f"{name} keeps too much effort"
        self.before, self.speeds = now, {name: abs(self.rig.servo(name).register(58)) for name in now}

    def most(self, name, servo):
        """The effort floor. A wheel, a jaw or a brisk joint may add what its turning uses up."""
        share = max(0.25, min(1, (65 - int(servo["temperature_c"])) / 15))
        running = 1000 * (abs(self.rig.servo(name).register(58)) + 100) / self.free_ticks
        if self.rig.joint(name).is_wheel:
            return 1000 * share * 40 / len(self.robot.robot.wheels) * 0.05 / self.stall_nm + running
        if name.endswith("gripper"):
            return min(720 + running * self.brisk, 1000 * share * 25 * 0.079 / self.stall_nm + running)
        return 720 * (1 + share) / 2 + running * self.brisk

    def judge_write(self, joint, write, servo, may_move):
        registers, name, before = write["registers"], joint.name, self.before[joint.name]
        if GOAL not in registers:
            ((address, value),) = registers.items()
            limits = joint.calibration()
            own = {9: limits["range_min"], 11: limits["range_max"], 33: int(joint.is_wheel), SPEED: 0}
            own[RAMP] = 250
            own |= LED_PROFILE if self.led and joint.is_wheel else {}
            if address == EFFORT:
                assert value <= before["torque_limit"]
            elif address == TORQUE and value:
                assert value == 1 and name in self.commanded and not before["goal_speed"] * joint.is_wheel
            elif address != TORQUE:
                assert value == (PROFILE | own)[address]
            return
        self.commanded.add(name)
        assert write["mode"] == (joint.is_wheel and not self.led) and self.rig.servo(name).register(RAMP)
        if joint.is_wheel:
            if self.led and registers[SPEED]:
                assert abs(servo["goal"] - servo["position"]) * TICK_M <= 0.05
            return
        goal, limits = registers[GOAL], joint.calibration()
        assert limits["range_min"] <= goal <= limits["range_max"]
        assert 0 < registers[SPEED] <= (240 if self.brisk else 120) * TICKS_PER_DEGREE
        earned = self.brisk * (max(abs(self.rig.servo(name).register(58)), self.speeds[name]) + 100)
        assert registers[EFFORT] <= 720 + 1000 * earned / self.free_ticks
        lead, lead_before = abs(goal - servo["position"]), abs(before["goal"] - servo["position"])
        assert lead <= max(LEAD + READING_LAG + RUNNING_LEAD_S * earned, lead_before)
        self.moves += may_move and goal != before["goal"]
        if may_move or not self.still_at[name]:
            self.still_at[name] = 0 if may_move else servo["position"]
        elif goal != before["goal"]:
            led = abs(goal - self.still_at[name]) - abs(servo["position"] - self.still_at[name])
            assert led <= READING_LAG or abs(goal - self.still_at[name]) <= 2 * LEAD, (
                f"{name} is walked along"
            )

    def judge_base(self, now, enabled):
        wheels, drive = self.robot.robot.wheels, self.robot.robot.drive
        speeds = [now[name]["goal_speed"] for name in wheels]
        rounding = 50 * TICK_M  # the speed register's step
        for name, speed in zip(wheels, speeds, strict=True):
            was = self.before[name]["goal_speed"]
            gained = abs(speed) - (abs(was) if was * speed > 0 else 0)
            if self.led:  # its target waits while it is held back, and then takes up its speed again
                gained = min(gained, abs(speed) - abs(self.rig.servo(name).register(58)) - 550)
            assert abs(speed) * TICK_M <= 0.23 and gained * TICK_M <= 0.4 / 100 + rounding
            assert (
                not speed or not now[name]["torque_on"] or (enabled and self.hot[name] < PROOF_READINGS + 6)
            )
        vx, vy, omega = drive.to_twist(
            [speed * now[name]["torque_on"] for name, speed in zip(wheels, speeds, strict=True)]
        )
        if all(now[name]["torque_on"] for name in wheels):
            assert math.hypot(vx, vy) <= 0.23 + rounding and abs(omega) <= 0.8 + rounding / 0.1
        self.drives += any(speeds)


def mishap(robot, chance):
    motor = chance.choice(list(robot.rig.servos))
    kind, arguments = chance.choice(
        [
            ("temperature", {"celsius": chance.uniform(50, 69)}),
            ("temperature", {"celsius": 25}),
            ("block", {}),
            ("restart", {}),
        ]
    )
    robot.rig.inject(kind, motor=motor, **arguments)
    if chance.random() < 0.3:
        robot.rig.clear("block")


def run_broken(seed, ticks=700, brisk=False):
    chance = random.Random(seed)
    weak, takes_torque = seed % 3 == 2, bool(seed % 4)
    variation = Variation(variant="7.4V" if weak else "12V", goal_turns_torque_on=takes_torque)
    extra = 'wheel_control = "speed"' if seed in (0, 5, 6) else ""
    robot = Lockstep("lekiwi" if seed % 2 else "xlerobot", physics=False, variation=variation, extra=extra)
    assert robot.enable().outcome == "reached"
    robot.step()
    robot.tick = BrokenTick(robot.robot, chance, brisk)
    judge = Judge(robot, *((1.91, 2867 / 6 * 7.4) if weak else (2.94, 3070)), brisk)
    for _ in range(ticks):
        if chance.random() < 0.012:
            mishap(robot, chance)
        robot.step()
    return judge


@pytest.mark.parametrize("brisk", [False, True])
def test_arbitrary_wishes_break_no_floor(brisk):
    judges = [run_broken(seed, brisk=brisk) for seed in range(8)]
    assert sum(judge.moves for judge in judges) > 2000 and sum(judge.drives for judge in judges) > 200


def insist(robot, wished, seconds):
    def decide(state, _):
        ctx = robot.tick.context(state)
        ctx.wishes |= wished
        return ctx

    robot.tick._decide = decide
    robot.run(seconds)


def test_a_stopped_arm_cannot_be_walked_along_by_holds():
    robot = enabled()
    robot.state.latch.stop(Cause("estop", ""))
    insist(robot, {HEAD: wishes.Hold(4000)}, 2)
    assert 10 < robot.rig.truth()["joints_deg"][HEAD] < 16


@pytest.mark.parametrize("variant", ["12V", "7.4V"])
@pytest.mark.parametrize("motor", [HEAD, GRIPPER])
def test_a_joint_that_is_starved_of_effort_while_its_goal_runs_on_does_not_lunge(motor, variant):
    robot, speeds = enabled(variation=Variation(variant=variant)), []
    insist(robot, {motor: wishes.Move(4000, 0)}, 0.5)
    shaft = robot.rig.servo(motor).shaft  # the gears' speed, since the output rattles in their play
    robot.watchers.append(lambda *_: speeds.append(abs(math.degrees(shaft.rotor_rad_s))))
    insist(robot, {motor: wishes.Move(4000, 1000)}, 0.5)
    assert 100 < max(speeds) <= 120
    assert max(b - a for a, b in itertools.pairwise(speeds)) * 100 <= 1080


def test_wheels_that_are_starved_of_effort_or_reversed_lurch_by_no_more_than_their_lead():
    robot, speeds = enabled(), []
    robot.watchers.append(lambda *_: speeds.append(abs(robot.rig.truth()["wheels_mps"][WHEEL])))
    for speed, force_n in ((9000, 0), (9000, 40), (9000, 0), (9000, 40), (-9000, 40)):
        drives = wishes.Drive(-speed, force_n), wishes.Drive(speed, force_n)
        insist(robot, dict(zip(robot.robot.wheels, drives, strict=True)), 1)
    assert max(speeds) > 0.2
    for ticks in (5, 10, 20, 40):
        assert max(b - a for a, b in zip(speeds, speeds[ticks:], strict=False)) <= 0.4 * ticks / 100 + 0.04


@pytest.mark.parametrize(
    ("guard", "broken"),
    [
        ("grip_effort_limit", lambda *_: 720),
        ("joint_effort_limit", lambda *_: 720),
        ("_speed_share", lambda *_: 1),
    ],
)
def test_the_judge_notices_a_filter_with_a_guard_missing(monkeypatch, guard, broken):
    monkeypatch.setattr(Gate if hasattr(Gate, guard) else WheelGate, guard, broken)
    with pytest.raises(AssertionError):
        for seed in range(8):
            run_broken(seed)
