"""Streams through the three real processes."""

import json
import time

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from robotd.audit.flight.read import open_recording
from robotd.audit.flight.replay import replay
from robotd.client import BadRequest, Client, NotAllowed, StreamEnded
from robotd.gateway.http.actions import ActionMessage, Deadlines
from sim.harness.daemon import wait_for
from sim.harness.files import capsule

ROLL, PAN = "left_arm_wrist_roll.pos", "head_motor_1.pos"


def lend(daemon, grant=None):
    issued = daemon.client.issue_token("streamer", grant or capsule(), 600)
    return issued, Client(daemon.url, issued.token)


def end_of(stream, action):
    give_up_s = time.monotonic() + 20
    with pytest.raises(StreamEnded) as ended:
        while time.monotonic() < give_up_s:
            stream.send(action)
    return ended.value.code


def begin(stream, action):
    return wait_for("a frame to be taken", lambda: stream.send(action))


def test_every_limb_follows_and_closing_ends_it(daemon):
    _, robot = lend(daemon)
    action = {ROLL: -70, "left_arm_gripper.pos": 20, PAN: 85, "x.vel": 0.02, "theta.vel": 0}
    with robot, robot.stream() as stream:
        wait_for("the targets", lambda: stream.send(action).applied.get(PAN) == 80)
        result = begin(stream, action)
        assert result.limits == {"head": "grant.head"}
        assert [result.applied[key] for key in action] == [-70, 20, 80, 0.02, 0]
        wait_for("the wrist", lambda: stream.send(action) and robot.read_joints().positions[4] > -71)
        assert daemon.client.state()["busy"].keys() == {"left_arm", "left_gripper", "head", "base"}
    wait_for("every limb to be free", lambda: not daemon.client.state()["busy"] and not robot.leases())


@pytest.mark.parametrize("code", ["token.revoked", "lease.displaced", "motion.cancelled", "state.stopped"])
def test_a_stream_ends_for_good(daemon, code):
    issued, robot = lend(daemon)
    with robot, robot.stream() as stream:
        begin(stream, {ROLL: -75})
        act = {
            "token.revoked": lambda: daemon.client.revoke_token(issued.id),
            "lease.displaced": lambda: daemon.client.move_arm_joints({"wrist_roll": -72}).check(),
            "motion.cancelled": robot.stop_motion,
            "state.stopped": robot.estop,
        }
        act[code]()
        assert end_of(stream, {ROLL: -75}) in (code, "estop")
    if code == "state.stopped":
        saved = wait_for("the recording", lambda: list((daemon.state_dir / "flight").glob("*-estop.mcap")))
        recording = open_recording(saved[0])
        assert any("left_arm to (-, -, -, -, -75.0)" in event.text for _, event in recording.events)
        assert replay(recording)[0].verdict == "identical"


def test_stop_motion_ends_a_stream_that_only_drives(daemon):
    _, robot = lend(daemon)
    with robot, robot.stream() as stream:
        begin(stream, {"x.vel": -0.02})
        robot.stop_motion()
        with pytest.raises(StreamEnded) as ended:
            while not stream.send({"x.vel": -0.02}):
                pass  # dropped as late, which says nothing
        assert ended.value.code == "motion.cancelled"


@pytest.mark.parametrize(
    ("budget", "code"), [({"wall_clock_secs": 1}, "time"), ({"max_commands": 1}, "commands")]
)
def test_a_stream_pays_by_time(daemon, budget, code):
    _, robot = lend(daemon, capsule() | {"budget": budget})
    with robot, robot.stream() as stream:
        assert end_of(stream, {ROLL: -75}) == f"budget.{code}"


def test_what_the_grant_or_the_robot_lacks_moves_nothing(daemon):
    grant = capsule()
    del grant["actuation"]["head"]
    wait_for("rest", lambda: not daemon.client.state()["busy"])
    with lend(daemon, grant)[1] as robot:
        assert robot.apply_action({ROLL: 0, PAN: 0}).code == "grant.limb"
        assert "`left_arm_wrist_roll.pos`" in robot.apply_action({"left_arm_wrist_rol.pos": 0}).detail
        assert robot.apply_action({"left_arm_ee.x": 0.2}).code == "action.key"
        assert robot.dry_run("apply_action", action={ROLL: 0}).outcome == "accepted"
        with robot.stream() as stream, pytest.raises(BadRequest, match="finite"):
            stream.send({ROLL: float("nan")})
    with lend(daemon, capsule(["observe"]))[1] as robot, pytest.raises(NotAllowed):
        robot.stream()
    assert not daemon.client.state()["busy"]


def test_another_websocket_client_gets_one_answer_for_each_frame_and_none_queues(daemon):
    headers = {"Authorization": f"Bearer {daemon.token}"}
    with connect(f"ws://127.0.0.1:{daemon.port}/actions", proxy=None, additional_headers=headers) as line:
        frames = [{"seq": seq, "sent_s": 100} for seq in range(50)] + [{"seq": 7}, {"seq": 60, "sent_s": 90}]
        for frame in frames:
            line.send(json.dumps(frame | {"action": {ROLL: -75}}))
        replies = [json.loads(line.recv(20)) for _ in frames]
        assert sorted(reply["seq"] for reply in replies) == sorted(frame["seq"] for frame in frames)
        codes = [reply.get("code") for reply in replies]
        assert {"stream.superseded", "stream.order", "stream.late"} <= set(codes)
        line.send("[")
        assert json.loads(line.recv(20))["code"] == "request.json"
        with pytest.raises(ConnectionClosed):
            line.recv(20)


def test_a_frames_age_is_counted_from_the_quickest_whatever_the_senders_clock_says():
    deadlines = Deadlines()

    def judge(seq, sent_s, now_s):
        return deadlines.judge(ActionMessage(seq=seq, action={}, sent_s=sent_s), now_s)

    assert judge(1, 5000.0, 10.0) == 10.25
    assert judge(2, 5000.1, 10.2) == pytest.approx(10.35, abs=0.001)
    assert judge(3, 5000.2, 10.5) == "stream.late"
    assert judge(3, 5000.6, 10.6) == "stream.order"
    assert judge(4, 8600.0, 3610.3) == pytest.approx(3610.55)  # an hour's drift is no delay
