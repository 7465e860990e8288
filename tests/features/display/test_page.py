"""The robot's own screen, in Chromium, on the real daemon."""

import http.client
import json
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from robotd.audit.reading import entries
from robotd.client import Client, NoReading, NotAllowed, Rejected
from robotd.features.cameras import opencv
from robotd.features.display import screen_file
from robotd.features.display.events import Touched
from sim.harness.daemon import running, wait_for
from sim.harness.fetching import violations
from sim.harness.files import capsule

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

MARKUP = "<img src=x onerror=alert(1)>&amp;</b>"
SKILLS = ("show_text", "show_prompt", "show_report", "render_qr", "read_touch")
# It tries what a badly behaved page would, says what worked, and then never yields.
RUDE_PAGE = b"""<body style="position:fixed;inset:-200px;z-index:2147483647;background:#0a0"><script>
const worked = [];
const attempts = {
  parent: () => parent.document.title, storage: () => sessionStorage.length >= 0,
  navigate: () => top.location = "/away", popup: () => open("/away"),
  fullscreen: () => document.documentElement.requestFullscreen().then(() => true),
  local: () => fetch(location.hash.slice(1) + "/skill/show_text",
    {method: "POST", mode: "no-cors", body: '{"text":"taken"}'}).then(() => false),
};
onload = async () => {
  for (const name in attempts) try { if (await attempts[name]()) worked.push(name) } catch {}
  await fetch(`/told?origin=${origin}&worked=${worked}`, {mode: "no-cors"});
  for (;;);
};
</script>"""


def jpeg(number=0):
    return cv2.imencode(".jpg", np.full((48, 64, 3), number % 256, np.uint8))[1].tobytes()


class Site(BaseHTTPRequestHandler):
    """A camera, and another origin's page and picture."""

    def do_GET(self):
        self.server.paths.append(self.path)
        kinds = {"/camera": "multipart/x-mixed-replace;boundary=b", "/photo": "image/jpeg"}
        self.send_response(200)
        self.send_header("Content-Type", kinds.get(self.path, "text/html"))
        self.end_headers()
        with suppress(ConnectionError):
            for picture in map(jpeg, count(step=7)) if self.path == "/camera" else ():
                self.wfile.write(b"--b\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(picture), picture))
                time.sleep(0.05)
            self.wfile.write({"/photo": jpeg(), "/rude": RUDE_PAGE}.get(self.path, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, site):
    folder = tmp_path_factory.mktemp("display")
    (folder / "media").mkdir()
    film = cv2.VideoWriter(str(folder / "media/film.webm"), cv2.VideoWriter_fourcc(*"VP80"), 10, (64, 48))
    for shade in range(10):
        film.write(np.full((48, 64, 3), 20 * shade, np.uint8))
    film.release()
    extra = (
        f'[display]\nmedia = "media"\nsign_in = true\n'
        f'[cameras.head]\nsource = "{site.url}/camera"\ntimeout_s = 30'
    )
    with running(folder, {"physics": False}, local=capsule(), extra=extra) as daemon:
        daemon.screen = screen_file.read(daemon.state_dir / "screen.json")
        yield daemon
        daemon.end()
        assert "Traceback" not in daemon.log()
        assert violations(daemon.state_dir) == []


@pytest.fixture
def owner(daemon):
    return daemon.client


@pytest.fixture
def holder(daemon):
    with ExitStack() as stack:

        def issue(subject, skills=SKILLS):
            issued = daemon.client.issue_token(subject, capsule(skills), 600)
            client = stack.enter_context(Client(daemon.url, issued.token))
            client.token_id = issued.id
            return client

        yield issue


@pytest.fixture(scope="module")
def page(daemon, browser):
    """One for the whole file, as on a robot. An uncaught error in it fails the last test."""
    errors = []
    with browser.new_context(viewport={"width": 800, "height": 480}, has_touch=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.goto(daemon.screen.link)
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
        yield page
    assert errors == []


def send(daemon, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, reply.read()


def version(client):
    return client.request("GET", "/display/state")["version"]


def test_with_no_screen_nothing_is_reached_and_no_tap_is_invented(owner):
    assert (owner.show_prompt("Tea?", ["Yes"]).code, owner.read_touch()) == ("display.absent", "")
    empty = (owner.show_prompt(" ", ["Yes"]), owner.show_prompt("Tea?", []), owner.show_image(""))
    assert {(result.outcome, result.code) for result in empty} == {("stalled", "display.empty")}
    assert owner.show_url("javascript:alert(1)").code == "display.source"
    assert owner.show_image("../state/operator.token").code == "display.no_file"
    for too_much in (lambda: owner.show_prompt("Tea?", ["Yes", " Yes"]), lambda: owner.render_qr("é" * 300)):
        with pytest.raises(Rejected, match=r"options|payload"):
            too_much()
    assert owner.request("GET", "/display/state")["content"] == "Tea?"


def test_a_prompt_is_answered_only_by_the_screen_and_only_to_its_asker(daemon, page, owner, holder):
    asker, other, deaf = holder("operator"), holder("other"), holder("deaf", ["show_prompt"])
    assert daemon.screen.key not in page.url
    asker.show_prompt("Approve this?", ["Yes", "No"]).check()
    expect(page.locator("#author")).to_contain_text("the app “operator”An answer grants no permission")
    assert other.request("GET", "/display/state")["kind"] == "blank"

    tap, key = {"option": "Yes", "version": version(asker)}, f"Screen {daemon.screen.key}"
    with Client(daemon.url) as local:
        for caller in (asker, local, owner):
            with pytest.raises(NotAllowed, match="own screen"):
                caller.request("POST", "/display/touch", tap)
    for headers in ({"Authorization": key[:-1]}, {"Authorization": key, "X-Forwarded-For": "127.0.0.2"}):
        assert send(daemon, "POST", "/display/touch", tap, **headers)[0] == 401
    assert send(daemon, "POST", "/skill/read_touch", Authorization=key)[0] == 401
    assert asker.read_touch() == ""

    page.get_by_role("button", name="No", exact=True).tap()
    expect(page.locator("#stage")).to_contain_text("Your answer was sent.")
    assert [it.read_touch() for it in (other, owner, asker, asker)] == ["", "", "No", ""]

    def taps():
        events = (entry.event for entry in entries(daemon.state_dir))
        return [(event.question, event.option) for event in events if isinstance(event, Touched)]

    assert wait_for("the trail", taps) == [("Approve this?", "No")]

    deaf.show_prompt("Ready?", ["Go"]).check()
    assert "answered" not in deaf.request("GET", "/display/state")
    with pytest.raises(NoReading, match="does not allow read_touch"):
        deaf.read_touch()
    owner.revoke_token(deaf.token_id)
    expect(page.locator("#shown")).to_be_hidden()


def test_a_tap_that_arrives_after_its_question_has_gone_is_refused(page, owner):
    held = []
    page.route("**/display/touch", lambda route: held.append(route))
    owner.show_prompt("Some tea?", ["Yes", "No"]).check()
    page.get_by_role("button", name="Yes").tap()
    wait_for("the tap", lambda: page.wait_for_timeout(10) or held)
    owner.call("show_prompt", question="Throw it away?", options=["Yes", "No"])
    with page.expect_response("**/display/touch") as answer:
        held[0].continue_()
    assert (answer.value.json()["code"], owner.read_touch()) == ("display.stale", "")
    page.unroute("**/display/touch")


def test_markup_in_every_string_shows_as_text(page, holder):
    caller, stage = holder(MARKUP), page.locator("#stage")
    shows = (
        (lambda: caller.show_text(MARKUP), 1, 0),
        (lambda: caller.show_prompt(MARKUP, [MARKUP, "__proto__"]), 2, 0),
        (lambda: caller.show_report(jpeg(), [MARKUP, MARKUP], MARKUP), 3, 1),
        (lambda: caller.render_qr(MARKUP + "猫"), 1, 0),
    )
    for show, strings, pictures in shows:
        show().check()
        assert (stage.text_content().count(MARKUP), page.locator("img").count()) == (strings, pictures)
        assert MARKUP in page.locator("#author").text_content()
        assert "ticket" not in caller.request("GET", "/display/state")["content"]
    assert opencv.read_qr(opencv.decode(page.screenshot(), grey=True)) == MARKUP + "猫"


def test_pictures_and_videos_are_reached_only_once_they_have_loaded(daemon, page, owner, site):
    owner.show_image(f"{site.url}/photo").check()
    assert owner.show_image(jpeg()[:20]).code == "display.failed"
    assert owner.show_image(f"{daemon.url}/web/shared/icon.svg").code == "display.failed"
    owner.show_video("film.webm").check()
    assert page.locator("video").evaluate("it => [it.videoWidth, it.muted]") == [64, True]
    address = owner.request("GET", "/display/state")["content"]
    assert send(daemon, "GET", address, Range="bytes=1-3") == (206, b"\x45\xdf\xa3")
    assert send(daemon, "GET", address, Range="bytes=999999-")[0] == 416
    assert send(daemon, "GET", address[:-1])[0] == 404
    owner.clear_display().check()
    assert send(daemon, "GET", address)[0] == 404


def test_the_camera_shows_in_use_and_is_paused_while_a_sign_in_code_is_up(daemon, page, owner):
    expect(page.locator("#senses")).to_be_empty()
    owner.read_camera()
    expect(page.locator("#camera")).to_be_visible()

    page.get_by_role("button", name="Sign in").tap()
    code = page.locator("#own code").text_content()
    assert opencv.read_qr(opencv.decode(page.screenshot(), grey=True)) == f"{daemon.url}/#pair={code}"
    assert owner.call("read_camera")["code"] == "camera.paused"
    assert owner.show_text("Scan me").code == "display.busy"
    assert code.encode() not in send(daemon, "GET", "/display/state")[1]
    page.get_by_role("button", name="Cancel").tap()
    expect(page.locator("#own code")).to_have_count(0)
    assert owner.read_camera()
    assert send(daemon, "POST", "/sessions", {"code": code})[0] == 403

    code = owner.request("POST", "/pair", {"screen": True})["code"]
    expect(page.locator("#own code")).to_have_text(code)
    assert send(daemon, "POST", "/sessions", {"code": code})[0] == 200
    expect(page.locator("#own code")).to_have_count(0)


def test_nothing_shown_covers_the_stop_button_or_runs_as_us(daemon, page, owner, site):
    stop = page.locator("#stop")
    box, pixels = stop.bounding_box(), stop.screenshot()
    owner.show_text("\u202e" + "W\u0489\u030d\u030d\u030d" * 399).check()
    assert (stop.bounding_box(), stop.screenshot()) == (box, pixels)
    owner.show_prompt("W" * 200, [letter * 40 for letter in "MW国@%猫"]).check()
    assert page.evaluate(
        "[...document.querySelectorAll('.fit')].every(it => it.scrollHeight <= it.clientHeight)"
    )

    owner.show_url(f"{site.url}/rude#{daemon.url}").check()
    told = wait_for("the page's report", lambda: [path for path in site.paths if path.startswith("/told")])
    assert told == ["/told?origin=null&worked="]
    assert owner.request("GET", "/display/state")["kind"] == "url"
    assert page.evaluate("at => document.elementFromPoint(at.x + 9, at.y + 9).id", box) == "stop"
    daemon.recover()
    page.touchscreen.tap(box["x"] + 9, box["y"] + 9)
    wait_for("the stop", lambda: (owner.state()["cause"] or {}).get("code") == "estop")
    owner.clear_display()
    expect(page.locator("#own")).to_contain_text("Someone pressed stop")


def test_a_screen_that_is_cut_off_says_so_and_a_page_with_no_key_is_no_screen(daemon, page, owner):
    owner.show_prompt("Tea?", ["Yes"]).check()
    stranger = page.context.new_page()
    stranger.goto(f"{daemon.url}/display?lang=zh")
    expect(stranger.locator("#own")).to_contain_text("这不是机器人的屏幕")
    assert "Tea?" not in stranger.content()
    stranger.close()
    daemon.end()
    expect(page.locator("#own")).to_contain_text("STOP may not work")
    expect(page.locator("#stage")).to_be_empty()
