"""The VR tab in real Chromium, with Meta's emulator for WebXR. Motion is judged by the simulator."""

import math
import os
import re
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from campaigns.harness.downloads import from_npm, kept
from robotd.audit.verify import verify
from sim.errors import SimError
from sim.harness.daemon import running, wait_for
from tests.features.console.network import Site, Wifi

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

IWER = "iwer@2.5.0"
START_M = (0.25, 0.0, 0.2)
# A headset's caption is drawn, so this notes its words.
CAPTION = """const fillText = CanvasRenderingContext2D.prototype.fillText;
CanvasRenderingContext2D.prototype.fillText = function (text, ...rest) {
  window.caption = (text.startsWith("STOP") ? "" : window.caption) + text;
  fillText.call(this, text, ...rest);
};"""


@pytest.fixture(scope="module")
def emulator():
    def fetch(folder):
        (folder / "iwer.js").write_bytes(from_npm(IWER, "build/iwer.min.js"))

    try:
        library = (kept(IWER, fetch) / "iwer.js").read_text()
    except (SimError, OSError) as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"npm could not fetch {IWER}: {error}")
    return "\n".join([library, Path(__file__).with_name("emulator.js").read_text(), CAPTION])


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with closing(Site()) as site:
        camera = f'[cameras.head]\nsource = "{site.url}/green"\ntimeout_s = 10'
        with running(tmp_path_factory.mktemp("headset"), {"physics": False}, extra=camera) as daemon:
            for arm in ("left", "right"):
                assert daemon.client.move_arm(*START_M, arm=arm, pitch=20).outcome == "reached"
            yield daemon
            daemon.end()
            assert "Traceback" not in daemon.log()
            assert verify(daemon.state_dir).ok


@pytest.fixture
def daemon(shared_daemon):
    if shared_daemon.client.health().state != "enabled":
        shared_daemon.recover()
    return shared_daemon


@pytest.fixture
def visit(daemon, new_page):
    def open_tab(script, url=daemon.url, size=(400, 300), **options):
        page = new_page(*size, **options)
        page.add_init_script(script)
        page.goto(f"{url}/vr#pair={daemon.client.request('POST', '/pair', {})['code']}")
        return page

    return open_tab


@pytest.fixture
def headset(visit, emulator):
    def put_on(**options):
        page = visit(f"{emulator}; emulate('headset')", **options)
        button(page, "Start").click()
        says(page, "Hold a trigger")
        return page

    return put_on


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def says(page, words):
    wait_for(f"the caption to say {words}", lambda: words in (page.evaluate("window.caption") or ""))


def gripper(daemon, arm="left"):
    return daemon.sim.truth()["arms"][arm]["gripper_m"]


def joint(daemon, name):
    return daemon.sim.truth()["joints_deg"][name]


def pitch(daemon):
    return sum(joint(daemon, f"left_arm_{name}") for name in ("shoulder_lift", "elbow_flex", "wrist_flex"))


def arrives(daemon, start, by, arm="left"):
    place = np.add(start, by)
    wait_for(f"the {arm} gripper at {place}", lambda: math.dist(gripper(daemon, arm), place) < 0.006)


def held(daemon, limb):
    wait_for(f"the {limb} to be led", lambda: limb in daemon.client.state()["busy"])


def at_rest(daemon):
    wait_for("every limb to be free", lambda: not daemon.client.state()["busy"])
    wait_for("the base to rest", lambda: daemon.sim.truth()["base"]["speed_mps"] < 0.005)
    return gripper(daemon)


def ignores(daemon, page, side):
    """The hand moves on, with whatever it holds still held, and the robot does not."""
    before = at_rest(daemon)
    page.evaluate(f"glide('{side}', [0, 0, 0.05], 8)")
    assert not daemon.client.state()["busy"]
    assert math.dist(gripper(daemon), before) < 0.004


def test_each_controller_leads_its_gripper_from_where_it_was_pressed(daemon, headset):
    page = headset()

    def sees_green():
        shot = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return np.allclose(shot[130, 200], (0, 255, 0), atol=20)

    wait_for("the head camera in view", sees_green)
    ignores(daemon, page, "left")
    left, right = gripper(daemon), gripper(daemon, "right")
    page.evaluate("Promise.all([press('left', 'trigger', 1), press('right', 'trigger', 1)])")
    page.evaluate(
        "Promise.all([glide('left', [0.05, 0.04, -0.03], 20), glide('right', [0, -0.05, 0.04], 20)])"
    )
    arrives(daemon, left, (0.05, 0.04, -0.03))
    arrives(daemon, right, (0, -0.05, 0.04), "right")

    tilt, roll = pitch(daemon), joint(daemon, "left_arm_wrist_roll")
    page.evaluate("glide('left', [0, 0, 0], 20, [[1, 0, 0], -15])")
    page.evaluate("glide('left', [0, 0, 0], 20, [[0, 0, 1], 25])")
    wait_for("the wrist to roll", lambda: abs(joint(daemon, "left_arm_wrist_roll") - roll - 25) < 2)
    assert pitch(daemon) == pytest.approx(tilt + 15, abs=3)

    page.evaluate("Promise.all([press('left', 'trigger', 0), press('right', 'trigger', 0)])")
    ignores(daemon, page, "left")
    again = gripper(daemon)
    page.evaluate("press('left', 'trigger', 1).then(() => glide('left', [-0.04, -0.03, 0.03], 20))")
    arrives(daemon, again, (-0.04, -0.03, 0.03))

    jaw = joint(daemon, "left_arm_gripper")
    page.evaluate("press('left', 'x-button', 1)")
    wait_for("the jaw to open", lambda: joint(daemon, "left_arm_gripper") > jaw + 30)
    page.evaluate("press('left', 'x-button', 0).then(() => press('left', 'squeeze', 1))")
    wait_for("the jaw to close", lambda: joint(daemon, "left_arm_gripper") < jaw + 10)
    page.evaluate("xr.activeSession.end()")
    at_rest(daemon)


def test_sticks_drive_and_look_and_either_stop_ends_it(daemon, headset):
    page = headset()
    tilt = joint(daemon, "head_motor_2")
    page.evaluate("tilt('right', 0, -1)")
    wait_for("the head to look down", lambda: joint(daemon, "head_motor_2") > tilt + 8)
    page.evaluate("tilt('right', 1, 0)")
    wait_for("a turn to the right", lambda: daemon.sim.truth()["base"]["omega"] < -0.1)
    page.evaluate("tilt('right', 0, 0).then(() => tilt('left', 0, 1))")
    wait_for("the base to drive", lambda: daemon.sim.truth()["base"]["vx"] > 0.04)

    page.evaluate("press('right', 'b-button', 1).then(() => press('right', 'b-button', 0))")
    assert daemon.await_state("stopped")["cause"]["code"] == "estop"
    says(page, "Stopped. Someone asked for a stop.")
    daemon.recover()
    says(page, "Hold a trigger")
    ignores(daemon, page, "left")

    page.evaluate("xr.primaryInputMode = 'hand'")
    page.evaluate("xr.activeSession[IWER.P_SESSION].enabledFeatures.push('hand-tracking')")
    says(page, "STOP: pinch")
    page.evaluate("xr.hands.left.updatePinchValue(1)")
    daemon.await_state("stopped")


def test_losing_tracking_or_the_network_brakes_until_a_new_press(daemon, headset):
    with closing(Wifi(daemon.port)) as wifi:
        page = headset(url=wifi.url)
        page.evaluate("guess('right', false).then(() => guess('left', false))")

        def lose(how, and_find):
            page.evaluate("press('left', 'trigger', 0).then(() => press('left', 'trigger', 1))")
            page.evaluate("tilt('left', 0, 0).then(() => tilt('left', 0, -0.6))")
            held(daemon, "left_arm")
            held(daemon, "base")
            how()
            at_rest(daemon)
            and_find()
            ignores(daemon, page, "left")

        for lost, found in (
            ("guess('left', true)", "guess('left', false)"),
            ("xr.controllers.left.connected = false", "xr.controllers.left.connected = true"),
            ("xr.updateVisibilityState('visible-blurred')", "xr.updateVisibilityState('visible')"),
            ("xr.recenter()", "0"),
        ):
            lose(lambda: page.evaluate(lost), lambda: page.evaluate(found))  # noqa: B023
            says(page, "Tracking was lost")
        lose(wifi.up.clear, lambda: (says(page, "onnection"), wifi.up.set()))
        says(page, "The connection faltered")


def test_a_session_that_was_held_back_ends_with_the_keys_that_lift_it(daemon, headset):
    page = headset()
    start = gripper(daemon, "right")
    page.evaluate("press('right', 'trigger', 1)")
    held(daemon, "right_arm")
    page.evaluate("glide('right', [0, -0.2, 0], 4)")
    says(page, "Right arm: It may not move so fast.")
    arrives(daemon, start, (0, -0.2, 0), "right")
    page.evaluate("xr.activeSession.end()")
    told = page.locator("#limited")
    expect(told).to_contain_text(re.compile(r"limited on \d+% of its frames"))
    expect(told).to_contain_text("actuation.arms.right.max_joint_speed_dps")
    expect(told).to_contain_text("actuation.arms.right.max_velocity_mps = 0.25")


def test_a_phone_leads_by_its_own_pose_and_keeps_the_stop_in_view(daemon, visit, emulator):
    page = visit(f"{emulator}; emulate('phone')", size=(360, 640), has_touch=True, is_mobile=True)
    screen = page.context.new_cdp_session(page)

    def middle(name):
        box = page.locator("#stop" if name == "STOP" else f"#phone button:text-is('{name}')").bounding_box()
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def touch(kind, *points):
        fingers = [point | {"id": number} for number, point in enumerate(points)]
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})

    button(page, "Start").tap()
    expect(page.locator("#phone [role=status]")).to_contain_text("Point the phone")
    expect(page.locator("#phone canvas")).to_be_visible()
    for control in page.locator("#phone button, #stop").all():
        expect(control).to_be_in_viewport(ratio=1)

    # Its owner has turned to the left, and that way is now forward.
    page.evaluate("glide('phone', [0, 0, 0], 8, [[0, 1, 0], 90])")
    start = gripper(daemon)
    touch("Start", middle("Hold to move"))
    held(daemon, "left_arm")
    page.evaluate("glide('phone', [0, 0.04, -0.03], 15)")
    arrives(daemon, start, (0.04, 0, -0.03))
    page.evaluate("guess('phone', true).then(() => guess('phone', false))")
    ignores(daemon, page, "phone")
    touch("End")

    thumb = middle("Drive")
    touch("Start", thumb)
    touch("Move", thumb := thumb | {"y": thumb["y"] - 50})
    wait_for("the base to drive", lambda: daemon.sim.truth()["base"]["vx"] > 0.04)
    touch("Start", thumb, middle("STOP"))
    daemon.await_state("stopped")
    touch("End")
    button(page, "End").tap()
    expect(page.locator("#camera canvas")).to_be_visible()


def test_a_browser_that_cannot_lead_is_told_the_way(daemon, visit, emulator):
    page = visit("delete Navigator.prototype.xr")
    expect(page.locator("#leading")).to_contain_text(f'listen = "0.0.0.0:{daemon.port}"')
    page.add_init_script("Object.defineProperty(window, 'isSecureContext', {value: false})")
    page.reload()
    expect(page.locator("#leading")).to_contain_text(
        re.compile(r'network = "http".*https://127.0.0.1:\d+/vr')
    )
    expect(button(page, "Start")).to_have_count(0)

    page = visit(f"{emulator}; emulate('phone with no overlay')")
    button(page, "Start").click()
    expect(page.locator(".toast")).to_contain_text("would hide the stop button")
    assert page.evaluate("xr.activeSession") is None
