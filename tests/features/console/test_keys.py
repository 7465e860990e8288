"""Keys in real Chromium, one at a time. Each does its usual job, and the robot is still easy to stop."""

import pytest
from playwright.sync_api import expect

from campaigns.harness.browser import NO_WEBGL
from robotd.features.display import screen_file
from sim.harness.daemon import running, wait_for

pytestmark = [pytest.mark.realtime, pytest.mark.heavy]

# Counts in the page itself, so that "nothing was sent" needs no waiting.
SPY = """
window.sent = [];
const [get, Socket] = [fetch, WebSocket];
window.fetch = (path, ...rest) => (path === "/estop" && sent.push(path), get(path, ...rest));
window.WebSocket = function (address, ...rest) {
  if (address.includes("/hold/")) sent.push(new URL(address).pathname);
  return new Socket(address, ...rest);
};
"""
# Every kind of field, with the kinds that no tab has yet, put beside the jog controls.
ADD_FIELD = """([tag, attributes]) => {
  const field = Object.assign(document.createElement(tag), {id: "field"}, attributes);
  if (tag === "select") field.append(...["one", "w a", "w s"].map((text) => new Option(text)));
  document.querySelector("#controls").append(field);
}"""


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with running(tmp_path_factory.mktemp("keys"), {"physics": False}) as daemon:
        yield daemon


@pytest.fixture
def daemon(shared_daemon):
    shared_daemon.recover()
    return shared_daemon


@pytest.fixture
def page(daemon, new_page):
    page = new_page()
    page.add_init_script(NO_WEBGL + SPY)
    page.goto(f"{daemon.url}/#pair={daemon.client.request('POST', '/pair', {})['code']}")
    return page


def open_tab(page, name):
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("link", name=name)).to_have_attribute("aria-current", "page")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sent(page):
    return page.evaluate("sent.splice(0)")


def test_a_sentence_typed_in_the_chat_keeps_its_spaces_and_stops_nothing(daemon, page):
    open_tab(page, "Chat")
    box = page.get_by_label("Message to the planner")
    box.press_sequentially("bring me the cup")
    assert (box.input_value(), sent(page)) == ("bring me the cup", [])
    assert daemon.client.health().state == "enabled"

    page.keyboard.press("Escape")
    assert (box.input_value(), sent(page)) == ("bring me the cup", ["/estop"])
    assert daemon.await_state("stopped")["cause"]["code"] == "estop"


def test_an_input_method_keeps_space_and_escape_while_it_composes(page):
    open_tab(page, "Chat")
    box, devtools = page.get_by_label("Message to the planner"), page.context.new_cdp_session(page)
    box.focus()
    for key, chosen in ((" ", "杯子"), ("Escape", "")):
        devtools.send("Input.imeSetComposition", {"text": "beizi", "selectionStart": 5, "selectionEnd": 5})
        devtools.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": key})
        devtools.send("Input.insertText", {"text": chosen})
    assert (box.input_value(), sent(page)) == ("杯子", [])
    page.keyboard.press("Escape")
    assert sent(page) == ["/estop"]


def test_no_kind_of_field_jogs_or_stops_the_robot(page):
    open_tab(page, "Drive")
    fields = [
        ("input", {}, "w a s d", "w a s d"),
        *(("input", {"type": kind}, "w a", "w a") for kind in ("search", "password", "tel", "url", "email")),
        ("input", {"type": "number"}, "1e3 ", "1e3"),
        ("input", {"type": "range"}, " w", "50"),
        ("textarea", {}, "w a\ns d", "w a\ns d"),
        ("select", {}, "w s", "w s"),
        ("div", {"contentEditable": "true"}, "w a s d", "w a s d"),
    ]
    for tag, attributes, keys, value in fields:
        page.evaluate(ADD_FIELD, [tag, attributes])
        page.locator("#field").press_sequentially(keys)
        got = page.locator("#field").evaluate("it => (it.remove(), it.value ?? it.textContent)")
        assert (got, sent(page)) == (value, []), (tag, attributes)


def test_space_works_each_control_that_has_the_focus(daemon, page):
    open_tab(page, "Teach")
    page.get_by_label("Record the gripper too").press("Space")
    assert page.get_by_label("Record the gripper too").is_checked()
    button(page, "Right arm").press("Space")
    assert button(page, "Right arm").get_attribute("aria-pressed") == "true"
    page.get_by_role("link", name="Access").press("Space")
    page.keyboard.press("Enter")
    page.locator("summary").press("Space")
    assert page.locator("details").evaluate("it => it.open")

    rank = page.get_by_label("Rank")
    rank.press("t")
    assert rank.input_value() == "teleoperator"
    rank.blur()
    for key, is_open in (("Space", True), ("Escape", False)):
        rank.press(key)
        wait_for("the list", lambda is_open=is_open: rank.evaluate("it => it.matches(':open')") == is_open)

    button(page, "Disable").press("Space")
    daemon.await_state("disabled")
    assert sent(page) == []


def test_space_holds_a_jog_button_that_the_keyboard_chose(daemon, page):
    open_tab(page, "Drive")
    button(page, "Head").press("Space")
    button(page, "Left").focus()
    page.keyboard.down("Space")
    expect(button(page, "Left")).to_have_class("held")
    page.keyboard.up("Space")
    assert (page.locator(".held").count(), sent(page)) == (0, ["/hold/move_head"])


def test_space_stops_after_a_click_and_during_a_jog_and_presses_nothing_again(daemon, page):
    def stops():
        page.keyboard.press("Space")
        assert sent(page)[-1:] == ["/estop"]
        expect(page.locator("#state")).to_have_text("Stopped")
        daemon.recover()
        expect(page.locator("#state")).to_have_text("Enabled")

    open_tab(page, "Drive")
    stops()
    button(page, "Head").click()
    stops()
    button(page, "Left").hover()
    page.mouse.down()
    stops()
    page.mouse.up()
    button(page, "Slow").focus()
    page.keyboard.down("a")
    stops()
    page.keyboard.up("a")
    page.locator("#stop").focus()
    stops()


def test_the_screens_question_is_answered_by_keyboard_and_escape_stops(daemon, new_page):
    page = new_page(800, 480)
    page.add_init_script(SPY)
    page.goto(screen_file.read(daemon.state_dir / "screen.json").link)
    expect(page.locator("#state")).to_have_text("May move")
    daemon.client.show_prompt("Tea?", ["Yes", "No"]).check()
    expect(button(page, "No")).to_be_enabled()
    button(page, "No").press("Space")
    assert (sent(page), daemon.client.read_touch(10)) == ([], "No")
    page.keyboard.press("Escape")
    expect(page.locator("#state")).to_have_text("Stopped")
