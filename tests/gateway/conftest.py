"""The three real processes on emulated servos, and the ways in which callers reach them."""

import http.client
import json
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest

from robotd.client import Client
from sim.harness.daemon import running, wait_for
from sim.harness.files import capsule

LOCAL_SKILLS = ["read_joints", "read_base", "move_to", "move_head", "grasp", "move_base", "set_base_velocity"]
GOAL, SPEED = 42, 46
WHEEL_MODE = 1


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def refusal(self):
        assert self.json["error"] == self.json["detail"]
        return self.status, self.json["code"]


class Web:
    """Plain HTTP, with none of the client's manners. `who` is `operator`, `local` or `stranger`."""

    def __init__(self, daemon):
        self._daemon = daemon

    def __call__(self, method, path, body=None, who="operator", headers=None):
        identity = {
            "operator": {"Authorization": f"Bearer {self._daemon.token}"},
            "local": {},
            "stranger": {"Authorization": "Bearer not-one-of-its-tokens"},
        }[who]
        with closing(http.client.HTTPConnection("127.0.0.1", self._daemon.port, timeout=60)) as connection:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, identity | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def skill(self, name, who="operator", **arguments):
        return self("POST", f"/skill/{name}", arguments, who)


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Starts a daemon. Its watchdog is the longest allowed, as timing is not the subject here."""

    def start(**options):
        folder = tmp_path_factory.mktemp("daemon")
        return running(folder, world={"physics": False}, extra="watchdog_ms = 500", **options)

    return start


@pytest.fixture(scope="module")
def shared_daemon(launch):
    with launch(local=capsule(LOCAL_SKILLS, grip_n=8, base_mps=0.1)) as daemon:
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log()
        key = daemon.state_dir / "robot.pub"
        verify = [sys.executable, "-m", "robotd", "trail", "verify", daemon.state_dir, "--key", key]
        done = subprocess.run(verify, capture_output=True, text=True)
        assert (done.returncode, done.stdout[:3]) == (0, "OK:"), done.stdout + done.stderr


@pytest.fixture
def daemon(shared_daemon):
    """Enabled and at rest, whatever the test before did."""
    robot = shared_daemon.client
    if robot.health().state != "enabled":
        shared_daemon.recover()
    yield shared_daemon
    if robot.state()["busy"]:
        robot.disable()
        wait_for("the robot to rest", lambda: not robot.state()["busy"])


@pytest.fixture
def operator(daemon):
    return daemon.client


@pytest.fixture
def local(daemon):
    with Client(daemon.url) as client:
        yield client


@pytest.fixture
def web(daemon):
    return Web(daemon)


@pytest.fixture(scope="session")
def web_of():
    return Web


@pytest.fixture
def motion_on_the_wire(daemon):
    """Fills a set with each motor that was sent a new goal, or a speed to turn at, inside the block."""

    @contextmanager
    def watch():
        began_s, moved = time.monotonic(), set()
        before = daemon.sim.truth()["servos"]
        yield moved
        ticks = daemon.client.state()["loop"]["ticks"]
        wait_for("more ticks", lambda: daemon.client.state()["loop"]["ticks"] > ticks + 15)
        packets = daemon.sim.wire_log(began_s)
        assert packets, "the wire's log is empty, so it proves nothing"
        for write in (write for packet in packets for write in packet["writes"]):
            held = before[write["motor"]]["goal"]
            address, still = (SPEED, 0) if write["mode"] == WHEEL_MODE else (GOAL, held)
            if write["registers"].get(address, still) != still:
                moved.add(write["motor"])

    return watch
