"""When LeRobot's driver may run a robot's `connect`, and what a stop may send it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from robotd.driver import Call, Refused, Stopped
from robotd.features.drivers.manifest import load_manifest
from robotd.features.drivers.shipped.lerobot import driver as lerobot
from robotd.features.drivers.tables import SHIPPED

SKILLS = msgspec.to_builtins(load_manifest(SHIPPED / "lerobot/driver.toml").skills)
PAN = "shoulder_pan.pos"
MOTIONS = {
    "move_joints": {"joints": {"shoulder_pan": 1}, "speed": 60},
    "set_lift_height": {"height": 0.001, "speed": 0.1},
    "drive_body": {"vx": 0.1, "seconds": 0.01},
}


class Died(BaseException):
    """In place of kill -9: no stop follows."""


class Body:
    """It outlives each driver."""

    is_calibrated = True

    def __init__(self):
        self.action_features = dict.fromkeys((PAN, "x.vel", "lift_axis.height_mm"), 0.0)
        self.state, self.connects = dict(self.action_features), 0
        self.while_connecting = self.after_sending = self.disconnect = lambda: None

    def connect(self, calibrate):
        self.connects += 1
        self.while_connecting()

    def get_observation(self):
        return dict(self.state)

    def send_action(self, action):
        self.state |= action
        self.after_sending()


@pytest.fixture
def body(monkeypatch):
    body = Body()
    monkeypatch.setattr(lerobot, "_make", lambda config: body)
    return body


@pytest.fixture
def start(tmp_path, body):
    def start(connected=False):
        driver = lerobot.LeRobot()
        driver.config, driver.mock, driver.skills, driver.folder = {"rate_hz": 100}, False, SKILLS, tmp_path
        driver.open()
        if connected:
            assert driver.perform(Call("connect_body")).outcome == "reached"
        return driver

    return start


def raising(error):
    def fail():
        raise error

    return fail


def die_in(skill, driver, body):
    body.after_sending = raising(Died)
    with pytest.raises(Died):
        driver.perform(Call(skill, MOTIONS[skill]))
    body.after_sending = lambda: None


def test_no_start_stop_check_or_reading_connects(start, body):
    driver = start()
    driver.stop("estop")
    driver.check(Call("connect_body"))
    for attempt in (driver.check, driver.perform):
        with pytest.raises(Refused, match="call connect_body"):
            attempt(Call("move_joints", MOTIONS["move_joints"]))
    with pytest.raises(Refused, match="call connect_body"):
        driver.perform(Call("read_body"))
    driver.close()
    assert body.connects == 0


@pytest.mark.parametrize(
    ("skill", "rescues"), [("move_joints", 0), ("set_lift_height", 1), ("drive_body", 1)]
)
def test_a_start_connects_only_to_stop_what_keeps_its_speed(start, body, skill, rescues):
    assert start(connected=True).perform(Call(skill, MOTIONS[skill])).outcome == "reached"
    start()
    assert body.connects == 1
    die_in(skill, start(connected=True), body)
    start()
    start().stop("start")
    assert (body.connects, body.state["x.vel"], body.state["lift_axis.vel"]) == (2 + rescues, 0, 0)


def test_rescues_end_and_then_no_stop_is_confirmed(start, body):
    die_in("drive_body", start(connected=True), body)
    body.while_connecting = raising(OSError)
    for _ in range(lerobot.RESCUES):
        with pytest.raises(OSError):
            start()
    with pytest.raises(Refused, match="left moving"):
        start().stop("estop")
    assert body.connects == 1 + lerobot.RESCUES
    body.while_connecting = lambda: None
    start(connected=True).stop("estop")
    assert body.state["x.vel"] == 0


def test_a_failed_connection_is_not_tried_again_unasked(start, body):
    body.is_calibrated, driver = False, start()
    assert "lerobot-calibrate" in driver.perform(Call("connect_body")).detail
    start().stop("start")
    assert body.connects == 1
    body.is_calibrated = True
    assert driver.perform(Call("connect_body")).outcome == "reached"


def test_a_stop_while_it_homes_is_answered_as_unconfirmed(start, body):
    homing, homed = threading.Event(), threading.Event()
    body.while_connecting = lambda: (homing.set(), homed.wait(30))
    driver, call = start(), Call("connect_body")
    with ThreadPoolExecutor() as pool:
        action = pool.submit(driver.perform, call)
        assert homing.wait(30)
        call._end()
        assert isinstance(action.exception(30), Stopped)
    with pytest.raises(Refused, match="cannot be interrupted"):
        driver.stop("estop")
    homed.set()
    assert driver.perform(Call("connect_body")).outcome == "reached"
    assert body.connects == 1


def test_no_wheel_turns_without_its_record(start, body, tmp_path):
    driver = start(connected=True)
    tmp_path.rmdir()
    body.after_sending = raising(Died)
    with pytest.raises(Refused, match="cannot be written"):
        driver.perform(Call("drive_body", MOTIONS["drive_body"]))


def test_neither_a_stop_nor_another_motion_pulls_a_fallen_joint_back(start, body):
    driver = start(connected=True)
    body.state[PAN] = 40
    driver.stop("estop")
    assert body.state[PAN] == 40
    body.state[PAN] = 80
    driver.perform(Call("drive_body", MOTIONS["drive_body"]))
    assert body.state[PAN] == 80
