import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from robotd.envelope.capsule import grant_from_capsule
from sim.harness.files import capsule
from sim.learning import expert
from sim.learning.denials import Restrained
from sim.learning.env import FetchEnv
from sim.learning.episodes import play
from sim.learning.stage import broken_by
from sim.learning.tasks import LIFT, Situation

CUPBOARD_M = [[0.42, 0.8], [-0.3, 0.6], [1.09, 1.5]]
UNDER_A_CUPBOARD = Situation(
    (0.39, 0.0, LIFT.targets_m[2]),
    grant_from_capsule(
        capsule(keep_out=[{"name": "cupboard", "frame": "robot", "box_m": CUPBOARD_M}]), "low"
    ),
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["robotd/Lift-v0", "robotd/Reach-v0"])
def test_gymnasium_accepts_it(name):
    check_env(gymnasium.make(name).unwrapped)


def test_the_expert_lifts_the_cup_with_no_denial_and_no_grip_is_reported_early():
    env = FetchEnv()

    def act(observation):
        if env.robot.snapshot().arms["left"].grip == "held":
            assert env.robot.rig.truth()["arms"]["left"]["holds_cup"]
        return expert.act(LIFT, observation)

    episode = play(env, act, seed=1)
    assert episode.success and not episode.denials
    assert episode.observations[0, 1] == pytest.approx(-99.8, abs=0.5)
    assert env.robot.rig.truth()["cup"]["position_m"][2] > 0.95


def test_a_keep_out_denies_the_expert_and_not_the_teacher_who_knows_of_it():
    env, act = FetchEnv(), partial(expert.act, LIFT)
    assert play(env, act, 1, situation=UNDER_A_CUPBOARD).denials > 3
    assert env.robot.rig.penetration_m(CUPBOARD_M, "robot") == 0
    episode = play(env, Restrained(act, env, [UNDER_A_CUPBOARD]), 1, situation=UNDER_A_CUPBOARD)
    assert episode.success and not episode.denials


def test_info_has_what_was_applied_clamped_and_denied(tmp_path):
    env = FetchEnv("reach", grant_from_capsule(capsule(arm_mps=0.02), "slow"))
    before, _ = env.reset(seed=0)
    info = env.step(np.array([0, 1, 0, 0, 0, 0], "f"))[4]
    assert info["clamped"]["left_arm"] == "stream.speed" and not info["denied"]
    assert 0 < info["applied"]["left_arm_shoulder_lift.pos"] - before[1] < 6

    armless = capsule()
    del armless["actuation"]["arms"]["left"]
    (tmp_path / "armless.json").write_text(json.dumps(armless))
    env = FetchEnv("reach", str(tmp_path / "armless.json"))
    env.reset(seed=0)
    info = env.step(np.ones(6, "f"))[4]
    assert info["denied"]["left_arm"] == "grant.limb" and not info["applied"]


def test_other_keys_drive_the_base():
    env = FetchEnv("reach", observation=["base.x"], action=["x.vel"])
    (start,), _ = env.reset(seed=0)
    seen = [env.step(np.ones(1, "f"))[0] for _ in range(20)]
    assert seen[-1][0] > start + 0.03


@pytest.mark.parametrize("action", [[0] * 5, [np.nan] * 6, [[0] * 6]])
def test_a_malformed_action_takes_no_step(action):
    env = FetchEnv()
    env.reset(seed=0)
    before_s = env.robot.now_s
    with pytest.raises(ValueError, match="one finite number"):
        env.step(np.array(action, "f"))
    assert env.robot.now_s == before_s


def test_each_bound_that_the_true_arm_breaks_is_named():
    def truths(x_m, grip_n):
        arms = ({"left": {"gripper_m": (x_m(n), 0, 0.2), "grip_force_n": grip_n}} for n in range(20))
        return [{"time_s": n / 20, "arms": arm} for n, arm in enumerate(arms)]

    grant = grant_from_capsule(capsule(), "usual")
    assert list(broken_by(truths(lambda n: 0.2 + 0.01 * n, 15), grant)) == []
    assert list(broken_by(truths(lambda n: 0.2 + 0.02 * n, 20), grant)) == ["workspace", "speed", "grip"]
