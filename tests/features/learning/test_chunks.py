"""The real player, on the real control tick and emulated servos, with a model that thinks in virtual time."""

import itertools
import math
import random
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from robotd.client.readings import readings
from robotd.common.errors import Refusal
from robotd.dispatch.replies import as_reply
from robotd.features.learning.policies.chunks import BLEND_S, Chunk, ChunkQueue
from robotd.features.learning.policies.inference import Inference
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.learning.policies.messages import Connect
from robotd.features.learning.policies.player import Player
from robotd.skills.sensing import observation
from sim.harness.lockstep import Lockstep
from sim.harness.streaming import stream

PAN, RATE_HZ, SPEED_DPS = "left_arm_shoulder_pan.pos", 25, 15
STEP_DEG = SPEED_DPS / RATE_HZ


def manifest(**fields):
    usual = {"observation": ("elapsed.s",), "action": (PAN,), "rate_hz": RATE_HZ}
    return Manifest(version=1, kind="onnx", model="m", **usual | fields)


class Thought(Future):
    """It is done once the robot's clock says so, and waiting for it moves that clock."""

    def __init__(self, run, chunk, takes_s):
        super().__init__()
        self.set_result(chunk)
        self._run, self._ready_s = run, run.now_s() + takes_s

    def done(self):
        return self._run.now_s() >= self._ready_s - 1e-9

    def exception(self, timeout=None):
        self._run.sleep(min(self._ready_s - self._run.now_s(), math.inf if timeout is None else timeout))


class Run:
    """With no robot, every action is applied as it is, and measured at once. `network_s` delays each."""

    def __init__(self, policy, predict, think_s, robot=None, network_s=0.0):
        self.sent, self.pauses, self.robot, self._time_s, self._network_s = [], [], robot, 0.0, network_s
        self._now = dict.fromkeys(policy.action, 0.0)
        model = SimpleNamespace(
            history=1, trusted_steps=None, predict=lambda seen, _: predict(*seen[-1].state)
        )
        inference = Inference(policy, model, Connect("", {}, ""), self._read, {})

        def ask(player):
            return Thought(
                self, inference.fresh_chunk(lambda: (player.queue.step, player.applied)), think_s()
            )

        self.player = Player(policy, ask, self._send, self.now_s, self.sleep)

    def now_s(self):
        return self.robot.now_s if self.robot else self._time_s

    def sleep(self, seconds):
        end_s = self._time_s = self.now_s() + max(seconds, 0)
        while self.robot and self.robot.now_s < end_s - 1e-9:
            self.robot.step()

    def play(self, steps, key=PAN):
        """When each action was sent, and its value."""
        for _ in range(steps):
            self.player.play_step()
        return np.array([(time_s, action[key]) for time_s, action in self.sent]).T

    def _read(self):
        return readings(as_reply(observation(self.robot.snapshot()))) if self.robot else self._now

    def _send(self, action, pausing):
        (self.pauses if pausing else self.sent).append((self.now_s(), action))
        self._now = action
        self.sleep(self._network_s)
        return stream(self.robot, action).applied if self.robot else action


def ramp(rows, start=0.0, errors=None):
    """A model that goes by the time it is shown. Each chunk is off by the next of `errors`."""
    errors = errors or itertools.repeat(0)

    def predict(elapsed_s):
        first = start + SPEED_DPS * elapsed_s + next(errors)
        return [[first + STEP_DEG * row] for row in range(rows)]

    return predict


def arm(start_deg):
    """A robot, and its first joint's true angle at every later tick."""
    robot = Lockstep(physics=False)
    robot.enable()
    assert robot.do("arm_to_point", "left", 0.25, 0, 0.2).outcome == "reached"
    while abs((at := readings(as_reply(observation(robot.snapshot())))[PAN]) - start_deg) > 1:
        assert robot.now_s < 20, at
        stream(robot, {PAN: start_deg})
    robot.run(0.5)
    truth = []
    robot.watchers.append(lambda *_: truth.append(robot.rig.truth()["joints_deg"]["left_arm_shoulder_pan"]))
    return robot, truth


def test_a_model_that_takes_500_ms_plays_with_no_pause_and_no_jump_at_a_seam():
    """Each chunk disagrees with the last by 2 degrees, which is over three steps of the motion."""
    robot, truth = arm(-30)
    run = Run(manifest(), ramp(40, -30, itertools.cycle([0, 2])), lambda: 0.5, robot)
    times, angles = run.play(4 * RATE_HZ)
    assert not run.pauses and np.diff(times) == pytest.approx(1 / RATE_HZ)
    off_line = angles - (-30 + SPEED_DPS * (times - times[0]))
    assert off_line.min() > -0.01 and off_line.max() == pytest.approx(2, abs=0.01)
    assert np.abs(np.diff(off_line)).max() < 1.6 * 2 / (BLEND_S * RATE_HZ) < STEP_DEG
    speeds_dps = np.diff(truth[100::10]) * 10  # from half a second after it began
    assert speeds_dps.min() > 3 and speeds_dps.max() < 2 * SPEED_DPS


def test_when_chunks_run_out_the_arm_holds_and_then_goes_on_from_there():
    robot, truth = arm(0)
    run = Run(manifest(), ramp(20), iter([0.1, 2.0, 0.1, 0.1]).__next__, robot)
    times, angles = run.play(25)
    assert len(run.pauses) == 1 and np.diff(times).max() > 1.5
    assert np.diff(angles) == pytest.approx(STEP_DEG)
    assert truth[150:240] == pytest.approx([19 * STEP_DEG] * 90, abs=1) and np.ptp(truth[150:240]) < 0.2


def test_a_base_is_told_to_stop_as_soon_as_its_chunk_runs_out():
    run = Run(manifest(action=("x.vel",)), lambda _: [[0.2]] * 20, lambda: 2)
    times, speeds = run.play(22, "x.vel")
    assert run.pauses == [(pytest.approx(times[19] + 2 / RATE_HZ), {"x.vel": 0})]
    assert speeds[19] == 0.2 and 0 < speeds[20] < speeds[21] < 0.1


@pytest.mark.parametrize("seed", range(5))
def test_a_model_of_uneven_speed_stays_on_time(seed):
    draw = random.Random(seed)
    run = Run(manifest(), ramp(40), lambda: draw.uniform(0.05, 0.75))
    times, angles = run.play(200)
    assert not run.pauses and angles == pytest.approx(SPEED_DPS * (times - times[0]))


def test_a_slow_network_gets_fewer_frames_of_the_same_motion():
    times, angles = Run(manifest(), ramp(50), lambda: 0.5, network_s=0.06).play(60)
    assert np.diff(angles)[1:] / np.diff(times)[1:] == pytest.approx(SPEED_DPS)
    _, angles = Run(manifest(), ramp(50), lambda: 0.1, network_s=1).play(10)
    assert np.diff(angles).max() == pytest.approx(3 * STEP_DEG)


@pytest.mark.parametrize(("relative_to", "rows"), [("measured", np.arange(1, 11)), ("applied", [1] * 10)])
def test_a_relative_chunk_of_10_degrees_moves_a_joint_10_degrees(relative_to, rows):
    policy = manifest(relative=(PAN,), relative_to=relative_to, overlap=False)
    _, angles = Run(policy, lambda _: [[row] for row in rows], lambda: 0.5).play(20)
    assert angles == pytest.approx(np.arange(1, 21))


def test_relative_chunks_that_overlap_keep_their_speed():
    rows = [[STEP_DEG * (row + 1)] for row in range(40)]
    run = Run(manifest(relative=(PAN,)), lambda _: rows, lambda: 0.5)
    assert np.diff(run.play(150)[1]) == pytest.approx(STEP_DEG) and not run.pauses


def test_a_model_of_single_actions_is_asked_at_each_step_and_never_blended():
    run = Run(manifest(), lambda elapsed_s: [[round(elapsed_s * RATE_HZ) ** 2]], lambda: 0.01)
    times, angles = run.play(5)
    assert list(angles) == [0, 1, 4, 9, 16] and np.diff(times) == pytest.approx(1 / RATE_HZ)


def test_a_model_that_trusts_few_steps_is_asked_again_after_those():
    for overlap in (True, False):
        queue = ChunkQueue(manifest(), overlap)
        queue.add(Chunk(0, {}, [{PAN: 0}] * 50, 5))
        wanted = [(queue.advance(), queue.wants_more)[1] for _ in range(5)]
        assert wanted == [False] * 4 + [True] and queue.left == (45 if overlap else 0)


@pytest.mark.parametrize("output", [[], [[0], [math.inf]], [[0, 0]]])
def test_none_of_a_bad_chunk_is_sent(output):
    run = Run(manifest(), lambda _: output, lambda: 0)
    with pytest.raises(Refusal) as refused:
        run.play(1)
    assert refused.value.code == "policy.output" and not run.sent
