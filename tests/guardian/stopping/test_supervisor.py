"""The guardian's watch on a virtual clock. Every deadline is asserted to the microsecond."""

import contextlib
import os
import socket
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from robotd.common import processes
from robotd.guardian.halt import Round
from robotd.guardian.hardware import Hardware
from tests.guardian.stopping.virtual import DRIVING, POSE, WHEELS, Control, Emulated, Gateway, World

exactly = partial(pytest.approx, abs=1e-5)
WAITS_S = [0, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2]
ESTOP = {"code": "estop", "detail": "Stopped."}
OPEN = Path("/proc/self/fd")
LOST = POSE | {"known": False}
ADVICE = "robotd gives up. Read its messages in the log, run `robotd doctor`, then start robotd again."


@pytest.fixture
def world(monkeypatch):
    with contextlib.ExitStack() as closing:
        yield World(monkeypatch, closing)


def says(world, t, **news):
    world.at(t, lambda: world.control.beat(**news))


def dies(world, t, child="control"):
    world.at(t, lambda: getattr(world, child).die())


def freezes(world, t, child="control"):
    world.at(t, lambda: getattr(world, child).freeze())


def each(world, kind, action):
    world.on_start = lambda child: isinstance(child, kind) and action(child)


def gaps(times):
    return [after - before for before, after in pairwise(times)]


def starts(children):
    return [child.started_s for child in children]


def codes(world):
    return [stop["code"] for stop in world.stops]


def is_open(fd):
    return (OPEN / str(fd)).is_symlink()


def test_a_healthy_run_from_start_to_end(world):
    says(world, 0.11, state="enabled")
    assert world.run(0.21) == (None, [], True)
    assert (starts(world.controls), starts(world.gateways)) == ([0], [0])
    assert [fields for _, fields in world.told] == [
        {"STATUS": "disabled"},
        {"READY": "1"},
        {"STATUS": "enabled"},
        {"STOPPING": "1"},
    ]
    assert world.states == [("disabled", None), ("enabled", None)]
    assert world.stops[0] == {"code": processes.SHUTDOWN, "detail": "robotd is shutting down.", "id": 0}
    assert set(world.control.heard) == {processes.CLEAR}
    assert world.adapters.halts == [(exactly(0.225), [])]
    assert [(child.end, child.closed) for child in (world.control, world.gateway)] == [
        ("exit status 0", True)
    ] * 2
    assert (world.handed, world.said) == ([("state", world)], [])


def test_each_child_is_given_its_own_config_and_its_end_of_each_socket(world):
    def check():
        control, gateway = world.control.given, world.gateway.given
        assert (gateway.config_fd, control.config_fd) == world.config_fds
        for ours, theirs in ((gateway.link_fd, control.link_fd), (gateway.stop_fd, control.stop_fd)):
            os.write(ours, b"one")
            os.write(ours, b"two")
            assert [os.read(theirs, 9), os.read(theirs, 9)] == [b"one", b"two"]
        assert (gateway.listen_fd, gateway.guardian_pid) == (world.listener.fileno(), os.getpid())
        assert gateway.flight_fd == control.flight_fd
        assert "memfd:robotd-flight " in str((OPEN / str(control.flight_fd)).readlink())
        assert (control.cause, control.pose, control.pose_slack_ticks) == (ESTOP, POSE, 100)
        assert control.ports == {"arms": 5, "base": 6}
        assert gateway.config_fd not in control.descriptors()

    world.at(0.01, check)
    world.run(0.05, cause=ESTOP)
    assert world.told[0][1] == {"STATUS": "stopped (estop): Stopped."}


# Control


def test_control_dying_is_halted_after_5_ms_and_replaced_at_once(world):
    says(world, 0.11, **DRIVING, pose=POSE | {"x": 2.0})
    dies(world, 0.205)
    world.run(0.3)
    detail = (
        "The control process died (signal 11). The guardian stopped the robot. Check the robot, then reset."
    )
    cause, given = {"code": "control.died", "detail": detail}, world.control.given
    assert world.adapters.halts[0] == (exactly(0.21), WHEELS)
    assert starts(world.controls) == exactly([0, 0.21])
    assert (given.cause, given.pose, given.pose_slack_ticks) == (cause, POSE | {"x": 2.0}, 1800)
    assert (exactly(0.21), {"STATUS": f"stopped (control.died): {detail}"}) in world.told
    assert (world.said, world.states[2:]) == ([detail], [("stopped", cause)])
    assert (world.adapters.halts[1][1], len(world.gateways)) == ([], 1)


@pytest.mark.parametrize("watchdog_s", [0.05, 0.15, 0.5])
def test_control_freezing_is_killed_at_its_deadline(world, watchdog_s):
    freezes(world, 0.11)
    world.run(0.7, watchdog_s)
    frozen = world.controls[0]
    assert frozen.killed_s - frozen.beat_s == exactly(watchdog_s)
    assert world.adapters.halts[0][0] - frozen.beat_s == exactly(watchdog_s + 0.005)
    assert world.control.given.cause["code"] == "control.frozen"
    assert f"process missed its {watchdog_s * 1000:.0f} ms deadline. The guardian" in world.said[0]


@pytest.mark.parametrize(("fault", "zero_ms"), [(dies, 115), (freezes, 255)])
def test_the_zero_is_on_the_wire_5_ms_after_a_death_and_155_ms_after_the_last_beat(
    world, monkeypatch, fault, zero_ms
):
    wheels = ["base_left_wheel", "base_right_wheel"]
    world.adapters = robot = Emulated(monkeypatch, world.clock, wheels)
    for wheel in wheels:
        robot.set(wheel, {33: 1, 46: 2500, 40: 1})
    says(world, 0.05, state="enabled", wheels=wheels, driven=wheels, resting=[])
    fault(world, 0.11)
    assert world.run(0.6, servos=robot.servos) == (None, [], True)
    assert [robot.writes(wheel)[0] for wheel in wheels] == [(zero_ms, {46: 0})] * 2


def test_a_beat_just_inside_the_deadline_is_enough(world):
    freezes(world, 0.11)
    says(world, 0.2499)
    world.run(0.45)
    assert world.controls[0].killed_s == exactly(0.3999)


def test_a_pause_of_the_whole_machine_costs_control_one_wait_and_no_more(world):
    freezes(world, 0.11)
    world.at(0.13, lambda: world.clock.pause(5))
    world.run(0.5)
    assert world.controls[0].killed_s == exactly(5.13 + 0.15 - 0.02 - 0.022)


@pytest.mark.parametrize("first", [True, False])
def test_a_control_that_never_beats_has_30_s(world, first):
    each(world, Control, lambda child: len(world.controls) == 2 - first and child.freeze())
    if not first:
        dies(world, 0.05)
    world.run(30.3)
    silent = world.controls[1 - first]
    assert silent.killed_s - silent.started_s == exactly(30)
    assert "missed its 30000 ms deadline" in world.said[-1]


@pytest.mark.parametrize("unread", [False, True])
def test_a_control_that_closes_its_socket_is_not_waited_for(world, unread):
    def close():
        if not unread:
            world.control.listen()
        world.control.freeze()
        world.control.channel.close()

    world.at(0.11, close)
    world.run(0.2)
    assert world.controls[0].killed_s == exactly(0.11)
    assert "died (signal 9)" in world.said[0]


def test_a_control_whose_socket_another_process_keeps_open_is_still_seen_to_die(world):
    world.at(0.11, lambda: setattr(world.control, "end", "signal 6"))
    world.run(0.2)
    assert world.adapters.halts[0][0] == exactly(0.115)


def test_a_control_stuck_in_the_kernel_is_waited_for_only_100_ms(world):
    world.at(0.11, lambda: vars(world.control).update(frozen=True, unkillable=True))
    world.run(0.5)
    assert starts(world.controls) == exactly([0, 0.355])


def test_a_control_that_does_not_read_its_answers_does_not_block_the_guardian(world):
    each(world, Control, lambda child: child.channel.shutdown(socket.SHUT_RD))
    assert world.run(0.2) == (None, [], True)
    assert len(world.controls) == 1


def test_the_first_cause_is_kept(world):
    says(world, 0.05, state="stopped", cause=ESTOP)
    dies(world, 0.11)
    world.run(0.2)
    assert world.control.given.cause == ESTOP


def test_wheels_named_in_a_beat_that_crossed_with_the_kill_are_zeroed_too(world):
    world.at(0.11, lambda: vars(world.control).update(frozen=True, unkillable=True))
    says(world, 0.252, **DRIVING)
    world.run(0.4)
    assert world.adapters.halts[0] == (exactly(0.255), WHEELS)


@pytest.mark.parametrize(("unheard", "pose"), [([], POSE | {"x": 3.0}), (WHEELS[:1], LOST)])
def test_a_beat_that_comes_during_the_halt_brings_its_stop_but_no_false_trust(world, unheard, pose):
    world.at(0.11, lambda: vars(world.control).update(frozen=True, unkillable=True))
    world.adapters.unheard = unheard
    world.adapters.meanwhile = lambda: world.controls[0].beat(cause=ESTOP, pose=POSE | {"x": 3.0})
    world.run(0.4)
    assert (world.control.given.cause, world.control.given.pose) == (ESTOP, pose)


# The gateway


def test_the_gateway_dying_is_a_stop_at_once_and_it_is_replaced(world):
    dies(world, 0.105, "gateway")
    world.run(0.2)
    detail = "The gateway process died, so a stop could not have been heard. Reset to go on."
    assert world.stops[0] == {"code": "gateway.died", "detail": detail, "id": 0}
    assert (starts(world.gateways), starts(world.controls)) == (exactly([0, 0.105]), [0])
    assert world.said == ["The gateway ended (signal 11). The robot is stopped."]


def test_a_gateway_is_killed_once_control_has_not_heard_it_for_2_s(world):
    world.at(0.05, lambda: world.control.beat(gateway=[world.gateway.pid, 1.999]))
    world.at(0.15, lambda: world.control.beat(gateway=[world.gateway.pid, 2.0]))
    world.run(0.5)
    assert [gateway.killed_s for gateway in world.gateways][:-1] == [exactly(0.15)]
    assert codes(world)[0] == "gateway.died"


def test_a_gateway_that_control_never_hears_has_30_s_of_its_own(world):
    dies(world, 1.0, "gateway")
    says(world, 2.0, gateway=[0, 30.0])
    world.run(31.1)
    assert starts(world.gateways) == exactly([0, 1, 31])


def test_a_new_control_is_given_30_s_to_hear_an_old_gateway(world):
    says(world, 0.05, gateway=[0, 29.999])
    says(world, 30.15, gateway=[0, 30.0])
    world.run(30.2)
    assert starts(world.gateways) == exactly([0, 30.15])


def test_what_a_dead_control_said_of_the_gateway_is_forgotten(world):
    def accuse_and_die():
        world.control.beat(gateway=[world.gateway.pid, 5.0])
        world.control.die()

    world.at(0.11, accuse_and_die)
    each(world, Control, lambda child: len(world.controls) == 2 and child.freeze())
    world.run(0.3)
    assert len(world.gateways) == 1


def test_a_gateway_that_says_nonsense_or_closes_its_socket_is_not_ready(world):
    def garble(gateway):
        gateway.freeze()
        gateway.channel.send(b"ready")
        gateway.channel.close()

    each(world, Gateway, garble)
    world.run(0.1)
    assert {"READY": "1"} not in [fields for _, fields in world.told]
    assert len(world.gateways) == 1


# Children that keep failing


@pytest.mark.parametrize(("lives_s", "speaks"), [(0.01, False), (2.5, True), (12.0, False)])
def test_a_control_that_keeps_dying_is_waited_for_longer_each_time_then_given_up(world, lives_s, speaks):
    def doom(control):
        control.frozen = not speaks
        world.clock.after(lives_s, control.die)

    each(world, Control, doom)
    ending = world.run(200)
    assert gaps(starts(world.controls)) == exactly([lives_s + 0.005 + wait_s for wait_s in WAITS_S])
    why = f"The control process failed 8 times in a row, and last died (signal 11). {ADVICE}"
    assert ending == (why, [], True)
    assert [control.given.pose_slack_ticks for control in world.controls[2:]] == [100] * 6
    assert (len(world.adapters.halts), world.gateway.end) == (9, "exit status 0")


def test_a_gateway_that_keeps_dying_is_given_up_too(world):
    each(world, Gateway, lambda gateway: world.clock.after(0.04, gateway.die))
    ending = world.run(20)
    assert gaps(starts(world.gateways)) == exactly([0.04 + wait_s for wait_s in WAITS_S])
    why = f"The gateway process failed 8 times in a row, and last ended (signal 11). {ADVICE}"
    assert (ending.why_given_up, len(world.controls), world.control.end) == (why, 1, "exit status 0")


def test_a_control_that_keeps_freezing_is_given_up(world):
    each(world, Control, lambda control: world.clock.after(0.03, control.freeze))
    assert "8 times in a row, and last missed its 150 ms deadline." in world.run(20).why_given_up


@pytest.mark.parametrize("name", ["control", "gateway"])
def test_a_start_that_the_system_refuses_is_a_failure_like_any_other(world, name):
    world.refusing = lambda module: module == f"robotd.{name}"
    counts = []
    for t in (0.05, 6.0):
        world.at(t, lambda: counts.append(len([*OPEN.iterdir()])))
    what = "could not be started ([Errno 12] Cannot allocate memory)"
    assert f"The {name} process failed 8 times in a row, and last {what}." in world.run(20).why_given_up
    assert gaps(world.refusals) == exactly(WAITS_S)
    assert what in world.said[0]
    assert counts[1] <= counts[0], "descriptors leak"


def test_a_control_that_starts_at_last_starts_stopped_and_is_told_what_was_unconfirmed(world):
    world.refusing = lambda module: module == "robotd.control" and not world.refusals
    world.adapters.unheard = ["elbow"]
    world.run(0.1)
    cause = world.control.given.cause
    assert (cause["code"], "cut the power: elbow." in cause["detail"]) == ("control.died", True)


@pytest.mark.parametrize("name", ["control", "gateway"])
@pytest.mark.parametrize(("worked_s", "wait_s"), [(9.98, 0.2), (10.02, 0)])
def test_10_s_of_work_clear_a_childs_failures(world, name, worked_s, wait_s):
    halt_s = 0.005 if name == "control" else 0
    children = getattr(world, f"{name}s")
    lives_s = iter([0.04, 0.04, 0.02 + worked_s, 99])
    world.on_start = lambda child: child in children and world.clock.after(next(lives_s), child.die)
    world.run(10.6)
    assert gaps(starts(children))[-1] == exactly(0.02 + worked_s + halt_s + wait_s)


def test_work_done_before_a_failure_does_not_excuse_the_next(world):
    dies(world, 10.11)
    dies(world, 10.125)
    world.run(10.3)
    assert starts(world.controls) == exactly([0, 10.115, 10.23])


@pytest.mark.parametrize("name", ["control", "gateway"])
def test_failures_with_an_operators_enable_between_them_are_no_crash_loop(world, name):
    for round_ in range(10):
        says(world, round_ / 10 + 0.05, state="enabled", cause=None)
        says(world, round_ / 10 + 0.07, state="disabled")
        dies(world, round_ / 10 + 0.09, name)
    assert world.run(1.1).why_given_up is None
    assert gaps(starts(getattr(world, f"{name}s")))[1:] == exactly([0.1] * 9)


def test_the_button_the_heartbeat_systemd_and_the_gateway_are_attended_while_control_is_waited_for(world):
    each(world, Control, lambda control: world.clock.after(0.01, control.die))
    world.at(5.003, world.press)
    heard = []
    world.at(5.004, lambda: heard.extend(world.stops))
    dies(world, 5.5, "gateway")
    world.run(20)
    assert world.controls[-2].started_s < 5 and world.control.started_s > 6
    assert [(stop["code"], stop["detail"]) for stop in heard] == [processes.HELD_STOPS[processes.PRESSED]]
    assert starts(world.gateways) == exactly([0, 5.5])
    assert max(gaps([0, *world.toggles, world.control.started_s])) <= 0.075
    assert max(gaps([0, *world.feeds])) <= 0.025 + 1e-5 and world.feeds[-1] > world.control.started_s


def test_control_is_watched_while_the_gateway_is_waited_for(world):
    each(world, Gateway, lambda gateway: world.clock.after(0.01, gateway.die))
    freezes(world, 5.01)
    world.run(20)
    assert world.controls[0].killed_s == exactly(5.15)


def test_leaving_during_a_wait_starts_nothing_more(world):
    world.on_start = lambda child: world.clock.after(0.01, child.die)
    assert world.run(1.0).why_given_up is None
    assert (len(world.controls), len(world.gateways)) == (5, 5)
    assert world.clock.t <= 1.02


# The pose, and wheels that may still turn


@pytest.mark.parametrize(("unheard", "pose"), [(["elbow"], POSE), (WHEELS[1:], LOST)])
def test_a_wheel_that_the_halt_cannot_confirm_loses_the_pose(world, unheard, pose):
    world.adapters.unheard = unheard
    dies(world, 0.11)
    assert world.run(0.2) == (None, unheard, pose["known"])
    alarm = f"These servos cannot be confirmed at rest, so cut the power: {unheard[0]}."
    assert world.control.given.pose == pose
    assert world.said == [
        f"The control process died (signal 11). {alarm} Check the robot, then reset.",
        alarm,
    ]


@pytest.mark.parametrize(("braking_rounds", "pose"), [(7, POSE), (8, LOST)])
def test_wheels_that_turned_unseen_for_over_600_ms_lose_the_pose(world, braking_rounds, pose):
    """From the beat before the last, at 80 ms, to the round that reads them at rest."""
    says(world, 0.05, **DRIVING)
    freezes(world, 0.11)
    world.adapters.braking_rounds = braking_rounds
    world.run(0.8, watchdog_s=0.5)
    assert world.control.given.pose == pose


@pytest.mark.parametrize(
    ("news", "braking_rounds", "pose"),
    [({}, 0, POSE), ({}, 1, LOST), ({"resting": WHEELS[:1]}, 0, LOST), (DRIVING, 0, LOST)],
)
def test_a_long_pause_before_controls_death_keeps_the_pose_only_of_a_parked_robot(
    world, news, braking_rounds, pose
):
    def pause_and_die():
        world.control.beat(**news)  # it waits in the socket, and looks fresh when it is read
        world.control.die()
        world.clock.pause(1.3)

    world.at(0.11, pause_and_die)
    world.adapters.braking_rounds = braking_rounds
    world.run(0.2)
    assert world.control.given.pose == pose


def test_wheels_once_read_at_rest_do_not_lose_the_pose_at_a_later_halt(world):
    says(world, 0.05, **DRIVING)
    dies(world, 0.11)
    each(world, Control, lambda control: len(world.controls) == 2 and control.freeze())
    dies(world, 1.0)
    world.run(1.2)
    assert (len(world.controls), world.control.given.pose) == (3, POSE)


@pytest.mark.parametrize(("dies_s", "pose"), [(0.01, POSE), (0.7, LOST)])
def test_wheels_found_turning_before_any_beat_are_timed_from_the_guardians_start(world, dies_s, pose):
    each(world, Control, lambda control: len(world.controls) == 1 and control.freeze())
    world.adapters.braking_rounds = 1
    dies(world, dies_s)
    world.run(0.8)
    assert world.control.given.pose == pose


@pytest.mark.parametrize("news", [DRIVING, {"state": "enabled", "wheels": WHEELS}])
def test_a_wheel_that_may_be_turning_is_zeroed_by_every_halt_until_it_is_read_at_rest(world, news):
    says(world, 0.05, **news)
    world.adapters.unheard = WHEELS[:1]
    each(world, Control, lambda control: control.says.update(resting=WHEELS[1:]))
    dies(world, 0.11)
    dies(world, 0.2)
    says(world, 0.4, resting=WHEELS)
    world.run(0.5)
    assert [known for _, known in world.adapters.halts] == [WHEELS, WHEELS[:1], WHEELS[:1], []]


def test_a_wheel_that_only_the_halt_saw_turning_is_remembered(world):
    def lose_it(known_wheels, each_round):
        world.adapters.halt = halt
        each_round(Round([], WHEELS[:1], {}))
        return WHEELS[:1]

    halt, world.adapters.halt = world.adapters.halt, lose_it
    each(world, Control, lambda control: control.says.update(resting=[]))
    dies(world, 0.11)
    world.run(0.2)
    assert [known for _, known in world.adapters.halts] == [WHEELS[:1]]


def test_with_no_control_the_halt_is_repeated_every_250_ms_until_the_wheels_are_back_and_at_rest(world):
    says(world, 0.05, **DRIVING)
    world.refusing = lambda module: module == "robotd.control" and len(world.controls) == 1
    world.at(0.1, lambda: vars(world.adapters).update(ports={}, plugged={}))
    dies(world, 0.11)
    world.at(2.3, lambda: world.adapters.plugged.update(base=7))
    world.run(3.1)
    repeats = [(t, known) for t, known in world.adapters.halts if 1.8 < t < 3]
    assert [known for _, known in repeats] == [WHEELS] * 3
    assert gaps([t for t, _ in repeats]) == exactly([0.26] * 2)  # the first wait to end after 250 ms
    assert repeats[-2][0] < 2.3 < repeats[-1][0]


@pytest.mark.parametrize(("bus", "known", "pose"), [("base", WHEELS[:1], LOST), ("arms", WHEELS, POSE)])
def test_a_replugged_adapter_gets_a_new_control_and_no_stop_of_its_own(world, bus, known, pose):
    world.at(0.1, lambda: world.adapters.plugged.pop(bus))
    says(world, 0.11, lost=[bus], wheels=WHEELS, driven=WHEELS[:1], resting=WHEELS[1:])
    world.at(0.5, lambda: world.adapters.plugged.update({bus: 7}))
    world.run(1.0)
    assert world.adapters.reopens[:-1] == exactly([0.11, 0.36, 0.62])
    assert world.adapters.halts[0] == (exactly(0.625), known)
    assert starts(world.controls) == exactly([0, 0.625])
    assert (world.control.ports[bus], world.control.given.pose, world.control.given.cause) == (7, pose, None)


# The button and the relay


def test_the_button_is_a_stop_at_once_and_control_is_told_while_it_is_held(world):
    heard = []
    world.at(0.103, world.press)
    world.at(0.104, lambda: heard.extend(codes(world)))
    world.run(0.2)
    assert (heard, world.control.heard[-1]) == (["stop.button"], processes.PRESSED)


def test_a_flood_of_stops_that_control_does_not_read_does_not_block_the_guardian(world):
    def flood():
        stops = socket.socket(fileno=os.dup(world.gateway.given.stop_fd))
        with stops, contextlib.suppress(BlockingIOError):
            while True:
                stops.send(processes.stop_message("estop", ""), socket.MSG_DONTWAIT)
        world.gateway.die()

    world.at(0.105, flood)
    world.run(0.2)
    assert starts(world.gateways) == exactly([0, 0.105])


def watch_the_cut(world):
    cuts, attend = [], world.hardware.attend

    def noting(now_s):
        held = attend(now_s)
        cuts.extend([world.clock.t] * world.hardware.withheld)
        return held

    world.hardware.attend = noting
    return cuts


def test_the_heartbeat_is_withheld_300_ms_after_a_stop_that_control_cannot_confirm(world):
    cuts = watch_the_cut(world)
    says(world, 0.05, **DRIVING)
    says(world, 0.5, state="stopped", cause=ESTOP, driven=[])
    says(world, 0.91, resting=WHEELS)
    world.run(1.0)
    assert (cuts[0], cuts[-1]) == exactly((0.8, 0.91))


@pytest.mark.parametrize("news", [DRIVING, {"state": "enabled", "wheels": WHEELS}])
def test_the_heartbeat_is_withheld_300_ms_after_a_death_that_leaves_a_wheel_turning(world, news):
    cuts = watch_the_cut(world)
    says(world, 0.05, **news)
    world.adapters.braking_rounds = 40
    world.adapters.meanwhile = lambda: world.clock.wait((), 0.05)  # a slow first reading buys no time
    dies(world, 0.11)
    world.run(0.7)
    assert cuts[0] == exactly(0.415)  # the first round after it
    assert world.handed


def test_wheels_that_were_parked_and_disabled_cost_no_cut_when_they_fall_silent(world):
    cuts = watch_the_cut(world)
    says(world, 0.05, wheels=WHEELS)
    each(world, Control, lambda control: control.says.update(resting=[]))
    world.adapters.unheard = WHEELS
    dies(world, 0.11)
    world.run(0.7)
    assert (cuts, bool(world.handed)) == ([], True)


def test_the_heartbeat_is_not_handed_on_while_a_wheel_may_be_turning(world):
    says(world, 0.05, **DRIVING)
    world.adapters.unheard = WHEELS
    world.run(0.1)
    assert (
        world.said[-1]
        == "The heartbeat ends, as a wheel may be turning. The relay will cut the motors' power."
    )
    assert not world.handed


def test_the_owner_is_told_when_there_is_no_standby(world):
    says(world, 0.05, **DRIVING)
    world.standby_runs = False
    world.run(0.1)
    assert world.said == [
        "The heartbeat ends, as `robotd heartbeat` is not running. The relay will cut the motors' power."
    ]


def test_without_gpio_lines_nothing_is_handed_on(world):
    world.hardware = Hardware(None, None)
    world.run(0.1)
    assert (world.handed, world.said) == ([], [])


# Reloading


@pytest.mark.parametrize("slow", ["control", "gateway"])
def test_new_grants_are_in_force_once_both_children_say_so(world, slow):
    old, events, seen = world.config_fds, [], []

    def offer():
        events.append(world.offer())
        getattr(world, slow).freeze()

    world.at(0.11, offer)
    world.at(0.19, lambda: seen.extend([events[0].is_set(), *map(is_open, old)]))
    world.at(0.19, lambda: setattr(getattr(world, slow), "frozen", False))
    world.at(0.201, lambda: seen.append(events[0].is_set()))
    world.run(0.3)
    assert seen == [False, False, False, True]
    assert [world.gateway.edition, world.control.edition] == [*map(processes.edition, world.config_fds)]
    assert [child.heard.count(processes.RELOAD) for child in (world.control, world.gateway)] == [1, 1]


def test_a_child_that_is_started_after_a_reload_has_the_new_grants_and_is_not_sent_them(world):
    events = []
    for t in (0.01, 0.03):
        dies(world, t)
        dies(world, t + 0.006, "gateway")
    world.at(0.05, lambda: events.append(world.offer()))
    world.run(0.3)
    assert (world.gateway.given.config_fd, world.control.given.config_fd) == world.config_fds
    assert events[0].is_set()
    assert processes.RELOAD not in world.control.heard + world.gateway.heard


def test_grants_that_a_full_socket_cannot_take_are_sent_again(world):
    events = []

    def fill():
        world.gateway.freeze()
        with contextlib.suppress(BlockingIOError):
            while True:
                world.supervisor._gateway.channel.send(b".")
        events.append(world.offer())

    world.at(0.05, fill)
    world.at(0.11, lambda: setattr(world.gateway, "frozen", False))
    world.run(0.2)
    assert events[0].is_set()


# Leaving


def test_a_control_that_will_not_leave_has_3_s(world):
    each(world, Control, lambda control: setattr(control, "obeys_shutdown", False))
    world.run(0.1)
    assert world.control.killed_s == exactly(3.1)
    assert max(gaps(world.feeds)) <= 0.025 + 1e-5


def test_a_control_that_freezes_while_leaving_is_still_under_the_watchdog(world):
    says(world, 0.05, **DRIVING)
    freezes(world, 0.11)
    dies(world, 0.13, "gateway")
    world.run(0.115)
    assert world.adapters.halts == [(exactly(0.255), WHEELS)]
    assert (len(world.controls), len(world.gateways), world.said) == (1, 1, [])


def test_a_gateway_that_will_not_leave_has_4_s_during_which_systemd_is_fed(world):
    freezes(world, 0.05, "gateway")
    world.run(0.11)
    assert world.gateway.killed_s - world.adapters.halts[0][0] == exactly(4)
    assert max(gaps([*world.feeds, world.gateway.killed_s])) == exactly(0.02)


def test_an_adapter_that_is_back_by_the_end_is_halted(world):
    world.adapters.ports = {}
    assert world.run(0.1).unconfirmed == []


def test_a_fault_in_the_guardian_itself_still_halts_the_robot(world):
    says(world, 0.05, **DRIVING)
    world.at(0.11, lambda: world.control.channel.send(b"not JSON"))
    with pytest.raises(ValueError, match="Expecting value"):
        world.run(1.0)
    assert world.adapters.halts == [(exactly(0.125), WHEELS)]
