"""Nothing that moves or releases runs after a stop that it was sent before, wherever it waited meanwhile."""

import asyncio
import http.client
import json
import os
import signal
import socket
import time
from contextlib import ExitStack, contextmanager

import aiohttp
import pytest

from sim.harness.daemon import wait_for

pytestmark = pytest.mark.realtime


class Line:
    """A connection on which requests can be sent in pieces, or ahead of their answers."""

    def __init__(self, daemon, sock):
        self._token, self.sock, self._file = daemon.token, sock, sock.makefile("rb")

    def request(self, path, **body):
        data = json.dumps(body)
        head = f"Host: localhost\r\nAuthorization: Bearer {self._token}\r\nContent-Length: {len(data)}"
        return f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n{data}".encode()

    def send(self, path, **body):
        self.sock.sendall(self.request(path, **body))

    def reply(self):
        self._file.readline()
        return json.loads(self._file.read(int(http.client.parse_headers(self._file)["Content-Length"])))


@pytest.fixture
def connect(daemon):
    with ExitStack() as stack:

        def one(used=True):
            line = Line(daemon, stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 30)))
            stack.enter_context(line._file)
            if used:
                line.send("/skill/read_base")
                line.reply()
            return line

        yield one


@contextmanager
def stalled(daemon):
    """What is sent inside waits in the kernel, and the gateway then finds it all at once."""
    pid = daemon.pids()["gateway"]
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def all_hold(daemon):
    time.sleep(0.3)
    return all(servo["torque_on"] for servo in daemon.sim.truth()["servos"].values())


@pytest.mark.parametrize("used", [True, False], ids=["kept alive", "new connection"])
def test_a_release_sent_2_ms_before_a_stop_drops_no_arm(daemon, connect, used):
    stopper, releaser = connect(), connect() if used else None
    with stalled(daemon):
        releaser = releaser or connect(used=False)
        releaser.send("/disable", release=True)
        time.sleep(0.002)
        stopper.send("/estop")
    assert releaser.reply().get("code") == "state.changed"
    assert stopper.reply() == {"state": "stopped"}
    assert all_hold(daemon)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/skill/move_head", {"pan": 30, "tilt": 0}),
        ("/skill/move_head", {"pan": -30, "tilt": 0, "wait": False}),
        ("/skill/set_base_velocity", {"vx": 0.1}),
        ("/skill/apply_action", {"action": {"head_motor_1.pos": 40}}),
        ("/skill/teach_start", {"name": "wave"}),
        ("/chat", {"text": "Bring me the cup."}),
    ],
)
def test_a_motion_whose_body_comes_after_a_stop_a_reset_and_an_enable_is_refused(
    daemon, connect, motion_on_the_wire, path, body
):
    line = connect()
    request = line.request(path, **body)
    line.sock.sendall(request[:-1])
    daemon.client.estop()
    daemon.recover()
    with motion_on_the_wire() as moved:
        line.sock.sendall(request[-1:])
        assert line.reply().get("code") == "state.changed"
    assert not moved


def test_a_reset_or_an_enable_sent_before_a_stop_does_not_undo_it(daemon, connect):
    lines = {path: connect() for path in ("/reset", "/enable")}
    for path, line in lines.items():
        line.sock.sendall(line.request(path)[:-1])
    daemon.client.estop()
    lines["/reset"].sock.sendall(b"}")
    assert (lines["/reset"].reply().get("code"), daemon.client.health().state) == ("state.changed", "stopped")
    daemon.client.reset()
    lines["/enable"].sock.sendall(b"}")
    assert (lines["/enable"].reply().get("code"), daemon.client.health().state) == (
        "state.changed",
        "disabled",
    )


def test_a_release_sent_before_a_stop_still_disables(daemon, connect):
    line = connect()
    line.sock.sendall(line.request("/disable", release=True)[:-1])
    daemon.client.estop()
    daemon.recover()
    line.sock.sendall(b"}")
    assert (line.reply().get("code"), daemon.client.health().state) == ("state.changed", "disabled")
    assert all_hold(daemon)


@pytest.mark.parametrize("used", [True, False], ids=["kept alive", "new connection"])
@pytest.mark.parametrize("path", ["/disable", "/skill/stop_motion"])
def test_a_request_that_only_brakes_is_carried_out_though_its_caller_hung_up(daemon, connect, path, used):
    job = daemon.client.job(daemon.client.move_head(70, 0, speed=1, wait=False))
    line = connect() if used else None
    with stalled(daemon):
        line = line or connect(used=False)
        line.send(path)
        line.sock.shutdown(socket.SHUT_RDWR)
    wait_for("the head to be braked", lambda: not daemon.client.state()["busy"], 3)
    assert job.wait().code == ("state.disabled" if path == "/disable" else "motion.cancelled")


def test_requests_pipelined_behind_a_motion_do_not_restart_the_robot_that_was_stopped(daemon, connect):
    line = connect()
    slow = line.request("/skill/move_head", pan=70, tilt=0, speed=1)
    line.sock.sendall(slow + line.request("/reset") + line.request("/enable") + slow)
    wait_for("the head to move", lambda: daemon.client.state()["busy"])
    daemon.client.estop()
    codes = [line.reply().get("code") for _ in range(3)]
    assert codes == ["estop", "state.changed", "state.changed"]
    assert line.reply()["code"] == "state.stopped"


def test_a_stop_pipelined_behind_a_motion_ends_that_motion(daemon, connect):
    line = connect()
    line.send("/skill/move_head", pan=70, tilt=0, speed=10)
    wait_for("the head to move", lambda: daemon.client.state()["busy"])
    line.send("/estop")
    assert (line.reply().get("code"), line.reply()) == ("estop", {"state": "stopped"})


def test_a_motion_sent_before_stop_motion_does_not_start_after_it(daemon, connect):
    line = connect()
    line.sock.sendall(line.request("/skill/move_head", pan=-20, tilt=0)[:-1])
    assert daemon.client.stop_motion().outcome == "reached"
    line.sock.sendall(b"}")
    assert line.reply().get("code") == "motion.cancelled"


def test_a_drive_frame_that_waited_out_its_life_unread_moves_nothing(daemon, connect, motion_on_the_wire):
    async def scene():
        headers = {"Authorization": f"Bearer {daemon.token}"}
        async with (
            aiohttp.ClientSession(headers=headers) as http,
            http.ws_connect(f"{daemon.url}/actions") as ws,
        ):
            line = connect()
            with stalled(daemon):
                await ws.send_json({"seq": 1, "action": {"x.vel": 0.1}, "ttl_s": 0.1})
                line.send("/skill/set_base_velocity", vx=0.1, duration_s=0.1)
                await asyncio.sleep(0.15)
            return {(await ws.receive_json()).get("code"), line.reply().get("code")}

    with motion_on_the_wire() as moved:
        # A busy computer may stretch the stall until control stops the robot.
        assert asyncio.run(scene()) <= {"stream.late", "state.stopped"}
    assert not moved
