"""Tokens, leases, budgets, approvals and dry runs, on the real daemon."""

import json
import math
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from robotd.audit.reading import entries
from robotd.client import Client, RobotError
from robotd.client.holder import Holder
from robotd.dispatch.registry import ActuateSkill, SenseSkill
from robotd.gateway.catalog import built_in, built_in_routes
from robotd.gateway.http.routes import SKILL
from robotd.trail import events as ev
from sim.demos import watch
from sim.demos.grants import revoked_at, ticks_to_brake
from sim.harness.daemon import wait_for
from sim.harness.files import capsule
from tests.dispatch.test_validation import GOOD

pytestmark = pytest.mark.realtime

# A value for each argument that some skill requires, chosen so that the operator's call would move.
MOVING = {"x": 0.3, "y": 0.1, "z": 0.2, "pan": 33, "tilt": 9, "position": 41, "joints": {"wrist_roll": -41}}


@pytest.fixture
def lend(daemon, operator):
    """Gives a client with a new token, whose `id` and `secret` it carries."""
    with ExitStack() as clients:

        def issue(grant=None, by=operator, ttl_s=600, subject="agent", rank="agent", **budget):
            grant = grant or capsule() | {"budget": budget}
            issued = by.issue_token(subject, grant, ttl_s, rank=rank)
            client = clients.enter_context(Client(daemon.url, issued.token))
            client.id, client.secret = issued.id, issued.token
            return client

        yield issue
    operator.revoke_all_tokens()


def refusal(attempt, *arguments, **options):
    with pytest.raises(RobotError) as caught:
        attempt(*arguments, **options)
    return caught.value.status, caught.value.code


def recorded(daemon, kind):
    return [entry.event for entry in entries(daemon.state_dir) if isinstance(entry.event, kind)]


def asking(*skills):
    grant = capsule()
    grant["actuation"]["approval"] = skills
    return grant


def test_no_route_or_skill_moves_or_leaks_for_those_without_authority(
    daemon, operator, web, lend, motion_on_the_wire
):
    sensing = [skill.name for skill in built_in() if isinstance(skill, SenseSkill)]
    bystander, revoked = lend(subject="bystander"), lend()
    operator.revoke_token(revoked.id)
    job = bystander.job(bystander.move_head(1, 1, wait=False))
    job.wait(20)
    bystander.lease("left_arm", ttl_s=60)
    private = [daemon.token, bystander.secret, str(daemon.state_dir), '"processes"', job.id]

    def body(shape):
        fields = getattr(shape, "__struct_fields__", ())
        offered = MOVING | {"vx": 0.1, "heading": 0, "limbs": ["base"], "approve": True, "release": True}
        offered |= {"subject": "wider", "grant": capsule(), "ttl_s": 30 if "action" not in fields else 0.2}
        return {name: offered[name] for name in fields if name in offered}

    requests = [
        (SKILL, f"/skill/{name}", GOOD.get(it.name, {}) | body(it.arguments))
        for it in built_in()
        for name in (it.name, *it.aliases)
    ]
    requests += [
        (route, re.sub("{.*}", parameter, route.path), body(route.body))
        for route in built_in_routes()
        for parameter in ((bystander.id, job.id, "left_arm") if "{" in route.path else ("",))
        if route is not SKILL and route.path != "/estop"
    ]
    nobody = {"Host": "robot.example"}
    with motion_on_the_wire() as moved:
        for route, path, given in requests:
            for headers, code in (
                (nobody, "token.missing"),
                ({"Authorization": f"Bearer {revoked.secret}"}, "token.revoked"),
            ):
                answer = web(route.method, path, given, "local", headers)
                if route.who == "anyone":
                    assert not any(secret.encode() in answer.body for secret in private if secret not in path)
                    keys = set(answer.json) if answer.body.startswith(b"{") else set()
                    assert keys <= ({"ok", "state"} if answer.status == 200 else {"error", "code", "detail"})
                elif route.who == "screen":
                    assert answer.status in (401, 403), path
                else:
                    assert (answer.refusal, len(answer.json)) == ((401, code), 3), path
            watcher = lend(capsule(sensing))
            answer = web(route.method, path, given, "local", {"Authorization": f"Bearer {watcher.secret}"})
            assert [
                secret for secret in private if secret.encode() in answer.body and secret not in path
            ] == [], path
            assert answer.status == 403 if route.who == "operator" else answer.status < 500, path
            if route is SKILL and isinstance(built_in().get(path.rpartition("/")[2]), ActuateSkill):
                assert answer.json["code"] == "grant.skill", path
            if answer.body.startswith(b"{") and "token" in answer.json:
                with Client(daemon.url, answer.json["token"]) as wider:
                    assert wider.move_head(33, 9).code == "grant.skill"
            if operator.token(watcher.id)["state"] == "active":  # only 128 may be in force
                operator.revoke_token(watcher.id)
    assert (moved, operator.health().state) == (set(), "enabled")
    assert [lease["holder"] for lease in operator.leases()] == [f"bystander#{bystander.id}"]
    assert operator.token(bystander.id)["state"] == "active"
    written = daemon.log() + "".join(path.read_text() for path in (daemon.state_dir / "trail").iterdir())
    assert [secret for secret in (daemon.token, bystander.secret, revoked.secret) if secret in written] == []


def test_a_holder_hands_on_less_and_governs_only_its_own(operator, lend):
    parent, other = lend(capsule(["move_head", "read_grant"], base_mps=0.2)), lend()
    child = lend(capsule(), by=parent, ttl_s=9999)
    assert child.read_grant()["skills"] == ["move_head", "read_grant"]
    assert operator.token(child.id)["expires_in_s"] <= 600
    assert [one["id"] for one in parent.tokens()] == [parent.id, child.id]
    assert (
        refusal(child.revoke_token, parent.id) == refusal(parent.token, other.id) == (404, "token.not_found")
    )
    assert refusal(lend, by=parent, rank="teleoperator") == (403, "token.wider")
    for bad in ("obsrver", "../../etc/passwd", {"actuaton": {}}):
        assert refusal(lend, bad) == (400, "request.argument")
    assert operator.revoke_token(parent.id) == [parent.id, child.id]
    assert refusal(child.read_grant) == (401, "token.revoked")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_a_tokens_end_brakes_within_two_ticks_and_closes_its_stream(daemon, operator, lend, ending):
    base = operator.read_base()
    agent = lend(ttl_s=600 if ending == "revoked" else 4)
    bearer = {"Authorization": f"Bearer {agent.secret}"}
    with connect(f"ws://127.0.0.1:{daemon.port}/stream", proxy=None, additional_headers=bearer) as frames:
        drive = operator.job(agent.move_base(base.x + 1.5, base.y, speed=0.1, wait=False))
        if ending == "revoked":
            watch.await_speed(daemon.sim, 0.095)
            time.sleep(0.3)
            operator.revoke_token(agent.id)
        with pytest.raises(ConnectionClosedError, match=f"1008.*token.{ending}"):
            list(frames)
    assert (drive.wait(20).outcome, drive.poll().code) == ("killed", f"token.{ending}")
    if ending == "revoked":
        moment_s = revoked_at(daemon.state_dir, agent.id)
    else:
        moment_s = recorded(daemon, ev.Decision)[-1].actor.expires_s
    assert ticks_to_brake(daemon.sim, moment_s) <= 2
    assert operator.health().state == "enabled"


def test_a_body_held_back_past_a_revocation_does_nothing(daemon, operator, lend):
    agent, body = lend(), b'{"limbs":["head"]}'
    head = f"POST /leases HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {agent.secret}\r\n"
    with socket.create_connection(("127.0.0.1", daemon.port), 20) as sock, sock.makefile("rb") as replies:
        sock.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        assert b" 100 " in replies.readline() + replies.readline()
        operator.revoke_token(agent.id)
        sock.sendall(body)
        assert b" 401 " in replies.readline()


def test_budgets_are_shared_downwards_and_stopping_is_free(daemon, operator, lend, motion_on_the_wire):
    parent = lend(max_commands=2)
    child = lend(by=parent)
    assert child.move_head(89, 0).outcome == "denied"
    assert child.move_head(4, 0) and parent.move_head(0, 0)
    with motion_on_the_wire() as moved:
        ends = {(it.outcome, it.code) for it in (child.move_head(30, 0), parent.set_base_velocity(0.1))}
    assert (ends, moved) == ({("killed", "budget.commands")}, set())
    assert refusal(child.lease, "head") == (409, "budget.commands")
    assert child.stop_motion() and child.read_joints() and lend(max_commands=1).move_head(2, 0)
    assert [operator.token(it.id)["spent"]["commands"] for it in (parent, child)] == [2, 1]

    hurried = lend(wall_clock_secs=0.8).move_head(-60, 0, speed=2)
    assert (hurried.outcome, hurried.code) == ("killed", "budget.time")
    assert len(recorded(daemon, ev.BudgetChanged)) == 3


def test_a_dry_run_says_what_would_happen_and_disturbs_nothing(operator, lend, motion_on_the_wire):
    agent, person = lend(max_commands=1), lend(asking("grasp"), rank="teleoperator")
    with motion_on_the_wire() as moved, agent.lease("left_gripper") as lease:
        grasp = person.dry_run("grasp_arm", force=99)
        assert (grasp.outcome, grasp.dry_run, grasp.needs_approval) == ("accepted", True, True)
        assert grasp.clamped["force"].applied == 15
        assert agent.dry_run("move_head", pan=70, tilt=0, speed=5, wait=False).expected_s > 10
        assert agent.dry_run("move_base", x=9, y=1).code == "grant.floor_area"
        assert lend().dry_run("release_arm").code == "limb.busy"
        assert lend(max_commands=0).dry_run("set_base_velocity", vx=0.1).outcome == "killed"
        assert lease.held and operator.leases()[0]["holder"].endswith(agent.id)
    assert (moved, operator.token(agent.id)["spent"]["commands"]) == (set(), 0)


def test_a_lease_renews_itself_until_a_person_takes_the_limb(daemon, operator, lend):
    planner, rival, person = lend(subject="planner"), lend(), lend(rank="teleoperator")
    with planner.lease("left_arm", ttl_s=1.5) as lease:
        time.sleep(2)
        assert "`planner#" in rival.move_arm(0.25, 0.1, 0.2).detail
        assert refusal(rival.lease, "head", "left_arm") == (409, "limb.busy")
        crawl = planner.job(planner.move_arm(0.2, -0.1, 0.1, speed=0.01, wait=False))
        person.move_arm(0.25, 0.1, 0.25).check()
        assert (crawl.wait(20).outcome, crawl.poll().code) == ("killed", "lease.displaced")
        assert math.dist(daemon.sim.truth()["arms"]["left"]["gripper_m"], (0.25, 0.1, 0.25)) < 0.01
        assert wait_for("the planner to hear", lambda: lease.lost).code == "lease.lost"
    assert operator.leases() == []
    assert "displaced" in [event.change for event in recorded(daemon, ev.LeaseChanged)]


def test_a_call_waits_for_a_yes_to_that_very_call(daemon, operator, lend, motion_on_the_wire):
    agent = lend(asking("move_head", "read_base"))
    assert agent.move_head(89, 0).code == "grant.head", "nobody is asked about a hopeless call"
    with ThreadPoolExecutor(1) as pool:

        def answered(how, skill="move_head", **arguments):
            call = pool.submit(agent.call, skill, **arguments)
            (question,) = wait_for("the question", operator.approvals)
            assert arguments.items() <= question["arguments"].items()
            assert refusal(agent.approve, question["id"]) == (403, "operator.required")
            how(question["id"])
            reply = call.result(20)
            assert refusal(operator.approve, question["id"]) == (404, "approval.unknown")
            return reply

        assert answered(operator.approve, pan=7, tilt=3)["outcome"] == "reached"
        assert "x" in answered(operator.approve, "read_base")
        with motion_on_the_wire() as moved:
            for how, code in [
                (operator.refuse, "approval.refused"),
                (lambda _: agent.stop_motion(), "motion.cancelled"),
            ]:
                assert answered(how, pan=40, tilt=3, wait=False)["code"] == code
        assert not moved
        assert answered(lambda _: operator.estop(), pan=40, tilt=3)["code"] == "state.stopped"


def test_a_bound_token_needs_its_key_and_a_request_works_once(daemon, operator, web):
    holder = Holder()
    token = operator.issue_token("bound", "observer", 600, holder=holder.thumbprint).token
    for key, code in ((None, "proof.missing"), (Holder().to_pem(), "proof.wrong_key")):
        with Client(daemon.url, token, key=key) as thief:
            assert refusal(thief.observe) == (401, code)
    with Client(daemon.url, token, key=holder.to_pem()) as robot:
        assert robot.observe() and robot.tokens() and robot.stop_motion()
    url = f"{daemon.url}/skills"
    first = web("GET", "/skills", None, "local", holder.headers(token, "GET", url))
    assert (first.refusal, "use_dpop_nonce" in first.headers["WWW-Authenticate"]) == (
        (401, "proof.nonce"),
        True,
    )
    holder.nonce = first.headers["DPoP-Nonce"]
    signed = holder.headers(token, "GET", url)
    assert web("GET", "/skills", None, "local", signed).headers["DPoP-Nonce"]
    assert web("GET", "/skills", None, "local", signed).refusal == (401, "proof.replayed")


def test_rotation_ends_the_old_tokens_motions_and_spares_issued_ones(daemon, operator, lend):
    agent, old = lend(), daemon.token
    turn = operator.job(operator.move_head(-70, 0, speed=1, wait=False))
    assert operator.rotate_operator() == daemon.token != old
    assert turn.wait(20).code == "token.revoked"
    with Client(daemon.url, old) as former:
        assert refusal(former.state) == (401, "token.invalid")
    assert agent.move_head(0, 0)


def test_handing_on_is_limited_so_that_it_cannot_flood_the_trail(lend):
    parent = lend()

    def churn():
        for _ in range(200):
            parent.revoke_token(parent.issue_token("child", {}, 1).id)

    assert refusal(churn) == (429, "rate.tokens")


def test_a_clamp_and_its_measured_outcome_are_on_disk_by_the_reply(daemon, lend):
    agent = lend()
    agent.grasp_arm(99).check()
    decision, outcome = recorded(daemon, ev.Decision)[-1], recorded(daemon, ev.Outcome)[-1]
    assert (decision.actor.id, decision.clamped["force"][:2]) == (f"agent#{agent.id}", (99, 15))
    assert (outcome.action, outcome.outcome) == (decision.action, "reached")
    assert json.dumps(decision.args) == '{"arm": "left", "force": 99.0, "wait": true}'


def test_watching_the_stream_is_recorded(daemon, lend):
    watcher = lend(capsule(["read_base"]))
    headers = {"Authorization": f"Bearer {watcher.secret}"}

    def watched():
        with connect(
            f"ws://127.0.0.1:{daemon.port}/stream", additional_headers=headers, proxy=None
        ) as stream:
            stream.recv(20)
        return [call for call in recorded(daemon, ev.Called) if call.actor.id == f"agent#{watcher.id}"]

    # Readings are rationed, and those of earlier tests may have used up this window.
    call = wait_for("a record of the stream", watched, 30, 0.5)[0]
    assert (call.skill, call.args) == ("read_base", {"route": "/stream"})
