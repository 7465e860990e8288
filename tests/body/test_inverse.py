import itertools
import math
import random

import pytest

from robotd.body.inverse import solve, solve_all
from robotd.body.kinematics import JOINT_LIMITS_RAD as LIMITS
from robotd.body.kinematics import pitch, tip
from robotd.common.errors import Refusal

ZERO = (0.0,) * 6


def pose(rng, limits=LIMITS):
    return [rng.uniform(*ends) for ends in limits]


def apart(a, b):
    return abs(math.remainder(a - b, math.tau))


def assert_reaches(q, point, limits=LIMITS):
    assert math.dist(tip(q), point) < 1e-7
    assert all(low <= angle <= high for angle, (low, high) in zip(q, limits[:5], strict=True))


def test_a_pose_is_its_own_solution():
    rng = random.Random(1)
    for _ in range(1000):
        q = pose(rng)
        assert solve(*tip(q), seed=q, limits=LIMITS) == pytest.approx(q[:5], abs=1e-5)


def test_every_reachable_point_is_solved_from_any_seed_under_any_limits():
    rng = random.Random(2)
    for _ in range(1000):
        limits = [(low * rng.uniform(0.1, 1.2), high * rng.uniform(0.1, 1.2)) for low, high in LIMITS]
        q, seed = pose(rng, limits), pose(rng)
        fixed = solve(*tip(q), seed=seed, limits=limits, pitch_rad=pitch(q), roll_rad=q[4])
        free = solve(*tip(q), seed=seed, limits=limits, roll_rad=q[4])
        assert_reaches(fixed, tip(q), limits)
        assert_reaches(free, tip(q), limits)
        assert apart(pitch(fixed), pitch(q)) < 1e-7
        assert fixed[4] == free[4] == q[4]
        if apart(free[0], q[0]) < 1e-6:  # Then q was a candidate, so the pitch chosen is no worse.
            assert apart(pitch(free), pitch(seed)) <= apart(pitch(q), pitch(seed)) + 1e-6


def test_poses_on_their_limits_are_solved():
    for corner in itertools.product(*LIMITS[:5]):
        assert_reaches(solve(*tip(corner), seed=ZERO, limits=LIMITS, roll_rad=corner[4]), tip(corner))


def test_a_side_grasp_of_a_cup():
    q = solve(0.42, 0.10, 0.14, seed=ZERO, limits=LIMITS, pitch_rad=0, roll_rad=math.radians(-87.2))
    assert [math.degrees(a) for a in q] == pytest.approx([-13.6, 31.3, -3.7, -27.6, -87.2], abs=0.06)


def test_a_seed_rolled_past_its_limit_gives_the_nearest_allowed_roll():
    assert solve(0.3, 0, 0.2, seed=(0, 0, 0, 0, 3.1), limits=LIMITS)[4] == LIMITS[4][1]


def test_alternatives_are_distinct_and_start_with_the_best():
    rng = random.Random(3)
    for _ in range(100):
        q, seed = pose(rng), pose(rng)
        found = solve_all(*tip(q), seed=seed, limits=LIMITS, roll_rad=q[4])
        assert found[0] == solve(*tip(q), seed=seed, limits=LIMITS, roll_rad=q[4])
        assert len(found) <= 8
        for solution in found:
            assert_reaches(solution, tip(q))
        assert all(math.dist(a, b) > 0.17 for a, b in itertools.combinations(found, 2))
    assert len(solve_all(0.3, 0, 0.1, seed=ZERO, limits=LIMITS)) >= 4


def test_a_given_pitch_offers_both_elbows():
    q = (0, 0.8, -1.1, 0.3, 0)
    first, second = solve_all(*tip(q), seed=q, limits=LIMITS, pitch_rad=0)
    assert first == pytest.approx(q)
    assert second[2] < -1.4


@pytest.mark.parametrize(
    ("point", "options", "cause"),
    [
        ((0.35, 0, 0.45), {}, r"25\.\d mm beyond"),
        ((1e308, 1e308, -1e308), {}, "more than 10 m beyond"),
        ((math.nan, 0, 0), {}, "not finite"),
        ((0.3, 0, 0.2), {"pitch_rad": math.inf}, "not finite"),
        (
            (0.3, 0, 0.3),
            {"pitch_rad": math.pi / 2},
            r"at pitch 90°\. The nearest pitch that reaches it is \d.*little less",
        ),
        ((0.3, 0, 0.2), {"roll_rad": 3.0}, r"wrist_roll at 171\.9°.*another roll"),
        ((-0.42 + 0.04, 0, 0.12), {}, "shoulder_pan at"),
        ((0.07, 0, 0.12), {}, "(elbow|wrist)_flex at"),
        ((0.0388, 0, 0.45), {"roll_rad": 1.6}, "shoulder_pan axis"),
    ],
)
def test_a_refusal_gives_its_cause(point, options, cause):
    for solver in (solve, solve_all):
        with pytest.raises(Refusal, match=cause) as refused:
            solver(*point, seed=ZERO, limits=LIMITS, **options)
        assert refused.value.code == "arm.out_of_reach"


def test_any_request_is_either_solved_or_refused():
    rng = random.Random(4)
    outcomes = []
    for _ in range(400):
        point = [rng.uniform(-0.3, 0.45) for _ in range(3)]
        try:
            q = solve(*point, seed=pose(rng), limits=LIMITS, pitch_rad=rng.choice([None, rng.uniform(-9, 9)]))
        except Refusal:
            outcomes.append(False)
        else:
            assert_reaches(q, point)
            outcomes.append(True)
    assert 50 < sum(outcomes) < 350
