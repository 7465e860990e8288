"""The owner's console in real Chromium, on the real daemon. Motion is judged by the simulator."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from campaigns.harness.browser import NO_WEBGL
from robotd.audit.verify import verify
from robotd.client import Client, NotAllowed
from robotd.features.console.feature import ConsoleFeature
from robotd.gateway.http import pages
from sim.found import Found
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import capsule
from sim.process import SimProcess
from tests.features.console.network import Site, Wifi

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

MARKUP = "<img src=x onerror=alert(1)><b>"
ZONE = {"name": f"{MARKUP}zone", "frame": "floor", "box_m": [[3, 3.5], [2, 2.5], [0, 1]]}
START_M = (0.2, 0.05, 0.2)


@pytest.fixture(scope="module")
def site():
    with closing(Site()) as site:
        yield site


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory, site):
    tables = f"""
        [cameras.head]
        source = "{site.url}/green"
        timeout_s = 10
        [places]
        "{MARKUP}place" = [1, 1, 0]
        [peers]
        name = "home"
    """
    options = {"ceiling": capsule(keep_out=[ZONE]), "local": capsule(), "extra": tables}
    with running(tmp_path_factory.mktemp("console"), {"physics": False}, **options) as daemon:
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
def console(daemon, new_page):
    """Opens a pairing link, then a tab."""

    def open_console(tab="Overview", url=daemon.url, script=NO_WEBGL, **options):
        page = new_page(**options)
        page.add_init_script(script)
        page.goto(f"{url}/#pair={daemon.client.request('POST', '/pair', {})['code']}")
        page.get_by_role("link", name=tab).click()
        return page

    return open_console


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def gripper_x(daemon):
    return daemon.sim.truth()["arms"]["left"]["gripper_m"][0]


def jogging(daemon, press, release, limb="left_arm"):
    """Returns with the limb under way. A stalled machine ends a hold, as it should; so press again."""

    def under_way():
        release()
        press()
        give_up_s = time.monotonic() + 3
        while time.monotonic() < give_up_s:
            truth = daemon.sim.truth()
            part = limb if limb != "base" else "base_"
            turning = any(abs(dps) > 4 for name, dps in truth["joints_dps"].items() if name.startswith(part))
            turning |= limb == "base" and truth["base"]["speed_mps"] > 0.02
            if turning and limb in daemon.client.state()["busy"]:
                return True
            time.sleep(0.03)
        return False

    wait_for(f"the {limb} to move", under_way, 40)


def halted(daemon):
    """Where the gripper is once nothing moves, and has stayed so for longer than a jog's pause."""

    def at_rest():
        before = gripper_x(daemon)
        if daemon.client.leases():
            return False
        time.sleep(0.4)
        truth = daemon.sim.truth()
        still = abs(gripper_x(daemon) - before) < 0.002 and truth["base"]["speed_mps"] < 0.005
        return still and not daemon.client.leases()

    wait_for("the robot to halt", at_rest)
    return gripper_x(daemon)


def test_the_stop_works_before_sign_in_and_a_typed_code_signs_in(daemon, new_page):
    page = new_page(390, 800, has_touch=True, is_mobile=True)
    page.add_init_script(NO_WEBGL)
    page.goto(daemon.url)
    expect(page.locator("#state")).to_have_text("Enabled")
    page.tap("#stop")
    expect(page.locator("#state")).to_have_text("Stopped")

    def enter(code):
        page.get_by_label("One-time code").press("Control+a")
        page.keyboard.type(code)
        page.keyboard.press("Enter")

    enter("AAAA-AAAA")
    expect(page.get_by_text("That code is wrong")).to_be_visible()
    command = [sys.executable, "-m", "robotd", "pair", "--config", daemon.config_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    enter(re.search(r"type (\S+) at", printed)[1].lower())

    expect(page.locator("#status")).to_contain_text("Stopped. Someone asked for a stop.")
    expect(button(page, "Enable")).to_be_disabled()
    button(page, "Reset").tap()
    button(page, "Enable").tap()
    daemon.await_state("enabled")
    for tab in ("Drive", "VR", "Health", "Access", "Trail", "Overview"):
        page.get_by_role("link", name=tab).tap()
        page.mouse.wheel(0, 2000)
        expect(page.locator("#stop")).to_be_in_viewport(ratio=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390, tab

    # Esc stops, and does not press the button that has the focus.
    button(page, "Sign out").focus()
    page.keyboard.press("Escape")
    expect(page.locator("#status")).to_contain_text("Stopped.")
    token = page.evaluate("localStorage['robotd.token']")
    assert (token != daemon.token, page.context.cookies()) == (True, [])
    page.keyboard.press("Enter")
    expect(page.get_by_label("One-time code")).to_be_visible()
    with Client(daemon.url, token) as old, pytest.raises(NotAllowed, match="revoked"):
        old.state()


def test_every_tab_is_in_view_at_any_width(console):
    page = console()
    for width in (320, 360, 1059, 1060, 1200, 1280, 1400):
        page.set_viewport_size({"width": width, "height": 700})
        hidden_px = page.get_by_role("navigation").evaluate("nav => nav.scrollWidth - nav.clientWidth")
        assert hidden_px == 0, width


def test_a_jog_takes_the_arm_from_an_agent_and_halts_when_let_go(daemon, console):
    page = console("Drive")
    assert "pair=" not in page.url
    with Client(daemon.url, daemon.client.issue_token("agent", "tabletop", 600).token) as agent:
        agent.move_arm(*START_M).check()
        agent.request("POST", "/leases", {"limbs": ["left_arm"], "ttl_s": 60})
    button(page, "Slow").click()
    button(page, "Forward").hover()
    start = gripper_x(daemon)
    jogging(daemon, page.mouse.down, page.mouse.up)
    wait_for("the gripper to go forward", lambda: gripper_x(daemon) > start + 0.002)
    page.mouse.up()
    # One leg of a jog is 15 cm. That the agent's lease is gone is part of having halted.
    assert halted(daemon) < start + 0.12

    hide = """Object.defineProperty(document, "hidden", {value: true});
              document.dispatchEvent(new Event("visibilitychange"))"""
    for lose_the_key in (lambda: page.click(".reading", button="right"), lambda: page.evaluate(hide)):
        start = gripper_x(daemon)
        jogging(daemon, lambda: page.keyboard.down("w"), lambda: page.keyboard.up("w"))
        lose_the_key()
        assert halted(daemon) < start + 0.12


def test_a_jog_halts_when_the_network_goes_and_nothing_looks_live(daemon, console):
    with closing(Wifi(daemon.port)) as wifi:
        page = console("Drive", wifi.url)
        daemon.client.move_arm(*START_M).check()
        expect(page.locator(".reading")).to_contain_text(re.compile(r"x (19|20)\."))
        expect(page.locator("#camera canvas")).to_be_visible()
        button(page, "Slow").click()
        jogging(daemon, lambda: page.keyboard.down("w"), lambda: page.keyboard.up("w"))
        wifi.up.clear()
        rest = halted(daemon)
        assert rest < START_M[0] + 0.12

        expect(page.locator("#lost")).to_contain_text("Connection lost.")
        expect(page.locator("#state")).to_have_text("No connection")
        expect(button(page, "Forward")).to_be_disabled()
        expect(page.locator("#camera canvas")).to_be_hidden()
        expect(page.locator(".reading")).to_have_css("filter", re.compile("blur"))

        # The key is still down, and what was held up now arrives.
        wifi.up.set()
        expect(page.locator("#state")).to_have_text("Enabled")
        page.keyboard.down("w")
        assert halted(daemon) == pytest.approx(rest, abs=0.003)

        wifi.up.clear()
        page.keyboard.press("Escape")
        expect(page.locator(".stop-alarm")).to_contain_text("not been confirmed")
        wifi.up.set()
        expect(page.locator(".stop-alarm")).to_be_hidden()
        assert daemon.client.health().state == "stopped"
        page.close()


def test_a_finger_turns_the_head_and_a_gamepad_drives_only_with_its_button_held(daemon, console):
    pad = """window.pad = {mapping: "standard", axes: [0, 0, 0, 0], buttons: []};
             navigator.getGamepads = () => [window.pad];"""
    page = console("Drive", script=NO_WEBGL + pad, width=390, height=800, has_touch=True, is_mobile=True)
    page.locator("#controls").get_by_role("button", name="Head").tap()
    box, screen = page.locator(".pad [data-key=A]").bounding_box(), page.context.new_cdp_session(page)
    fingers = []

    def touch(down):
        if down or fingers:
            fingers[:] = [{"x": box["x"] + 20, "y": box["y"] + 20}] if down else []
            kind = "touchStart" if down else "touchEnd"
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})

    button(page, "Slow").tap()
    before = daemon.client.state()["head"]["pan"]
    jogging(daemon, lambda: touch(True), lambda: touch(False), "head")
    touch(False)
    halted(daemon)
    assert 0 < daemon.client.state()["head"]["pan"] - before < 55

    def shoulder(pressed):
        page.evaluate("pressed => { pad.buttons[4] = {pressed}; }", pressed)
        page.wait_for_timeout(120)

    button(page, "Base").tap()
    page.evaluate("pad.axes[1] = -1")
    before = daemon.client.read_base().x
    halted(daemon)
    assert daemon.client.read_base().x == before
    jogging(daemon, lambda: shoulder(True), lambda: shoulder(False), "base")
    shoulder(False)
    halted(daemon)
    assert daemon.client.read_base().x > before


def test_tokens_approvals_and_the_trail_show_what_callers_wrote_as_text(daemon, console):
    page = console("Access")
    button(page, "Tabletop").click()
    page.get_by_label("Who is it for?").press_sequentially(f"{MARKUP}guest")
    button(page, "Issue token").click()
    token = page.locator("#secret").input_value()
    grant = capsule(
        keep_out=[ZONE | {"name": f"{MARKUP}own", "frame": "robot", "box_m": [[0, 1]] * 2 + [[1.2, 2]]}]
    )
    grant["actuation"]["approval"] = ["move_head", "detect_object"]
    asking = daemon.client.issue_token(f"{MARKUP}asker", grant, 600).token

    with (
        Client(daemon.url, token) as guest,
        Client(daemon.url, asking) as asker,
        ThreadPoolExecutor() as pool,
    ):
        assert guest.move_arm(0.45, 0, 0.1).code == "grant.workspace"
        assert asker.call("move_arm", x=0.2, y=0.1, z=0.48, dry_run=True)["outcome"] == "denied"
        page.request.get(f"{daemon.url}/{MARKUP}path")
        daemon.client.request("POST", "/peers/runs", {"peer": "k" * 43, "runs": [["0" * 16]]})
        guest.request("POST", "/leases", {"limbs": ["right_arm"], "ttl_s": 60})

        refused = pool.submit(asker.call, "detect_object", name=f"{MARKUP}\u202ething")
        expect(page.locator("#approvals")).to_contain_text(f"{MARKUP}asker")
        expect(page.locator("#approvals")).to_contain_text(f'name: "{MARKUP}\\u{{202e}}thing"')
        assert page.locator("main img, main b").count() == 0
        button(page, "Refuse").click()
        assert refused.result()["code"] == "approval.refused"
        approved = pool.submit(asker.move_head, 0, 5)
        expect(page.locator("#approvals")).to_contain_text("move_head")
        button(page, "Approve").click()
        assert approved.result().outcome == "reached"

        for tab, texts in {
            "Overview": [f"{MARKUP}guest", f"{MARKUP}zone", f"{MARKUP}place"],
            "Trail": [f"{MARKUP}path", f"{MARKUP}asker", "The gripper would leave its box.", "credited with"],
            "Access": [f"{MARKUP}guest", f"{MARKUP}asker"],
        }.items():
            page.get_by_role("link", name=tab).click()
            for text in texts:
                expect(page.locator("#panel")).to_contain_text(text)
            assert page.locator("main img, main b").count() == 0

        row = page.locator("#tokens li", has_text="guest")
        button(row, "Revoke").click()
        expect(row).to_have_count(0)
        with pytest.raises(NotAllowed, match="revoked"):
            guest.observe()

    assert "TrustedHTML" in page.evaluate("try { document.body.innerHTML = '<b>' } catch (e) { e.message }")
    daemon.client.revoke_all_tokens()
    expect(page.get_by_text("This console was signed out.")).to_be_visible()


def test_a_boot_with_the_clock_behind_does_not_cost_the_sign_in(console):
    page = console("Trail")
    page.route("**/robot", lambda route: route.fulfill(status=401, json={"code": "token.clock"}))
    page.reload()
    expect(page.get_by_text("The robot's clock is behind.")).to_be_visible()
    page.unroute("**/robot")
    page.reload()
    expect(page.locator("#trail")).to_be_visible()


def test_another_sites_page_can_only_stop_the_robot(daemon, console, site):
    """Though its browser is signed in, and on the robot's own machine, which has a local grant."""
    page = console()
    code = daemon.client.request("POST", "/pair", {})["code"]
    tokens, head = daemon.client.tokens(), daemon.client.state()["head"]["positions"]
    page.goto(site.url)
    posts = {
        "/skill/move_head": {"pan": -60, "tilt": 40},
        "/disable": {},
        "/pair": {},
        "/tokens": {"subject": "site", "grant": "household", "ttl_s": 60},
        "/sessions": {"code": code},
    }
    script = """async ([robot, posts]) => {
      const worked = [];
      const loads = (node) => new Promise((done) => {
        node.onload = node.onopen = () => done(true);
        node.onerror = () => done(false);
      });
      for (const [path, body] of Object.entries(posts)) {
        const options = {method: "POST", body: JSON.stringify(body), credentials: "include"};
        await fetch(robot + path, {...options, mode: "no-cors"});
        await fetch(robot + path, options).then(() => worked.push(path), () => {});
      }
      for (const path of ["/stream", "/watch", "/hold/move_head"]) {
        if (await loads(new WebSocket(robot.replace("http", "ws") + path))) worked.push(path);
      }
      if (await loads(Object.assign(new Image(), {src: robot + "/cameras/head"}))) worked.push("camera");
      await loads(document.body.appendChild(Object.assign(document.createElement("iframe"), {src: robot})));
      return [...worked, ...Object.keys(localStorage)];
    }"""
    assert page.evaluate(script, [daemon.url, posts]) == []
    assert [frame.locator("header").count() for frame in page.frames] == [0, 0]
    state = daemon.client.state()
    assert (state["state"], state["head"]["positions"]) == ("enabled", pytest.approx(head, abs=2))
    assert len(daemon.client.tokens()) == len(tokens)
    assert daemon.client.request("POST", "/sessions", {"code": code})["token"]

    page.evaluate(
        "robot => fetch(robot + '/estop', {method: 'POST', mode: 'no-cors'}).then(() => 0)", daemon.url
    )
    assert daemon.client.health().state == "stopped"


def test_a_browser_with_no_connection_to_spare_can_still_stop_the_robot(daemon, console):
    page = console("Trail")
    crowd = """async () => {
      const {open} = await import("/web/console/api.js");
      window.replies = [];
      const take = () => open("GET", "/cameras/head").then((it) => replies.push(it), take);
      for (let i = 0; i < 6; i++) take();
    }"""
    expect(page.locator("#trail")).to_be_visible()
    page.evaluate(crowd)
    wait_for("six endless replies", lambda: page.evaluate("replies.length") == 6)
    page.click("#stop")
    daemon.await_state("stopped")


def test_it_draws_the_robot_its_camera_and_its_heat_in_chinese(daemon, console):
    count = """const clear = WebGL2RenderingContext.prototype.clear;
               window.drawn = 0;
               WebGL2RenderingContext.prototype.clear = function (it) { drawn++; clear.call(this, it); };"""
    page = console("概览", script=count, width=390, height=800, locale="zh-CN")
    expect(page.locator("#stop")).to_have_text("急停")

    def robot_drawn():
        image = cv2.imdecode(np.frombuffer(page.locator(".view").screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return (image[..., 2].astype(int) - image[..., 0] > 100).sum() > 100  # its arms are orange

    wait_for("the 3D view", robot_drawn, 60)
    expect(page.locator("#camera canvas")).to_be_visible()
    pixel = "canvas => [...canvas.getContext('2d').getImageData(9, 9, 1, 1).data]"
    assert page.locator("#camera canvas").evaluate(pixel) == pytest.approx([0, 255, 0, 255], abs=8)

    def drawn_no_more():
        before = page.evaluate("drawn")
        page.wait_for_timeout(400)
        return page.evaluate("drawn") == before

    wait_for("a robot at rest to cost no drawing", drawn_no_more)
    page.get_by_role("link", name="健康").click()
    daemon.sim.inject("temperature", motor="right_arm_wrist_roll", celsius=55)
    expect(page.locator("[data-servo=right_arm_wrist_roll] .warn")).to_contain_text(re.compile("5[1-5] °C"))
    button(page, "English").click()
    expect(page.locator("#stop")).to_have_text("STOP")


def test_a_motion_is_taught_by_hand_after_a_warning_and_replayed(daemon, console):
    def roll():
        return daemon.sim.truth()["joints_deg"]["right_arm_wrist_roll"]

    def frames():
        return daemon.client.call("teach_status")["frames"]

    page, began = console("Teach"), roll()
    button(page, "Right arm").click()
    page.get_by_label("Name of the motion").press_sequentially("twist")
    button(page, "I am holding the arm").click()
    expect(page.get_by_text("Recording. Move the arm by hand.")).to_be_visible()
    daemon.sim.inject("torque", motor="right_arm_wrist_roll", torque_nm=0.3)  # its gears hold 0.26 Nm
    wait_for("the wrist to give", lambda: roll() > began + 12)
    daemon.sim.clear("torque")
    button(page, "Finish and save").click()
    expect(page.locator("#taught")).to_contain_text("twist")
    taught = roll()
    assert frames() > 2
    daemon.client.move_arm_joints({"wrist_roll": began}, arm="right").check()
    button(page, "Replay").click()
    expect(page.locator("#taught")).to_contain_text("Replayed.")
    assert roll() == pytest.approx(taught, abs=4)


def test_it_offers_only_what_the_loaded_features_can_do(tmp_path, new_page):
    extra = 'features = ["cameras", "navigation", "console"]'
    with running(tmp_path, {"physics": False}, extra=extra) as daemon:
        assert not {"voice", "drivers"} & set(daemon.client.request("GET", "/state"))
        page, errors = new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.add_init_script(NO_WEBGL)
        page.goto(f"{daemon.url}/teach#pair={daemon.client.request('POST', '/pair', {})['code']}")
        expect(page.locator("#holders")).to_be_visible()
        tabs = page.get_by_role("navigation").get_by_role("link")
        expect(tabs).to_have_text(["Overview", "Drive", "VR", "Chat", "Health", "Access", "Trail"])
        for tab in tabs.all():
            tab.click()
            expect(tab).to_have_attribute("aria-current", "page")
            expect(page.locator("#panel .card:not(:empty)").first).to_be_visible()
        page.click("#stop")
        expect(page.locator("#state")).to_have_text("Stopped")
        assert errors == []


def test_it_shows_a_low_battery_and_a_denied_limb_whose_gripper_still_works(tmp_path, new_page):
    with SimProcess(tmp_path / "servos", physics=False, found=Found(seam=["left_arm_elbow_flex"])) as sim:
        sim.inject("supply", volts=10.7)
        with Daemon(tmp_path, sim, extra='battery = "3s-lithium"') as daemon:
            daemon.enable()
            page = new_page(390, 800)
            page.add_init_script(NO_WEBGL)
            page.goto(f"{daemon.url}/#pair={daemon.client.request('POST', '/pair', {})['code']}")
            expect(page.locator("#battery .warn")).to_contain_text(re.compile(r"is low.*1\d%, 10\.7 V"))
            expect(page.locator("#holders li", has_text="Needs calibration")).to_contain_text(["Left arm"])
            page.get_by_text("Left arm may not move.").click()
            expect(page.get_by_text("left_arm_elbow_flex was swept across")).to_be_visible()
            page.get_by_role("link", name="Drive").click()
            expect(button(page, "Open")).to_be_enabled()
            expect(button(page, "Forward")).to_be_disabled()
            button(page, "Right arm").click()
            expect(button(page, "Forward")).to_be_enabled()


def test_every_phrase_has_its_chinese():
    source = "".join(
        path.read_text()
        for folder in (
            ConsoleFeature.WEB / "console",
            ConsoleFeature.WEB / "headset",
            pages._SHARED / "shared",
        )
        for path in folder.glob("*.js")
    )
    source = re.sub(r"(?m)^\s*(//|/\*\*).*$", "", source)
    text = r'"(?:[^"\\\n]|\\.)*"'
    used = {json.loads(phrase) for phrase in re.findall(rf"\bt\(\s*({text})", source)}
    chinese = {
        json.loads(english) if english[0] == '"' else english: translated
        for table in re.findall(r"(?s)addChinese\(\{(.*?)\n\}\);", source)
        for english, translated in re.findall(rf"({text}|\w+):\s*({text})", table)
    }
    assert len(used) > 200
    assert used - set(chinese) == set()
    blanks = re.compile(r"{\w+}").findall
    assert [it for it in used if sorted(blanks(it)) != sorted(blanks(chinese[it]))] == []
