"""Lookups on the three real processes, with stand-ins on loopback. The trail of it all must verify."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from openapi_spec_validator import validate

from campaigns.harness.bridges import mcp_over_stdio
from robotd.apps.assistant.assistant import Assistant
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plans import Person
from robotd.audit.reading import entries
from robotd.audit.referee import Referee
from robotd.cli.app import invoke
from robotd.client import Client, RobotError
from robotd.common.chat_model import Endpoint, Settings
from robotd.common.tls import make_certificate, server_context
from robotd.trail import events as ev
from sim.harness.daemon import free_port, running, wait_for
from sim.harness.fetching import violations
from sim.harness.files import capsule
from sim.harness.scripted import NAME, ScriptedModel, calls, says
from tests.features.lookups.kit import HIGH, HIGHS, SECRET, Provider, tide

pytestmark = pytest.mark.realtime

RECIPE = """version = 1
name = "point_at_tide"
summary = "Turn the head by the tide's height."
steps = [
    { skill = "tide", id = "sea", args = { harbour = "a" } },
    { skill = "move_head", args = { pan = "$sea.result.height_m", tilt = 0 } },
]
checks = [{ skill = "observe", expect = [{ field = "head.pan", near = 4.2, within = 2 }] }]
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """Its provider speaks TLS, and wants a secret. The config also allows robotd's own port, in vain."""
    folder, port = tmp_path_factory.mktemp("lookups"), free_port()
    make_certificate(folder / "crt", folder / "key")
    (folder / "secret").write_text(SECRET)
    (folder / "mine").mkdir()
    (folder / "mine" / "tide.toml").write_text(tide(f"http://127.0.0.1:{port}"))
    with Provider(HIGHS, tls=server_context(folder / "crt", folder / "key")) as provider:
        url = f"https://localhost:{provider.port}"
        extra = f"""
            [lookups]
            folder = "mine"
            allow = ["{provider.address}", "127.0.0.1:{port}"]
            secrets.tides = {{ file = "secret", send_to = ["{url}/v1"], query = "key" }}"""
        env = {"SSL_CERT_FILE": str(folder / "crt")}
        with running(folder, world={"physics": False}, extra=extra, port=port, env=env) as daemon:
            daemon.provider, daemon.text = provider, tide(url, 'secret = "tides"\ninterval_s = 0.1')
            [unread] = daemon.client.request("GET", "/lookups")["unread"]
            assert "robotd itself" in unread and daemon.client.lookups() == []
            (folder / "mine" / "tide.toml").write_text(daemon.text)
            daemon.client.request("POST", "/lookups/reload")
            yield daemon
            daemon.end()
    assert "Traceback" not in daemon.log()
    assert violations(daemon.state_dir) == []
    kept = [daemon.log_path, *(it for it in daemon.state_dir.rglob("*") if it.is_file())]
    assert [it.name for it in kept if b"s3cret" in it.read_bytes()] == []


@pytest.fixture
def lend(daemon):
    def lending(*skills, approval=(), **budget):
        grant = capsule(skills) | {"budget": budget}
        grant["actuation"]["approval"] = approval
        issued = daemon.client.issue_token("asker", grant, 600)
        clients.append(client := Client(daemon.url, issued.token))
        client.issued = issued
        return client

    clients = []
    daemon.provider.seen.clear()
    yield lending
    for client in clients:
        client.close()


def refusal(work, *arguments, **options):
    with pytest.raises(RobotError) as raised:
        work(*arguments, **options)
    return raised.value


def test_one_that_oversteps_is_refused_at_registration_and_nobody_is_asked(daemon, lend):
    other = daemon.text.replace('"tide"', '"other"')
    for robot in (daemon.client, lend("*")):
        for text, code, said in (
            (f'effect = "actuate"\n{other}', "lookup.malformed", "can only inform"),
            (other.replace("//localhost", "//{harbour}"), "lookup.malformed", "change its scheme, host"),
            (other.replace('"other"', '"move_to"'), "lookup.malformed", "another skill"),
            (other.replace("/v1/", "/v2/"), "lookup.forbidden", "may not be sent"),
            (tide(daemon.url), "lookup.forbidden", "robotd itself"),
        ):
            error = refusal(robot.install_lookup, text)
            assert error.code == code and said in error.detail
    assert refusal(lend("tide").install_lookup, other).code == "grant.skill"
    assert daemon.client.approvals() == [] and "other" not in [it["name"] for it in daemon.client.skills()]


def test_a_proposal_takes_the_operators_yes_and_a_grant_that_names_it(daemon, lend):
    operator, agent, text = daemon.client, lend("other"), daemon.text.replace('"tide"', '"other"')
    starred, bystander = lend("*"), lend("tide")
    with ThreadPoolExecutor() as pool:
        for decide in (operator.refuse, operator.approve):
            assert refusal(agent.call, "other", harbour="a").code == "skill.unknown"
            asking = pool.submit(agent.install_lookup, text)
            [question] = wait_for("the question", operator.approvals)
            decide(question["id"])
            asking.exception()
    shown = question["arguments"]
    assert (shown["text"], shown["secret"]) == (text, "tides")
    told = {it.partition("#")[2] for it in shown["callers"]}
    assert {agent.issued.id, starred.issued.id} <= told and bystander.issued.id not in told
    assert "callers" not in asking.result()
    assert shown["reaches"] == [f"https://localhost:{daemon.provider.port}"]
    assert agent.call("other", harbour="a") == {"ok": True, "result": HIGH}
    assert agent.call("tide", harbour="a")["code"] == "grant.skill"
    assert [it["name"] for it in agent.lookups()] == ["other"]
    assert [(it.path, it.query["key"]) for it in daemon.provider.seen] == [("/v1/harbours/a", SECRET)]
    validate(agent.request("GET", "/openapi.json"))
    operator.remove_lookup("other")
    assert refusal(agent.call, "other", harbour="a").code == "skill.unknown"


def test_each_request_is_paid_for_and_the_referee_counts_them(daemon, lend):
    agent = lend("tide", max_api_calls=2)
    assert refusal(agent.call, "tide", harbour="a", days=8).code == "request.argument"
    assert agent.call("tide", harbour="..")["outcome"] == "denied"
    daemon.provider.replies = [(500, {}, b""), HIGHS]
    replies = [agent.call("tide", harbour="a") for _ in range(3)]
    assert [(it.get("outcome"), it.get("code")) for it in replies] == [
        *[(None, "lookup.failed"), (None, None), ("killed", "budget.api_calls")]
    ]
    assert len(daemon.provider.seen) == daemon.client.token(agent.issued.id)["spent"]["api_calls"] == 2

    daemon.client.request("POST", "/lookups/reload")  # it answers once the trail is on disk
    honest = list(entries(daemon.state_dir / "trail"))
    paid = [it for it in honest if isinstance(it.event, ev.Paid) and agent.issued.id in it.event.actor.id]
    assert [it.event.args for it in paid] == [{"harbour": "a", "days": 1}] * 2
    third = replace(paid[-1], event=ev.Settled(paid[-1].event.action, "reached"))
    for trail, codes in ((honest, []), ([*honest, paid[-1], third], ["budget.api_calls"])):
        referee = Referee()
        for entry in trail:
            referee.take(entry)
        assert [it.code for it in referee.violations.first] == codes


def test_a_grant_can_ask_for_approval_and_an_answer_does_not_outlast_its_token(daemon, lend):
    agent = lend("tide", approval=["tide"])

    def revoking(connection):
        daemon.client.revoke_token(agent.issued.id)
        connection.sendall(b'HTTP/1.0 200 OK\r\n\r\n{"highs": [{"time": "1", "height": 1}]}')

    daemon.provider.replies = [revoking, HIGHS]
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(agent.call, "tide", harbour="a")
        [question] = wait_for("the question", daemon.client.approvals)
        assert daemon.provider.seen == []
        daemon.client.approve(question["id"])
    assert asking.result()["code"] == "token.revoked"


@pytest.mark.parametrize("replaced", [False, True])
def test_a_call_that_waits_sends_nothing_once_its_lookup_has_gone(daemon, lend, replaced):
    operator, text = daemon.client, daemon.text.replace('"tide"', '"other"')
    agent, digest = lend("other", approval=["other"]), operator.install_lookup(text)["digest"]
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(agent.call, "other", harbour="a")
        [question] = wait_for("the question", operator.approvals)
        if replaced:
            operator.install_lookup(text.replace("harbours", "ports"), replaces=digest)
        else:
            operator.remove_lookup("other")
        operator.approve(question["id"])
    if replaced:
        operator.remove_lookup("other")
    assert (asking.result().get("code"), daemon.provider.seen) == ("lookup.changed", [])


def test_a_recipe_the_planner_and_mcp_use_it(daemon, lend, tmp_path):
    agent = lend("tide", "move_head", "observe")
    daemon.client.install_recipe(RECIPE)
    assert agent.call("point_at_tide")["outcome"] == "reached"
    assert lend("move_head", "observe").call("point_at_tide")["code"] == "grant.skill"
    for install, text in (
        (daemon.client.install_lookup, daemon.text.replace('"tide"', '"point_at_tide"')),
        (daemon.client.install_recipe, RECIPE.replace('"point_at_tide"', '"tide"')),
    ):
        assert "another name" in refusal(install, text).detail

    with ScriptedModel(
        calls(("tide", {"harbour": "a"})), says({"verdict": "done", "reason": "14:05"})
    ) as script:
        assistant = Assistant(
            agent, Memory(tmp_path), Model(Endpoint(Settings(script.url, NAME, "k", "auto")))
        )
        assert assistant.do("when is high water", Person(print, lambda _: None)).record.verdict == "done"
    assert "14:05" in script.requests[-1]["messages"][-1]["content"]

    async def through_mcp():
        async with mcp_over_stdio(daemon.url, agent.issued.token) as client:
            return (await client.call_tool("tide", {"harbour": "a"})).structured_content

    assert asyncio.run(through_mcp())["result"] == HIGH


def test_one_command_installs_from_the_catalogue_and_it_works_while_stopped(daemon, lend, capsys):
    def robotd(*arguments):
        with pytest.raises(SystemExit) as ended:
            invoke([*arguments, "--url", daemon.url, "--state-dir", str(daemon.state_dir)])
        return ended.value.code, "".join(capsys.readouterr())

    daemon.client.estop()
    token = lend("*").issued.id
    status, said = robotd("lookup", "install", "convert_units")
    assert status == 0 and "reaches no network.\nIt may be called by: operator, " in said and token in said
    assert '"value": 212.0' in robotd("call", "convert_units", "value=100", "source=C", "target=F")[1]
    assert "--replace" in robotd("lookup", "install", "convert_units")[1]
    assert "`weather`" in robotd("lookup", "install", "wether")[1]
    assert "lookups.allow" in robotd("lookup", "install", "translate")[1]
    assert robotd("lookup", "install", "translate", "--at", f"https://{daemon.provider.address}")[0] == 0
    daemon.provider.replies = [{"translatedText": "Hello"}, HIGHS]
    assert "Hello" in robotd("call", "translate", "text=Salut", "target=en")[1]
    assert (daemon.config_path.parent / "mine" / "translate.toml").exists()
    daemon.recover()
