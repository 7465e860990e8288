"""Every route of the real daemon: who may use it, what it answers, and what it turns away."""

import http.client
import json
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import jsonschema
import openapi_spec_validator
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sim.harness.daemon import wait_for
from sim.harness.files import capsule

PAGE = (Path(__file__).parents[2] / "docs/reference/http.md").read_text()
MIB = 1 << 20


def stream(daemon, query="", **options):
    return connect(f"ws://127.0.0.1:{daemon.port}/stream{query}", proxy=None, **options)


def test_what_is_not_there(web):
    assert web("GET", "/nothing").refusal == (404, "route.unknown")
    assert web.skill("move_arn").refusal == (404, "skill.unknown")
    wrong = web("GET", "/estop", who="stranger")
    assert (wrong.refusal, wrong.headers["Allow"]) == ((405, "route.method"), "POST")


def test_the_states_and_what_each_allows(web, operator, motion_on_the_wire):
    assert web("POST", "/enable").json == web("POST", "/reset").json == {"state": "enabled"}
    assert web("POST", "/estop", b"\xff{", "stranger").json == {"state": "stopped"}
    assert web("GET", "/health", who="stranger").json == {"ok": True, "state": "stopped"}
    assert operator.state()["cause"]["code"] == "estop"
    assert web("POST", "/enable").refusal == (409, "state.stopped")
    assert web("POST", "/disable").json == {"state": "stopped"}
    with motion_on_the_wire() as moved:
        assert operator.move_head(20, 0).code == "state.stopped"
        assert web("POST", "/reset").json == web("POST", "/reset").json == {"state": "disabled"}
        assert operator.move_head(20, 0).code == "state.disabled"
        assert operator.stop_motion().outcome == "reached"
    assert not moved


def test_disable_holds_unless_told_to_release(daemon, operator):
    def holding():
        return daemon.sim.truth()["servos"]["left_arm_elbow_flex"]["torque_on"]

    assert (operator.disable(), holding()) == ("disabled", True)
    assert (operator.disable(release=True), holding()) == ("disabled", False)


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"X-Forwarded-For": "127.0.0.1"}, "token.missing"),
        ({"Forwarded": "for=127.0.0.1"}, "token.missing"),
        ({"Origin": "http://site.example"}, "token.missing"),
        ({"Host": "site.example"}, "token.missing"),
        ({"Sec-Fetch-Site": "cross-site"}, "token.missing"),
        ({"Authorization": "Bearer wrong"}, "token.invalid"),
        ({"Authorization": ""}, "token.invalid"),
    ],
)
def test_what_is_not_local_gets_nothing_but_can_see_the_state(web, headers, code):
    answer = web("POST", "/skill/move_head", {"pan": 30, "tilt": 0}, "local", headers)
    assert (answer.refusal, answer.headers["WWW-Authenticate"]) == ((401, code), "Bearer")
    assert set(web("GET", "/health", None, "local", headers).json) == {"ok", "state"}
    assert set(web("GET", "/health", None, "local").json["base"]) == {"x", "y", "heading"}


def test_the_token_is_private_and_never_logged(daemon):
    assert (daemon.state_dir / "operator.token").stat().st_mode & 0o777 == 0o600
    assert daemon.token not in daemon.log()


def test_the_gateway_holds_no_serial_port(daemon):
    ports = {path.resolve() for path in daemon.sim.ports.values()}
    held = {
        name: ports & {link.resolve() for link in Path(f"/proc/{pid}/fd").iterdir()}
        for name, pid in daemon.pids().items()
    }
    assert held == {"guardian": ports, "control": ports, "gateway": set()}
    assert not psutil.Process(daemon.pids()["control"]).net_connections("inet")


def test_bad_input_names_its_field_and_puts_no_motion_on_the_wire(web, operator, motion_on_the_wire):
    skills = {
        "move_arm": ('{"x":%s,"y":0.1,"z":0.15}', "x"),
        "move_arm_joints": ('{"joints":{"wrist_roll":%s}}', "joints.wrist_roll"),
        "move_head": ('{"pan":30,"tilt":%s}', "tilt"),
        "grasp_arm": ('{"force":%s}', "force"),
        "set_gripper": ('{"position":%s}', "position"),
        "move_base": ('{"x":2,"y":1,"speed":%s}', "speed"),
        "set_base_velocity": ('{"vx":0.1,"omega":%s}', "omega"),
    }
    cases = [
        (f"/skill/{skill}", template % bad, field)
        for skill, (template, field) in skills.items()
        for bad in ("NaN", "Infinity", "-Infinity", "1e999", "true", '"0.2"', "[" * 33 + "]" * 33)
    ]
    cases += [
        ("/skill/move_arm", '{"x":0.25,"y":0.1,"z":0.15,"sped":1}', "sped"),
        ("/skill/move_arm", '{"x":0.25,"y":0.1}', "z"),
        ("/skill/move_base", '{"x":2}', "y"),
        ("/skill/move_arm_joints", '{"joints":{}}', "joints"),
        ("/skill/move_arm_joints", '{"joints":{},"wait":false}', "joints"),
        ("/pose", '{"x":1,"y":NaN,"heading":0}', "y"),
        ("/disable", '{"release":"yes"}', "release"),
        ("/reset", '{"force":true}', "force"),
    ]
    with motion_on_the_wire() as moved:
        for path, body, field in cases:
            answer = web("POST", path, body)
            assert answer.refusal[0] == 400, (path, body)
            assert f"`{field.partition('.')[0]}" in answer.json["error"], (path, body)
        padded = b'{"pan":30,"tilt":0}'.ljust(MIB + 1)
        for body in (padded, iter([padded])):
            assert web("POST", "/skill/move_head", body).refusal == (413, "request.too_large")
    assert (moved, operator.health().state) == (set(), "enabled")

    with motion_on_the_wire() as moved:
        assert web("POST", "/skill/move_head", padded[:MIB]).json["outcome"] == "reached"
    assert "head_motor_1" in moved


def test_openapi_is_valid_and_true_of_the_replies(web):
    api = web("GET", "/openapi.json").json
    openapi_spec_validator.validate(api, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    job = web.skill("grasp_arm", force=99, wait=False).json["job"]
    texts = {"name": "cup", "question": "Is it a cup?"}
    readings = {
        skill["name"]: {key: texts.get(key, 1) for key in skill["arguments"].get("required", ())}
        for skill in web("GET", "/skills").json["skills"]
        if skill["effect"] == "sense"
    }
    for method, path, body in [
        *(("GET", path, None) for path in ("/health", "/state", "/skills", "/jobs/{id}")),
        *(("POST", f"/skill/{name}", given) for name, given in (readings | {"stop_motion": {}}).items()),
        ("POST", "/skill/read_joints", {"arm": "third"}),
        ("POST", "/skill/grasp", {"force": 99}),
        ("POST", "/pose", {"x": 1, "y": 1, "heading": 0}),
        ("POST", "/estop", None),
    ]:
        operation = api["paths"][path][method.lower()]
        reply = web(method, path.format(id=job), body).json
        jsonschema.validate(reply, operation["responses"]["200"]["content"]["application/json"]["schema"])


def test_a_caller_is_shown_only_what_it_may_use(web):
    api = web("GET", "/openapi.json", who="local").json
    openapi_spec_validator.validate(api)
    assert {"/skill/move_arm", "/estop"} <= set(api["paths"])
    assert not {"/skill/release_arm", "/enable"} & set(api["paths"])
    listed = {skill["name"] for skill in web("GET", "/skills", who="local").json["skills"]}
    assert {"move_arm", "stop_motion"} <= listed
    assert "release_arm" not in listed


def test_metrics_parse_count_and_are_documented(web):
    def scrape():
        return list(text_string_to_metric_families(web("GET", "/metrics").body.decode()))

    def value(name, **labels):
        samples = [sample for family in scrape() for sample in family.samples]
        return sum(sample.value for sample in samples if (sample.name, sample.labels) == (name, labels))

    denials = value("robotd_skill_outcomes_total", skill="release_arm", outcome="denied")
    web.skill("release_arm", "local")
    assert value("robotd_skill_outcomes_total", skill="release_arm", outcome="denied") == denials + 1
    assert value("robotd_state", state="enabled") == 1
    assert value("robotd_servo_voltage_volts", servo="left_arm_gripper") == pytest.approx(12, abs=0.5)
    assert value("robotd_loop_lateness_seconds_count") > 0
    for family in scrape():
        name = re.sub("^robotd_(loop_|bus_|battery_|servo_)?", "", family.name)
        assert re.search(f"`{name}(_total)?[`{{]", PAGE), family.name


def test_the_state_has_the_fields_that_the_docs_give(operator):
    table = PAGE.partition("## State")[2].partition("## Watching")[0]
    state = operator.state()
    parts = (
        state,
        state["loop"],
        state["processes"],
        state["records"],
        state["buses"]["left"],
        state["servos"]["head_motor_1"],
    )
    assert [name for part in parts for name in part if f"`{name}`" not in table] == []


def test_the_stream_follows_the_robot_and_ends_when_asked(daemon, operator, web):
    with stream(daemon, "?max_frames=3") as frames:
        first, _, _ = map(json.loads, frames)
    assert set(first) == {"joints", "base", "head", "state", "cause"}
    assert first["joints"]["right"]["names"] == operator.read_joints("right").names
    with stream(daemon) as frames:
        operator.estop()
        wait_for("a frame with the stop", lambda: json.loads(frames.recv(20))["state"] == "stopped")
    assert web("GET", "/stream?max_frames=-1").refusal == (400, "request.argument")


def test_streams_are_limited_and_closed_to_other_sites(daemon, web):
    with pytest.raises(InvalidStatus, match="401"):
        stream(daemon, origin="http://site.example").__enter__()

    def none_open():
        return b"robotd_streams 0.0" in web("GET", "/metrics").body

    wait_for("earlier streams to close", none_open)
    with ExitStack() as opened:
        for _ in range(16):
            opened.enter_context(stream(daemon, max_queue=None))
        with pytest.raises(InvalidStatus, match="429"):
            stream(daemon).__enter__()
    wait_for("their places to be freed", none_open)


def pipelined(daemon, request, count):
    """The status and headers of each reply to one request, sent many times over without waiting."""
    with socket.create_connection(("127.0.0.1", daemon.port), 60) as sock, sock.makefile("rb") as replies:
        for _ in range(count // 100):
            sock.sendall(f"{request}\r\nHost: localhost\r\n\r\n".encode() * 100)
            for _ in range(100):
                status = int(replies.readline().split()[1])
                headers = http.client.parse_headers(replies)
                replies.read(int(headers["Content-Length"]))
                yield status, headers


def test_too_fast_is_429_for_that_caller_alone(daemon, web):
    body = b"{}".ljust(MIB)

    def limited():
        answer = web("POST", "/skill/read_joints", body, "local")
        return answer.status != 200 and answer

    answer = wait_for("the allowance to run out", limited, every_s=0)
    assert (answer.refusal, answer.headers["Retry-After"]) == ((429, "rate.requests"), "1")
    assert {status for status, _ in pipelined(daemon, "DELETE /jobs/none HTTP/1.1", 700)} == {404}
    assert web.skill("read_joints").status == 200
    wait_for("the allowance to return", lambda: web.skill("read_joints", "local").status == 200)


def test_a_stranger_who_is_limited_can_still_stop_the_robot(daemon, web):
    replies = pipelined(daemon, "GET /health HTTP/1.1\r\nAuthorization: Bearer wrong", 20_000)
    assert next(status for status, _ in replies if status != 200) == 429
    assert web("POST", "/estop", who="stranger").json == {"state": "stopped"}


def test_a_reading_that_needs_approval_comes_by_no_other_route(launch, web_of):
    grant = capsule(["read_joints", "read_base", "move_head"])
    grant["actuation"]["approval"] = ["read_joints", "read_base", "move_head"]
    with launch(local=grant, start_pose=None) as daemon:
        web = web_of(daemon)
        lost = web.skill("read_base")
        assert (lost.json["code"], b'"error"' in lost.body, b'"x"' in lost.body) == (
            "pose.unknown",
            True,
            False,
        )
        assert web.skill("move_base", x=2, y=1).json["code"] == "pose.unknown"
        assert daemon.client.set_pose(1, 1, 0)["known"]

        assert web("POST", "/leases", {"limbs": ["head"]}, "local").refusal == (403, "grant.skill")
        assert "base" in web("GET", "/health").json
        assert "base" not in web("GET", "/health", who="local").json
        for path in ("/stream", "/metrics"):
            assert web("GET", path, who="local").refusal == (403, "grant.skill")
