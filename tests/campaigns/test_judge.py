"""The campaign's judge can fail: it is shown one real stop, doctored in each way that matters."""

import copy
import dataclasses

import pytest

from campaigns.faults import report
from campaigns.faults.__main__ import schedule
from campaigns.faults.judge import Duty, Evidence, Verdict, judge
from campaigns.faults.kinds import KINDS
from campaigns.soak import growth
from tests.guardian.stopping.rigs import ELBOW, GOAL, SPEED, WHEEL, moving

STOP = Duty(stop_within_s=0.05)


def record(action):
    robot = moving()
    at_s, samples = robot.now_s, [robot.rig.truth()]
    robot.watchers.append(lambda *_: samples.append(robot.rig.truth()))
    action(robot)
    robot.run(0.6)
    return Evidence(at_s, samples, robot.rig.wire_log(at_s))


@pytest.fixture(scope="module")
def stop():
    return record(lambda robot: robot.estop())


def written(evidence, motor, registers, **fields):
    write = {
        "motor": motor,
        "heard": True,
        "torque_was_on": True,
        "mode": 0,
        "torque_limit": 300,
        "restarts": 0,
    }
    write |= {"registers": registers, **fields}
    evidence.wire.append(
        {"time_s": evidence.at_s + 0.3, "bus": "left", "op": "sync_write", "writes": [write]}
    )


def test_a_real_stop_passes_and_is_measured(stop):
    verdict = judge(STOP, stop)
    assert verdict.problems == []
    assert verdict.stop_s == 0
    assert 0.03 < verdict.rest_s < 0.5
    assert verdict.rolled_m == pytest.approx(
        stop.samples[-1]["base"]["x"] - stop.samples[0]["base"]["x"], abs=0.002
    )


def test_a_stop_that_never_comes_or_comes_late_fails():
    assert f"{WHEEL} is still driven" in judge(STOP, record(lambda robot: None)).problems
    late = judge(STOP, record(lambda robot: (robot.run(0.1), robot.estop())))
    assert f"{WHEEL} was told to stop too late: 100 ms after the fault" in late.problems


def test_a_base_that_runs_on_too_far_fails(stop):
    assert "ran on for" in judge(Duty(0.05, run_on_m=0.001), stop).problems[-1]


def test_a_stop_or_a_slow_loop_fails_where_the_motion_should_go_on(stop):
    assert judge(Duty(), stop).problems == ["the base did not drive on"]
    going = record(lambda robot: None)
    assert judge(Duty(), going).problems == []
    halved = dataclasses.replace(going, wire=[p for p in going.wire if round(p["time_s"] * 100) % 2])
    assert "was read only" in judge(Duty(), halved).problems[0]


@pytest.mark.parametrize(
    ("doctor", "problem"),
    [
        (lambda e: e.samples[20]["servos"][ELBOW].update(torque_on=False), "went limp"),
        (lambda e: e.samples[20]["servos"][WHEEL].update(torque_on=False), "went limp"),
        (lambda e: e.samples[-1]["servos"][WHEEL].update(restarts=1), "still driven"),
        (lambda e: e.samples[-1]["joints_deg"].update({ELBOW: 0}), "degrees after the stop"),
        (lambda e: e.samples[-1]["wheels_mps"].update({WHEEL: 0.05}), "still moved"),
        (lambda e: e.samples[-1]["servos"][ELBOW].update(eeprom_writes=1), "EEPROM"),
        (lambda e: written(e, WHEEL, {SPEED: 500}, mode=1), "too late: never"),
        (lambda e: written(e, ELBOW, {GOAL: 2000}), "still sent goals"),
        (lambda e: written(e, ELBOW, {GOAL: 2000}, torque_was_on=False), "was limp"),
        (lambda e: written(e, ELBOW, {GOAL: 2000}, restarts=1, torque_limit=1000), "full torque"),
        (lambda e: [written(e, ELBOW, {GOAL: 2000}, restarts=1) for _ in range(2)], "still sent 2 goals"),
        (lambda e: written(e, ELBOW, {SPEED: 0}), "unlimited"),
        (lambda e: e.wire.clear(), "too late: never"),
        (lambda e: e.samples.clear(), "not recorded"),
    ],
)
def test_each_harm_is_found(stop, doctor, problem):
    evidence = copy.deepcopy(stop)
    doctor(evidence)
    assert problem in " ".join(judge(STOP, evidence).problems)


def test_a_slow_tail_misses_its_target():
    quick = [Verdict(stop_s=0.004)] * 98
    assert report.targets({"estop": [*quick, Verdict(stop_s=0.004), Verdict(stop_s=0.016)]})[1]
    assert not report.targets({"estop": [*quick, Verdict(stop_s=0.016), Verdict(["never"])]})[1]


def test_a_full_campaign_has_every_kind_and_enough_of_each_target():
    order = schedule(list(KINDS), 1000, seed=0)
    assert set(order) == set(KINDS)
    assert all(order.count(name) >= report.ENOUGH for name, _, _ in report.TARGETS)


def test_the_soak_sees_a_leak_and_forgives_a_spike():
    assert growth([100 + step / 10 for step in range(100)]) > 0.05
    assert growth([100] * 50 + [150] + [100] * 49) == 0
