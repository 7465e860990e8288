"""What latches, what a stop overrules, which requests are obeyed, and whose settings are read next."""

import math

import pytest
from msgspec.structs import replace
from pytest import approx

from firmware_limits.latch import Cause
from robotd.common.processes import RELOADED, SHUTDOWN
from robotd.control import base
from robotd.control.state import Stop
from robotd.envelope import messages as m
from tests.control.stop_path.bench import (
    AT,
    DT,
    ESTOP,
    GRANT,
    HEAD,
    JAW,
    LIFT,
    OTHER_WHEEL,
    PAN,
    WHEEL,
    Bench,
    disabled,
    enabled,
    stopped,
)

BUTTON = Cause("stop.button", "The button is down.")
DRIVE, LOOK = m.DriveVelocity(0.1, 0.0, 0.0), m.HeadMove(0.1, 0.1, 1.0)
GRIP = m.GripperMove("left", 0.5, 5.0, grasp=False)
CHANGED = ("state.changed", "The robot was stopped or disabled after this was sent. Send it again.")
BUSY = ("state.busy", "The robot is still being enabled or released. Try again in a moment.")
DISABLED = ("state.disabled", "The robot was disabled.")


def denied(code, detail, request_id=1):
    return m.Result(request_id, "denied", detail, code)


def reached(detail, request_id=1):
    return m.Result(request_id, "reached", detail)


def killed(code, detail, request_id=1):
    return m.Result(request_id, "killed", detail, code)


def just_over(value):
    return math.nextafter(value, math.inf)


def driving():
    bench = enabled()
    bench.step(bench.start(DRIVE))
    bench.run(2)
    assert bench.seen[WHEEL].goal_speed
    return bench


def releasing(name="xlerobot"):
    bench = enabled(name)
    assert bench.ask(m.Disable(9, True, bench.epoch)) == []
    return bench


def is_letting_go(bench):
    return any(servo.release_s is not None for servo in bench.state.servos.values())


def test_a_stop_between_two_ticks_zeroes_the_wheels_at_once_and_is_not_a_tick():
    bench = driving()
    state = bench.state
    ticks, read_at_s = state.ticks, state.read_at_s
    outputs = bench.between(ESTOP, Stop("page", "Stopped on the page.", 7))
    assert (bench.seen[WHEEL].goal_speed, bench.seen[OTHER_WHEEL].goal_speed) == (0, 0)
    assert (outputs.results, outputs.audit) == ([reached("Stopped.", 7)], {})
    assert (state.latch.state, state.latch.cause) == ("stopped", Cause("estop", "Stopped by a test."))
    assert (state.ticks, state.read_at_s, state.halted_s) == (ticks, read_at_s, 0)
    assert state.stop_asked_s == read_at_s + DT / 2


def test_waking_with_no_stop_neither_moves_nor_enables_on_an_old_reading():
    assert driving().between().packets == {}
    bench = disabled()
    bench.step(m.Enable(1, bench.epoch), audited=bench.seen)
    bench.step(audited=bench.seen)
    assert bench.state.enabling.step == "write"
    assert bench.between().packets == {}


def test_a_stop_kills_motions_and_overrules_a_command_that_arrives_with_it():
    bench = enabled()
    bench.step(bench.start(LOOK))
    assert bench.ask(bench.start(DRIVE, 2), stops=[ESTOP]) == [
        killed("estop", "Stopped by a test."),
        denied("state.stopped", "The robot is stopped (estop). The operator must reset, then enable.", 2),
    ]


def test_a_second_stop_does_not_hold_a_sagging_arm_lower_down():
    bench = stopped()
    bench.reads(LIFT, position=AT - 20)
    bench.run(2)
    goal = bench.seen[LIFT].goal
    bench.step(stops=[ESTOP])
    assert (bench.seen[LIFT].goal, bench.state.halted_s) == (goal, 4 * DT)


def test_shutting_down_holds_the_robot_but_does_not_latch():
    bench = driving()
    bench.between(Stop(SHUTDOWN, "Bye."))
    assert (bench.state.latch.state, bench.state.latch.cause, bench.seen[WHEEL].goal_speed) == (
        "disabled",
        None,
        0,
    )


def test_a_stop_ends_an_enabling():
    bench = disabled()
    bench.step(m.Enable(1, bench.epoch))
    assert bench.between(ESTOP).results == [denied("estop", "Stopped by a test.")]
    assert bench.state.enabling is None


def test_control_learns_what_the_filter_really_told_each_servo():
    bench = driving()
    before, servo = bench.seen[WHEEL], bench[WHEEL]
    bench.reads(WHEEL, position=AT + 9, speed=before.goal_speed)
    told = bench.written(bench.step())[WHEEL]
    assert {"goal": servo.goal, "goal_speed": servo.goal_speed, "effort": servo.effort} == told
    assert (servo.step, servo.recent_efforts) == (9, (before.effort, told["effort"]))


def test_a_limb_cannot_reach_the_filters_memory_nor_lose_it_by_crashing(monkeypatch):
    bench, found = enabled(), []
    memory = bench.state.filter_memory

    def crash(ctx):
        found.append(ctx.state.filter_memory)
        raise ZeroDivisionError

    monkeypatch.setattr(base, "advance", crash)
    with pytest.raises(ZeroDivisionError):
        bench.step()
    assert found == [{}]
    assert bench.state.filter_memory is memory


@pytest.mark.parametrize("name", ["xlerobot", "so101", "lekiwi", "bare"])
def test_each_kind_of_robot_can_be_enabled_from_cold_and_then_runs(name):
    bench = Bench(name)
    results = bench.ask(m.Enable(1, bench.epoch)) + bench.run(32, audited=bench.seen)
    assert (results, bench.state.latch.state, bench.state.ticks) == ([reached("Enabled.")], "enabled", 33)


def test_a_new_control_keeps_to_the_calibrated_travel_and_drives_within_the_bases_floors():
    bench = enabled()
    bench.tick = type(bench.tick)(bench.robot)
    bench.state.filter_memory = {}
    bench.run(7)
    bench.step(bench.start(DRIVE), audited=bench.seen)
    bench.run(2)
    assert bench.seen[WHEEL].goal_speed
    bench.reads(HEAD, position=AT + 9)
    bench.step(stops=[ESTOP])
    assert (bench.seen[HEAD].goal, bench.seen[WHEEL].goal_speed) == (AT + 9, 0)


def test_a_view_of_the_state_takes_no_time_and_has_the_ceiling_in_force():
    bench = enabled()
    bench.state.ceiling = replace(GRANT, base=None)
    ctx = bench.tick.context(bench.state)
    assert (ctx.dt_s, ctx.envelope(bench.job(DRIVE)).grant.base) == (0, None)


def test_arms_are_given_room_for_the_bases_braking():
    bench = driving()
    assert bench.tick._decide(bench.state, bench.inputs()).sweep_m > 0


def test_the_pose_follows_the_wheels_even_while_stopped():
    bench = stopped()
    bench.reads(WHEEL, position=AT + 100)
    bench.step()
    assert abs(bench.state.pose.x - 2.0) > 0.001


@pytest.mark.parametrize(("gap_s", "counted_s"), [(DT / 2, DT / 2), (10.0, 2 * DT)])
def test_a_pause_of_the_whole_computer_is_not_held_against_anyone(gap_s, counted_s):
    bench = enabled()
    bench.mute = {PAN}
    bench.step(gap_s=gap_s, ping=False, guardian_heard=False)
    state = bench.state
    assert state.latch.state == "enabled"
    assert bench[PAN].silent_s == state.guardian_quiet_s == state.gateway_quiet_s == counted_s


@pytest.mark.parametrize(("watchdog_ms", "deadline_s"), [(50, 0.15), (150, 0.15), (500, 0.5)])
def test_a_guardian_that_is_silent_past_its_deadline_stops_the_robot(watchdog_ms, deadline_s):
    bench = enabled(watchdog_ms=watchdog_ms)
    bench.state.guardian_quiet_s = deadline_s - DT
    bench.step(guardian_heard=False)
    assert bench.state.latch.cause is None
    bench.state.guardian_quiet_s = just_over(deadline_s) - DT
    bench.step(guardian_heard=False)
    detail = "The guardian process stopped answering. Restart robotd, then reset."
    assert bench.state.latch.cause == Cause("guardian.frozen", detail)


def test_hearing_from_a_process_starts_its_deadline_again():
    bench = enabled()
    state = bench.state
    state.guardian_quiet_s = state.gateway_quiet_s = 9.0
    bench.step(m.Ping(78), ping=False)
    assert (state.latch.cause, state.guardian_quiet_s, state.gateway_quiet_s, state.gateway_pid) == (
        None,
        0,
        0,
        78,
    )


@pytest.mark.parametrize(("make", "pid"), [(enabled, 77), (enabled, 0), (disabled, 77)])
def test_a_gateway_that_sends_no_ping_for_400_ms_stops_the_robot_whatever_else_it_sends(make, pid):
    bench = make()
    bench.state.gateway_pid, bench.state.gateway_quiet_s = pid, 0.4 - DT
    bench.step(ping=False)
    assert bench.state.latch.cause is None
    bench.step(m.Reset(1, 0), ping=False)
    detail = "The gateway process stopped answering, so a stop could not have been heard. Reset to go on."
    assert bench.state.latch.cause == Cause("gateway.frozen", detail)


@pytest.mark.parametrize(
    ("behind_s", "quiet_s"), [(-1.0, 0.0), (0.125, 0.125), (60.0, 0.25 + DT), (math.nan, 0.25 + DT)]
)
def test_a_gateway_counts_as_heard_only_as_far_as_it_has_passed_on_every_stop(behind_s, quiet_s):
    bench = enabled()
    bench.state.gateway_quiet_s = 0.25
    bench.step(m.Ping(77, heard_s=bench.state.now_s + DT - behind_s), ping=False)
    assert bench.state.gateway_quiet_s == quiet_s


def test_a_gateway_that_is_still_starting_is_no_fault():
    bench = Bench()
    bench.state.gateway_quiet_s = 9.0
    bench.step(ping=False)
    assert bench.state.latch.state == "disabled"


@pytest.mark.parametrize(
    ("debt_s", "periods", "then_s"), [(0.0, 1, 0.0), (0.25, 1, 0.25 - DT / 4), (0.25, 30, 0.25 + 2.75 * DT)]
)
def test_lateness_is_paid_off_by_punctual_ticks_and_one_stumble_counts_for_little(debt_s, periods, then_s):
    bench = enabled()
    bench.state.late_debt_s = debt_s
    bench.step(gap_s=periods * DT)
    assert bench.state.late_debt_s == then_s


def test_a_loop_that_falls_more_than_400_ms_behind_stops_the_robot():
    bench = enabled()
    bench.state.late_debt_s = 0.4 - 0.75 * DT
    bench.step(gap_s=2 * DT)
    assert (bench.state.late_debt_s, bench.state.latch.cause) == (0.4, None)
    bench.step(gap_s=2 * DT)
    detail = "The loop cannot keep 64 Hz. Lighten the computer's load or lower rate_hz."
    assert bench.state.latch.cause == Cause("loop.late", detail)


@pytest.mark.parametrize(("gap_s", "stops"), [(0.5, False), (0.51, True)])
def test_a_pause_of_over_half_a_second_stops_a_robot_that_was_driving(gap_s, stops):
    bench = driving()
    bench.step(gap_s=gap_s)
    detail = "The computer paused for 0.5 s while the base drove on. Check where it is, then reset."
    assert bench.state.latch.cause == (Cause("loop.paused", detail) if stops else None)


@pytest.mark.parametrize(("lost", "code"), [((), "servo.faulted"), (("right",), "bus.lost")])
def test_of_several_faults_at_once_the_likeliest_root_is_the_cause(lost, code):
    bench = driving()
    bench.reads(PAN, status=8)
    bench.state.late_debt_s = 0.4
    bench.step(gap_s=1.0, lost_buses=lost, held=BUTTON)
    assert (bench.state.latch.cause.code, bench.seen[WHEEL].goal_speed) == (code, 0)


def test_a_robot_that_is_not_enabled_may_be_unpowered_unplugged_or_late():
    bench = disabled()
    bench.mute = set(bench.seen)
    bench.run(5, gap_s=1.0, lost_buses=("left",))
    assert (bench.state.latch.state, bench.state.late_debt_s) == ("disabled", 0)


@pytest.mark.parametrize("torque", [0, 1])
def test_heat_latches_while_disabled_only_if_the_joint_holds(torque):
    bench, codes = disabled(), []
    bench.reads(LIFT, temperature_c=65, torque=torque)
    for _ in range(8):
        bench.step()
        codes.append(bench.state.latch.cause and bench.state.latch.cause.code)
    assert codes == [None] * 7 + ["servo.hot" if torque else None]


def test_a_hardware_stop_latches_once_and_cannot_be_reset_until_it_is_let_up():
    bench = enabled()
    bench.step(held=BUTTON)
    epoch = bench.epoch
    assert bench.state.latch.cause == BUTTON
    refusal = denied("stop.button", "The robot cannot be reset yet. The button is down.")
    assert bench.ask(m.Reset(1, epoch), held=BUTTON) == [refusal]
    assert (bench.ask(m.Reset(1, epoch)), bench.state.latch.state) == ([reached("Done.")], "disabled")


def test_a_fault_that_a_limb_finds_drops_that_ticks_motion_and_holds_at_once(monkeypatch):
    bench = driving()
    bench.step(bench.start(LOOK, 2))
    drive = base.advance

    def lurch(ctx):
        drive(ctx)
        ctx.fault = Cause("servo.lurched", "It lurched.")

    monkeypatch.setattr(base, "advance", lurch)
    bench.reads(HEAD, position=AT - 9)
    assert bench.ask() == [killed("servo.lurched", "It lurched.", 2)]
    assert bench.state.latch.cause == Cause("servo.lurched", "It lurched.")
    assert (bench.seen[HEAD].goal, bench.seen[WHEEL].goal_speed) == (AT - 9, 0)


def test_each_motion_goes_to_its_own_limb_and_moves_it():
    bench = enabled()
    at = bench.state.arms["left"].reference
    path = m.ArmPath("left", (at, (0.2, *at[1:])), (0.0, 0.5))
    before = dict(bench.seen)
    motions = [path, GRIP, LOOK, DRIVE, m.Limp("right_gripper")]
    results = bench.ask(*[bench.start(motion, i) for i, motion in enumerate(motions)]) + bench.run(8)
    assert [(result.id, result.outcome) for result in results] == [(3, "accepted")]
    assert list(bench.state.jobs()) == ["left_arm", "left_gripper", "right_gripper", "head", "base"]
    assert all(bench.seen[name].goal != before[name].goal for name in (PAN, JAW, HEAD))
    assert bench.seen[WHEEL].goal_speed


def test_a_stream_is_given_its_targets():
    bench = enabled()
    aim = m.Aim(2, "ann", {"head": (0.01, 0.02)}, bench.state.now_s + 0.2)
    result = bench.ask(bench.start(m.Follow("head")), aim)[-1]
    assert (result.id, result.applied) == (2, {"head": approx((0.01, 0.02))})


EXPIRED = ("motion.expired", "The command ran out of time before it could start. Send it again.")


@pytest.mark.parametrize(
    ("motion", "changes", "refusal"),
    [
        (LOOK, {"epoch": 0}, CHANGED),
        (LOOK, {"deadline_s": 100.0}, EXPIRED),
        (LOOK, {"deadline_s": math.nan}, EXPIRED),
        (LOOK, {"expires_s": 100.0}, EXPIRED),
        (LOOK, {"grant": b"\xc1"}, ("motion.malformed", "The command came without a readable grant.")),
        (replace(GRIP, arm="third"), {}, ("limb.unknown", "This robot has no such arm.")),
        (m.ArmPath("third", (), ()), {}, ("limb.unknown", "This robot has no such arm.")),
    ],
)
def test_a_command_that_is_stale_or_malformed_starts_nothing(motion, changes, refusal):
    bench = enabled()
    assert (bench.ask(bench.start(motion, **changes)), bench.state.jobs()) == ([denied(*refusal)], {})


def test_a_disabled_robot_starts_nothing():
    bench = disabled()
    refusal = denied("state.disabled", "The robot is disabled. The operator must enable it.")
    assert bench.ask(bench.start(LOOK)) == [refusal]


def test_a_new_ceiling_ends_motions_and_admits_none_until_it_has_taken_over():
    bench, lower = enabled(), replace(GRANT, head=None)
    bench.step(bench.start(LOOK))
    results = bench.ask(bench.start(GRIP, 2), ceiling=lower) + bench.run(2)
    assert results == [denied(*RELOADED, 2), killed(*RELOADED)]
    assert (bench.state.ceiling, bench.state.next_ceiling) == (lower, None)


@pytest.mark.parametrize(
    ("owner", "motion", "ended"),
    [("ann", None, [1, 2]), ("ann", 2, [2]), ("ann", 3, []), ("cy", None, [])],
)
def test_a_cancel_ends_only_its_owners_motions(owner, motion, ended):
    bench = enabled()
    bench.step(bench.start(LOOK), bench.start(GRIP, 2), bench.start(replace(GRIP, arm="right"), 3, "bob"))
    done, *results = bench.ask(m.Cancel(9, owner, motion, "job.cancelled", "Cancelled.")) + bench.run(3)
    assert done == reached("Done.", 9)
    assert sorted((one.id, one.outcome, one.code, one.detail) for one in results) == [
        (i, "killed", "job.cancelled", "Cancelled.") for i in ended
    ]


def test_enabling_twice_changes_nothing():
    bench = enabled()
    assert (bench.ask(m.Enable(1, 0)), bench.state.enabling) == ([reached("Already enabled.")], None)


def test_a_stopped_robot_must_be_reset_before_it_is_enabled():
    bench = stopped()
    detail = "The robot is stopped: Stopped by a test. Reset it before enabling."
    assert bench.ask(m.Enable(1, bench.epoch)) == [denied("state.stopped", detail)]


def test_an_enable_that_was_sent_before_a_disable_is_void():
    bench = disabled()
    assert bench.ask(m.Disable(2, False), m.Enable(1, bench.epoch))[1:] == [denied(*CHANGED)]


def test_one_enabling_at_a_time():
    bench = disabled()
    assert bench.ask(m.Enable(2, bench.epoch), m.Enable(1, bench.epoch)) == [denied(*BUSY)]


def test_one_lost_reply_does_not_let_an_enable_in_and_leave_a_release_waiting_for_the_next_disable():
    bench = releasing("so101")
    bench.mute = set(bench.seen)
    assert bench.ask(m.Enable(1, bench.epoch)) == [denied(*BUSY)]


@pytest.mark.parametrize(("silent_s", "code"), [(0.0499, "state.busy"), (0.05, "servo.mute")])
def test_a_servo_that_fell_silent_while_it_was_let_go_is_named_and_is_not_waited_for(silent_s, code):
    bench = disabled()
    bench.mute, bench[PAN].release_s, bench[PAN].silent_s = {PAN}, 1.0, silent_s - DT
    assert [result.code for result in bench.ask(m.Enable(1, bench.epoch))] == [code]


def test_disabling_ends_motions_and_holds_without_latching_whenever_it_was_sent():
    bench = enabled()
    bench.step(bench.start(LOOK))
    assert bench.ask(m.Disable(2, False)) == [killed(*DISABLED), reached("Holding still.", 2)]
    assert (bench.state.latch.state, is_letting_go(bench)) == ("disabled", False)


def test_a_disable_that_answers_holding_still_has_called_off_the_release():
    bench = releasing()
    assert bench.ask(m.Disable(2, False)) == [killed(*DISABLED, 9), reached("Holding still.", 2)]
    assert not is_letting_go(bench)


def test_a_stop_calls_off_a_release():
    bench = releasing()
    assert bench.between(ESTOP).results == [killed("estop", "Stopped by a test.", 9)]
    assert not is_letting_go(bench)


def test_a_release_that_was_sent_before_a_stop_does_not_run_after_it():
    bench = enabled()
    assert bench.ask(m.Disable(1, True, bench.epoch), stops=[ESTOP]) == [denied(*CHANGED)]
    assert (bench.state.latch.state, is_letting_go(bench)) == ("stopped", False)


def test_a_release_is_answered_once_when_every_servo_reads_limp():
    bench = releasing()
    assert bench.ask(m.Disable(10, True, bench.epoch)) == []
    for servo in bench.state.servos.values():
        servo.release_s = 0.0
    assert bench.ask() == []
    assert {seen.torque for seen in bench.seen.values()} == {0}
    assert bench.run(2) == [reached("Released.", 9), reached("Released.", 10)]
    assert bench.state.releasing == []


def test_a_release_gives_up_on_mute_servos_after_100_ms_and_they_do_not_go_limp_when_they_return():
    bench = releasing()
    bench.mute = {PAN, LIFT}
    for name in bench.seen.keys() - bench.mute:
        bench.reads(name, torque=0)
    bench[PAN].silent_s, bench[LIFT].silent_s = 1.0, 0.1 - 2 * DT
    assert bench.ask() == []
    assert bench.ask() == [denied("servo.mute", f"{PAN}, {LIFT} did not answer, and may still hold.", 9)]
    assert not is_letting_go(bench)


def test_a_runaway_that_falls_silent_is_still_released_when_it_returns():
    bench = stopped()
    bench.mute, bench[WHEEL].release_s, bench[WHEEL].silent_s = {WHEEL}, 0.0, 1.0
    bench.step()
    assert bench[WHEEL].release_s == 0


@pytest.mark.parametrize(
    ("make", "state"), [(enabled, "enabled"), (disabled, "disabled"), (stopped, "disabled")]
)
def test_a_reset_clears_a_stop_and_never_enables_or_disables(make, state):
    bench = make()
    assert (bench.ask(m.Reset(1, bench.epoch)), bench.state.latch.state) == ([reached("Done.")], state)


def test_a_reset_does_not_clear_a_stop_that_its_sender_had_not_seen():
    bench = stopped()
    assert bench.ask(m.Reset(1, bench.epoch), stops=[ESTOP]) == [denied(*CHANGED)]
    assert bench.state.latch.state == "stopped"


def test_a_restart_cannot_be_used_to_reset_before_the_servos_have_been_read():
    bench = Bench()
    bench.between(ESTOP)
    refusal = denied("state.busy", "The servos are still being read. Try again in a moment.")
    assert bench.ask(m.Reset(1, bench.epoch)) == [refusal]


def test_a_reset_is_refused_while_a_servo_is_in_trouble():
    bench = stopped()
    bench.has_long_read(PAN, temperature_c=61)
    assert [result.code for result in bench.ask(m.Reset(1, bench.epoch))] == ["servo.hot"]


@pytest.mark.parametrize(
    ("quiet_s", "result"),
    [
        (0.1, reached("Done.")),
        (just_over(0.1), denied("guardian.frozen", "The guardian process is not answering. Restart robotd.")),
    ],
)
def test_a_reset_needs_a_guardian_that_was_heard_within_100_ms(quiet_s, result):
    bench = stopped()
    bench.state.guardian_quiet_s = quiet_s - DT
    assert bench.ask(m.Reset(1, bench.epoch), guardian_heard=False) == [result]


@pytest.mark.parametrize("known", [True, False])
def test_a_pose_is_taken_with_its_doubt_and_odometry_goes_on_from_the_same_wheel_ticks(known):
    bench = enabled()
    request = m.SetPose(1, 3.0, -1.0, math.tau - 0.5, 0.02, 0.0, known, bench.state.pose)
    assert bench.ask(request) == [reached("Done.")]
    assert bench.state.pose == m.Pose(3.0, -1.0, -0.5, known, 0.02, 0.0, (AT, AT))


@pytest.mark.parametrize(
    "changes",
    [
        *({field: math.nan} for field in ("x", "y", "heading", "uncertainty_m", "uncertainty_rad")),
        {"x": math.inf},
        {"uncertainty_m": -1e-9},
        {"uncertainty_rad": -1e-9},
    ],
)
def test_a_pose_that_is_not_a_place_is_refused(changes):
    request = replace(m.SetPose(1, 0.0, 0.0, 0.0), **changes)
    assert enabled().ask(request) == [denied("pose.malformed", "A pose needs finite numbers.")]


def test_the_pose_cannot_be_moved_under_a_motion_or_wheels_that_are_braking():
    refusal = denied("limb.busy", "The robot is moving. Set its pose once it is at rest.", 2)
    bench = enabled()
    assert bench.ask(bench.start(LOOK), m.SetPose(2, 0.0, 0.0, 0.0)) == [refusal]
    bench = enabled()
    bench.state.base.wheels = (0.0, 50.0)
    assert bench.ask(m.SetPose(2, 0.0, 0.0, 0.0)) == [refusal]


def test_a_sighting_from_before_the_robot_moved_is_refused():
    request = m.SetPose(1, 0.0, 0.0, 0.0, replaces=m.Pose())
    assert enabled().ask(request) == [denied("limb.busy", "The robot has moved since it was sighted.")]


def audits(bench, ticks, answered=True):
    """On each tick, the id whose settings are asked for on the right bus."""
    return [bench.step(audited=bench.seen if answered else ()).audit.get("right") for _ in range(ticks)]


@pytest.mark.parametrize("make", [enabled, disabled])
def test_every_servos_settings_are_read_in_turn_one_on_each_fifth_tick(make):
    bench = make()
    bench.state.ticks = 39
    asked = audits(bench, 40)
    assert (asked[::5], asked.count(None)) == ([1, 2, 3, 4, 5, 6, 9, 10], 32)


def test_settings_that_do_not_come_are_asked_for_twice_more():
    bench = enabled()
    bench.state.ticks = 39
    assert audits(bench, 6, answered=False) == [1, 1, 1, None, None, 2]


def test_a_stop_between_two_ticks_does_not_use_up_a_try_for_lost_settings():
    bench = disabled()
    bench[WHEEL].audit_retries = 1
    bench.between(ESTOP)
    assert audits(bench, 1, answered=False) == [9]


def test_a_servo_that_missed_this_reading_is_not_asked_again_for_its_settings():
    bench = disabled()
    bench.mute, bench[WHEEL].audit_retries = {WHEEL}, 2
    assert audits(bench, 1, answered=False) == [None]


def test_a_new_control_reads_the_wheels_settings_first_since_they_may_need_stopping():
    bench = Bench()
    assert bench.step().audit == {"left": 8, "right": 10}
    assert bench.step(audited=[OTHER_WHEEL]).audit == {"left": 8, "right": 9}


def test_enabling_reads_all_settings_afresh():
    bench = disabled()
    assert bench.step(m.Enable(1, bench.epoch)).audit == {"left": 8, "right": 10}


def test_a_position_that_jumps_has_its_offset_read_at_once():
    bench = enabled()
    bench.reads(LIFT, position=3000)
    assert bench.step().audit == {"left": 2}


@pytest.mark.parametrize(("silent_s", "asked"), [(0.0499, 10), (0.05, 9)])
def test_no_time_is_spent_on_the_settings_of_a_silent_servo(silent_s, asked):
    bench = Bench()
    bench.mute, bench[OTHER_WHEEL].silent_s = {OTHER_WHEEL}, silent_s - DT
    assert bench.step().audit["right"] == asked


def test_a_servo_whose_positions_are_all_refused_still_has_its_settings_read():
    bench = Bench()
    bench.reads(OTHER_WHEEL, position=5000)
    bench[OTHER_WHEEL].silent_s = 1.0
    assert bench.step().audit["right"] == 10


def test_nothing_is_asked_of_a_dead_bus():
    bench = disabled("bare")
    bench.mute = set(bench.seen)
    bench.run(3)
    assert [bench.step().audit for _ in range(5)] == [{}] * 5
