"""The wheels' adapter comes out at top speed. Every way of stopping says so, and none cries wolf."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import SimpleNamespace

import httpx
import pytest
from a2a.types import TaskState
from playwright.sync_api import expect

from campaigns.harness.bridges import a2a_door, door, mcp_over_http, write_allowlist
from campaigns.harness.browser import NO_WEBGL
from robotd.apps.assistant.assistant import Assistant
from robotd.apps.assistant.chat import Chat
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.plans import Person
from robotd.apps.workspace.process import open_workspace
from robotd.client import Client, StopIncomplete, StreamEnded, Unreachable
from robotd.features.display import screen_file
from sim.harness.daemon import free_port, running, wait_for
from sim.harness.files import START_POSE, capsule
from tests.apps import kit
from tests.apps.workspace.agent import FileAgent

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

WHEELS = ("base_left_wheel", "base_right_wheel")
WHEELS_BUS = "right"
TOP_MPS = 0.18
# Notes whether either of a page's alarms was ever up, however briefly.
WITNESS = """new MutationObserver(() => {
  window.alarmed ||= [...document.querySelectorAll("#servo-alarm, .stop-alarm")].some((it) => !it.hidden);
}).observe(document, {subtree: true, attributeFilter: ["hidden"]});"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("stops")


@pytest.fixture(scope="module")
def daemon(folder):
    with running(folder, {"physics": False}) as daemon:
        yield daemon
    assert "Traceback" not in daemon.log()


@pytest.fixture(scope="module")
def doors(folder, daemon):
    def token(subject):
        return daemon.client.issue_token(subject, capsule(), 3600).token

    allowlist = write_allowlist(folder / "a2a.toml", {})
    (agent,) = kit.listed(allowlist)
    with ExitStack() as stack:
        a2a = stack.enter_context(a2a_door(folder, daemon.url, token("a2a"), allowlist))
        connect = partial(Client, daemon.url)
        yield SimpleNamespace(
            daemon=daemon,
            mcp=stack.enter_context(door(folder, "mcp", daemon.url)),
            session=agent.open(a2a, capsule()),
            chat=Chat(Assistant(stack.enter_context(connect(token("chat"))), Memory(folder / "agent"), None)),
            keeper=stack.enter_context(
                open_workspace(folder / "files", folder / "records", token("files"), connect)
            ),
            files=FileAgent(folder / "files"),
        )


@contextmanager
def at_top_speed(daemon):
    daemon.recover()
    daemon.client.set_pose(*START_POSE)
    done = threading.Event()

    def drive():
        while not done.wait(0.05):
            daemon.client.set_base_velocity(0.5)

    with ThreadPoolExecutor(1) as pool:
        driving = pool.submit(drive)
        try:
            wait_for("top speed", lambda: daemon.sim.truth()["base"]["speed_mps"] > TOP_MPS)
            yield
        finally:
            done.set()
        driving.result()


@contextmanager
def unplugged_at_speed(daemon):
    with at_top_speed(daemon):
        daemon.sim.inject("unplug", bus=WHEELS_BUS)
    try:
        assert daemon.await_state("stopped")["cause"]["code"] == "bus.lost"
        assert daemon.sim.truth()["base"]["speed_mps"] > TOP_MPS
        yield
    finally:
        daemon.sim.inject("replug", bus=WHEELS_BUS)
        wait_for("the wheels to rest", lambda: not daemon.client.state()["unconfirmed"])


def beside_playwright(coroutine):
    """Playwright may hold this thread's event loop."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


# Each way of stopping gives whether it reported a failure, and the words that a person or a model reads.


def python_client(doors):
    try:
        return False, doors.daemon.client.estop()
    except StopIncomplete as error:
        assert error.code == "stop.servo" and set(WHEELS) <= set(error.servos)
        return True, str(error)


def command_line(doors, *words):
    done = kit.robotd(*(words or ["stop"]), "--url", doors.daemon.url)
    return done.exit_code != 0, done.output


def command_line_as_json(doors):
    failed, said = command_line(doors, "stop", "--json")
    reply = json.loads(said)
    assert (reply["state"], set(WHEELS) <= set(reply.get("unconfirmed", ()))) == ("stopped", failed)
    return failed, reply.get("detail", "")


def command_line_with_the_wrong_scheme(doors):
    done = kit.robotd("stop", "--url", doors.daemon.url.replace("http", "https"))
    return done.exit_code != 0, done.output


def planner(doors):
    return command_line(doors, "do", "stop")


def chat(doors):
    reply = doors.chat.say("stop", Person(print))
    return not reply.ok, reply.text


def mcp_tool(doors):
    async def call():
        async with mcp_over_http(doors.mcp.url, None) as client:
            return await client.call_tool("estop", {})

    result = beside_playwright(call())
    return result.is_error, result.content[0].text


def mcp_doors_route(doors):
    answer = httpx.post(doors.mcp.url.replace("/mcp", "/estop"), **kit.PLAIN)
    assert answer.status_code == 200
    return "unconfirmed" in answer.json(), answer.json().get("detail", "")


def a2a_task(doors):
    async def call():
        async with kit.peer(doors.session) as peer:
            return (await peer.task(kit.asking("estop", {}))).status

    status = beside_playwright(call())
    return status.state != TaskState.TASK_STATE_COMPLETED, " ".join(it.text for it in status.message.parts)


def workspace_action(doors):
    action = doors.files.submit("estop")
    result = wait_for("the result", lambda: doors.keeper.round() or doors.files.found(action))
    return result["status"] != "completed", result["reply"].get("detail", "")


def workspace_stop_file(doors):
    (doors.files.folder / "STOP").touch()
    doors.keeper.round()
    problems = [it for it in doors.files.read()["problems"] if it["code"] != "workspace.stopped"]
    (doors.files.folder / "STOP").unlink()
    return bool(problems), " ".join(it["detail"] for it in problems)


WAYS = (
    python_client,
    command_line,
    command_line_as_json,
    command_line_with_the_wrong_scheme,
    planner,
    chat,
    mcp_tool,
    mcp_doors_route,
    a2a_task,
    workspace_action,
    workspace_stop_file,
)


def assert_alarm(said):
    said = " ".join(said.split())
    assert "cut the power" in said.lower() and all(wheel in said for wheel in WHEELS), said
    assert said.count("confirmed at rest") == 1, "it is said once"
    assert "left_arm" not in said, "its servos are heard, and at rest"


@pytest.mark.parametrize("stop", WAYS)
def test_a_healthy_stop_from_top_speed_is_no_alarm(doors, stop):
    with at_top_speed(doors.daemon):
        failed, said = stop(doors)
    assert not failed and "power" not in said, said
    assert doors.daemon.client.state()["cause"]["code"] == "estop"


class TestWithTheWheelsUnpluggedAndTurning:
    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def accident(doors):
        with unplugged_at_speed(doors.daemon):
            yield

    @pytest.mark.parametrize("stop", WAYS)
    def test_a_stop_fails_names_them_and_says_to_cut_the_power(self, doors, stop):
        failed, said = stop(doors)
        assert failed, said
        assert_alarm(said)

    @pytest.mark.parametrize("words", ["disable", "call stop_motion", "call set_base_velocity vx=0"])
    def test_so_does_each_milder_way_of_stopping(self, doors, words):
        failed, said = command_line(doors, *words.split(), "--state-dir", doors.daemon.state_dir)
        assert failed, said
        assert_alarm(said)

    def test_a_program_that_goes_on_driving_is_told(self, doors):
        assert_alarm(doors.daemon.client.set_base_velocity(0.1).detail)

    def test_the_status_says_it_with_or_without_a_token(self, doors):
        assert_alarm(command_line(doors, "status")[1])
        in_full = command_line(doors, "status", "--state-dir", doors.daemon.state_dir)[1]
        assert_alarm(in_full.partition("Cause")[0])


def test_a_stream_that_the_accident_ends_says_so(daemon):
    daemon.recover()
    daemon.client.set_pose(*START_POSE)
    with daemon.client.stream() as stream, pytest.raises(StreamEnded) as ended:
        stream.send({"x.vel": 0.1})
        daemon.sim.inject("unplug", bus=WHEELS_BUS)
        try:
            while True:
                stream.send({"x.vel": 0.1})
        finally:
            daemon.sim.inject("replug", bus=WHEELS_BUS)
    assert_alarm(ended.value.detail)


def test_a_stop_that_reaches_no_daemon_says_to_cut_the_power():
    with (
        closing(Client(f"127.0.0.1:{free_port()}")) as robot,
        pytest.raises(Unreachable, match="cut the power"),
    ):
        robot.estop()


@pytest.fixture
def visit(daemon, new_page):
    """Opens the `console`, the same `signed out`, the `screen`, or the screen's page with `no key`."""

    def open_page(kind, **options):
        code = daemon.client.request("POST", "/pair", {})["code"]
        address, size = {
            "console": (f"{daemon.url}/#pair={code}", (390, 800)),
            "signed out": (daemon.url, (390, 800)),
            "screen": (screen_file.read(daemon.state_dir / "screen.json").link, (800, 480)),
            "no key": (f"{daemon.url}/display", (800, 480)),
        }[kind]
        page = new_page(*size, **options)
        page.add_init_script(NO_WEBGL + WITNESS)
        page.goto(address)
        expect(
            page.locator({"console": "#status", "signed out": ".sign-in"}.get(kind, ".notice"))
        ).to_be_visible()
        return page

    return open_page


@pytest.mark.parametrize("kind", ["console", "screen"])
def test_a_page_shows_no_alarm_for_a_healthy_stop_from_top_speed(daemon, visit, kind):
    page = visit(kind)
    with at_top_speed(daemon), page.expect_response("**/estop") as answer:
        page.click("#stop")
    assert answer.value.json() == {"state": "stopped"}
    wait_for("the wheels to rest", lambda: daemon.sim.truth()["base"]["speed_mps"] < 0.005)
    expect(page.locator("#state")).to_have_text("Stopped")
    assert not page.evaluate("window.alarmed")


def test_each_page_shows_the_alarm_unasked_for_as_long_as_it_lasts(daemon, visit):
    pages = [visit("console"), visit("screen")]
    chinese, keyless = visit("signed out", locale="zh-CN"), visit("no key")
    places = [page.locator("#stop").bounding_box() for page in pages]
    with unplugged_at_speed(daemon):
        keyless.click("#stop")  # it gets no reports, so it learns from its own stop
        for page in (*pages, keyless):
            alarm = page.get_by_role("alert").filter(has_text=re.compile("cut the power", re.I))
            page.evaluate("scrollTo(0, 2000)")
            expect(alarm).to_be_in_viewport(ratio=1)
            assert_alarm(alarm.text_content())
        assert [page.locator("#stop").bounding_box() for page in pages] == places
        expect(chinese.locator("#servo-alarm")).to_contain_text(re.compile(f"请立即切断电源.*{WHEELS[0]}"))

        # Silence is no good news.
        chinese.context.set_offline(True)
        expect(chinese.locator("#lost")).to_be_visible()
        assert chinese.locator("#servo-alarm").is_visible()
        chinese.context.set_offline(False)
    daemon.recover()
    for page in (*pages, chinese, keyless):
        expect(page.locator("#servo-alarm")).to_be_hidden()
    assert daemon.client.health().state == "enabled", "no page goes on sending a stop that was made"


def test_a_verdict_that_a_slow_network_holds_up_is_still_heard(daemon, visit):
    page, held = visit("no key"), []
    page.route("**/estop", lambda route: held.append(route))
    page.keyboard.press("Escape")
    expect(page.locator(".stop-alarm")).to_contain_text("not been confirmed")
    held[0].fulfill(json={"state": "stopped"})
    expect(page.locator(".stop-alarm")).to_be_hidden()
