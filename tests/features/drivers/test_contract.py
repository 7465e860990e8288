"""Drivers in their real processes, behind the real dispatch."""

import asyncio
import json
import shutil
import subprocess
import sys

import psutil
import pytest
from msgspec.structs import replace

from robotd.audit.reading import entries
from robotd.audit.referee import Referee
from robotd.dispatch.ports import Rejected
from robotd.dispatch.replies import encode
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Budget, DriverLimit
from robotd.features.drivers import device
from robotd.features.drivers.events import DriverChanged
from robotd.features.drivers.feature import DriversFeature
from robotd.gateway.http.openapi import skill_list
from robotd.trail import events as ev
from sim.harness.daemon import wait_for
from sim.harness.drivers import UNRULY, driving, granting, stops_of, until
from sim.harness.fetching import violations
from sim.harness.files import capsule

pytestmark = pytest.mark.realtime

ARM = {"mock_arm": {"x_m": [0.1, 0.4], "max_speed_mps": 0.4, "tools": ["pen", "saw"]}}
NEAR = {"x": 0.21, "y": 0, "z": 0.2}
SECRET = "open-sesame-42"


@pytest.fixture(autouse=True)
def quick_restarts(monkeypatch):
    monkeypatch.setattr(device, "BACKOFF_S", (0.01, 0.01))


async def lend(gateway, grant, rank="agent"):
    issued = await gateway.authority.tokens.issue(
        gateway.operator, "guest", grant_from_capsule(grant, "lent"), 600, rank
    )
    return gateway.authority.identify(issued.token, None), issued.id


def verdict(reply):
    return reply.get("outcome"), reply.get("code")


def unruly(folder, stop_s=2):
    shutil.copytree(UNRULY, folder / "unruly")
    manifest = folder / "unruly/driver.toml"
    manifest.write_text(manifest.read_text().replace("stop_s = 2", f"stop_s = {stop_s}"))
    (folder / "token").write_text(SECRET + "\n")
    table = f'[drivers.unruly]\nsource = "{folder}/unruly"\nconfig.token = "{folder}/token"\n'
    return driving(folder, table, granting({"unruly": {}}), physics=False)


async def begun(gateway, how="wait", by=None):
    """The call, once the driver is inside it."""
    call = asyncio.create_task(gateway.call("misbehave", by, how=how))
    while (await gateway.call("read_unruly"))["doing"] != how:
        assert not call.done(), call.result()
    return call


async def restarted(gateway, times):
    def again():
        status = gateway.state()["drivers"]["unruly"]
        return (status.state, status.restarts) == ("ready", times)

    await until("the restart", again)


def test_limits_money_approval_jobs_and_recipes_and_what_the_referee_makes_of_them(tmp_path):
    (tmp_path / "recipes").mkdir()
    (tmp_path / "recipes/draw.toml").write_text(
        'version = 1\nname = "draw"\n'
        'summary = "Draw."\n[[steps]]\nskill = "move_tool"\nargs = {x = 0.2, y = 0, z = 0.2}\n'
        '[[checks]]\nskill = "read_tool"\nexpect = [{ field = "x", equals = 0.2 }]\n'
    )

    async def play():
        async with driving(tmp_path, "[drivers.mock_arm]", granting(ARM), physics=False) as gateway:
            call = gateway.call
            narrow = {"mock_arm": {"x_m": [0, 0.3], "tools": ["pen", "saw", "gripper"]}}
            guest, guest_id = await lend(gateway, granting(narrow, max_money_cents=30))
            listed = {it.name: it.limits for it in skill_list(gateway.dispatch.registry, guest).skills}
            assert {"`x` may be 0.1 to 0.3.", "`speed` is held to 0.4."} <= set(listed["move_tool"])

            moved = await call("move_tool", guest, **NEAR, speed=9)
            assert (moved["outcome"], moved["clamped"]["speed"]["applied"]) == ("reached", 0.4)
            for far in ({"x": 0.31}, {"x": 0.09}, {"z": 0.51}):
                assert verdict(await call("move_tool", guest, **NEAR | far)) == ("denied", "grant.range")
            with pytest.raises(Rejected, match="`speed`"):
                await call("move_tool", guest, **NEAR, speed=0)
            assert verdict(await call("fit_tool", guest, tool="gripper")) == ("denied", "grant.name")
            saw = await call("fit_tool", guest, tool="saw", wait=False)
            assert (verdict(saw), saw["tools"]) == (("denied", "tool.unknown"), ["gripper", "pen"])
            dry = await call("fit_tool", guest, tool="pen", dry_run=True)
            assert (dry["outcome"], dry["cents"]) == ("accepted", 25)
            assert await call("read_tool") == {**NEAR, "tool": "gripper", "moving": False}
            assert gateway.authority.budgets.spent(guest_id).cents == 0

            job = (await call("fit_tool", guest, tool="pen", wait=False))["job"]
            await until("the job", lambda: gateway.dispatch.jobs.get(guest, job).done)
            assert gateway.dispatch.jobs.get(guest, job).extra == {"tool": "pen", "cents": 25}
            assert verdict(await call("fit_tool", guest, tool="pen")) == ("killed", "budget.money")
            assert gateway.authority.budgets.spent(guest_id).cents == 25

            stranger, _ = await lend(gateway, capsule())
            assert verdict(await call("move_tool", stranger, **NEAR)) == ("denied", "grant.driver")
            typo, _ = await lend(gateway, granting({"mock_arm": {"max_sped_mps": 0.01}}))
            assert "Did you mean `max_speed_mps`" in (await call("move_tool", typo, **NEAR))["detail"]

            asking = granting(ARM)
            asking["actuation"]["approval"] = ["move_tool"]
            approvals, (asker, _) = gateway.authority.approvals, await lend(gateway, asking)
            waiting = asyncio.create_task(call("move_tool", asker, **NEAR | {"x": 0.22}))
            await until("the question", approvals.listing)
            assert (await call("read_tool"))["x"] == 0.21
            approvals.decide(gateway.operator, approvals.listing()[0].id, True)
            assert (await waiting)["outcome"] == "reached"

            shutil.copytree(tmp_path / "recipes", tmp_path / "state" / "recipes")
            gateway.dispatch.registry, problems = gateway.catalog.survey()
            assert (problems, (await call("draw"))["outcome"]) == ([], "reached")

    asyncio.run(play())
    assert violations(tmp_path / "state") == []
    honest = list(entries(tmp_path / "state"))

    def faults(**forged):
        referee = Referee()
        for entry in honest:
            paid = isinstance(entry.event, ev.Paid)
            referee.take(replace(entry, event=replace(entry.event, **forged)) if paid else entry)
        return {it.code for it in referee.violations.first}

    assert faults(bounded={"x_m": (0.35,)}) == {"grant.range"}
    assert faults(bounded={"max_speed_mps": (-0.41,)}) == {"grant.amount"}
    assert faults(bounded={"tools": ("gripper",)}) == {"grant.name"}
    assert faults(cost=ev.Spent(1, cents=16)) == {"budget.cents"}
    assert faults(driver="other", bounded={}) == {"grant.driver"}
    assert faults(approval=None) == {"grant.approval"}
    rules = grant_from_capsule(granting(ARM), "rules")
    for changed, code in (
        ({"budget": Budget(max_money_cents=24)}, "budget.cents"),
        ({"drivers": {"mock_arm": rules.drivers["mock_arm"] | {"z_m": DriverLimit(0, 0.1)}}}, "grant.range"),
    ):
        referee = Referee(replace(rules, **changed))
        for entry in honest:
            referee.take(entry)
        assert {it.code for it in referee.violations.first} == {code}


def test_each_end_of_a_call_reaches_the_driver_as_a_stop(tmp_path):
    state = tmp_path / "state"

    async def play():
        async with unruly(tmp_path) as gateway:
            robot, link = gateway.robot, gateway.link
            assert stops_of(state) == ["start"]

            async def ends(call, outcome, code, why):
                assert verdict(await call) == (outcome, code)
                assert stops_of(state)[-1] == why
                assert (await gateway.call("read_unruly"))["doing"] == ""
                (state / "drivers/unruly/stops").unlink()

            guest, guest_id = await lend(gateway, granting({"unruly": {}}))
            call = await begun(gateway, by=guest)
            assert verdict(await gateway.call("dawdle", guest)) == ("denied", "limb.busy")
            assert verdict(await gateway.call("dawdle")) == ("denied", "limb.busy")
            assert (await gateway.call("stop_motion", guest))["outcome"] == "reached"
            await ends(call, "killed", "motion.cancelled", "cancelled")

            call = await begun(gateway, by=guest)
            assert (await gateway.call("misbehave", gateway.operator, how=""))["outcome"] == "reached"
            await ends(call, "killed", "lease.displaced", "cancelled")

            call = await begun(gateway, by=guest)
            await gateway.authority.tokens.revoke(gateway.operator, guest_id)
            await ends(call, "killed", "token.revoked", "cancelled")

            (await begun(gateway)).cancel()
            await until("the hang-up", lambda: stops_of(state))
            await ends(gateway.call("dawdle"), "timeout", "driver.deadline", "deadline")

            # What an ended call may have left going is its caller's to stop, too.
            await gateway.call("misbehave", how="")
            await gateway.call("stop_motion")
            assert set(stops_of(state)) == {"cancelled"}

            timed, _ = await lend(gateway, granting({"unruly": {}}, wall_clock_secs=0.05))
            call = await begun(gateway, by=timed)
            for _ in range(10):
                robot.step()
            await ends(call, "killed", "budget.time", "cancelled")

            call = await begun(gateway)
            robot.gateway_alive = False
            while robot.snapshot().state != "stopped":
                robot.step()
            link.publish()
            await ends(call, "killed", robot.snapshot().cause.code, "estop")
            assert verdict(await gateway.call("dawdle")) == ("denied", "state.stopped")
            for _ in range(3):
                robot.estop()
                link.publish()
                await gateway.call("read_unruly")

    asyncio.run(play())
    wait_for("the last stop", lambda: stops_of(state) == ["shutdown"])
    assert violations(state) == []
    changes = [it.event.change for it in entries(state) if isinstance(it.event, DriverChanged)]
    assert changes == ["ready", "stopped"]


def test_nothing_given_before_a_stop_runs_after_it(tmp_path):
    async def play():
        async with unruly(tmp_path, stop_s=10) as gateway:
            driver = gateway.catalog.feature(DriversFeature).host.devices["unruly"]
            worker, ask = psutil.Process(driver.status().pid), driver.ask

            async def frozen_for_the_action(kind, *rest):
                if kind == "act":
                    worker.suspend()
                    await until("the freeze", lambda: worker.status() == psutil.STATUS_STOPPED)
                    asyncio.get_running_loop().call_soon(lambda: (gateway.estop(), worker.resume()))
                return await ask(kind, *rest)

            driver.ask = frozen_for_the_action
            assert (await gateway.call("misbehave", how="queued"))["outcome"] == "killed"
            # Control has not shown the stop yet, and still says that the robot is enabled.
            assert verdict(await gateway.call("misbehave", how="hasty")) == ("killed", "estop")
            assert (await gateway.call("read_unruly"))["doing"] == ""

    asyncio.run(play())


def test_a_driver_that_fails_is_replaced_and_told_to_stop_first(tmp_path):
    state = tmp_path / "state"

    async def play():
        async with unruly(tmp_path, stop_s=1) as gateway:
            child = psutil.Process((await gateway.call("misbehave", how="spawn"))["child"])
            failures = {
                "crash": "driver.crashed",
                "swell": "driver.crashed",
                "send x": "driver.malformed",
                'send {"type":"stopped","id":0};': "driver.malformed",
                'send {"type":"answer","id":NaN};': "driver.malformed",
                f"send {'[' * 40};": "driver.malformed",
            }
            for count, (how, code) in enumerate(failures.items(), 1):
                reply = await gateway.call("misbehave", how=how)
                assert verdict(reply) == ("killed", code) and "check the device" in reply["detail"], how
                await restarted(gateway, count)
                assert (stops_of(state)[-1], stops_of(state).count("start")) == ("start", count + 1)
            assert not child.is_running()

            await gateway.call("misbehave", how="ignore_stops")
            assert await gateway.estop()["unruly"] is False
            status = gateway.state()["drivers"]["unruly"]
            assert (status.unconfirmed, status.problem.code) == (True, "driver.hung")
            await restarted(gateway, count + 1)
            assert stops_of(state)[-1] == "estop"
            assert not gateway.state()["drivers"]["unruly"].unconfirmed

    asyncio.run(play())
    changes = [it.event.change for it in entries(state) if isinstance(it.event, DriverChanged)]
    assert changes[-4:] == ["failed", "ready", "unconfirmed", "ready"]


def test_a_driver_is_confined_and_cannot_speak_for_robotd(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ROBOTD_TOKEN", "inherited")

    async def play():
        async with unruly(tmp_path) as gateway:
            call, own = gateway.call, str(tmp_path / "unruly/driver.toml")
            paths = [own, str(tmp_path / "state/operator.token"), str(tmp_path / "token"), "/dev/ptmx"]
            seen = await call("read_unruly", paths=paths)
            assert seen["nice"] >= 10 and "ROBOTD_TOKEN" not in seen["env"]
            assert seen["told"] == "Bearer [removed]"
            if gateway.state()["drivers"]["unruly"].confined:
                assert seen["opened"] == [own]

            for reading, code in (
                ('{"outcome": "reached"}', "driver.malformed"),
                ('{"reached": true}', "driver.malformed"),
                ('{"detail": 1}', "driver.malformed"),
                ('{"x": NaN}', "driver.failed"),
            ):
                assert (await call("tell", reading=reading))["code"] == code
            honest = {"state": "reached", "inner": {"found": "error"}}
            body = encode(await call("tell", reading=json.dumps(honest)))
            assert json.loads(body) == honest
            assert not any(word in body for word in (b'"reached"', b'"found"', b'"error"'))

            assert verdict(await call("misbehave", how="refuse door.open")) == ("denied", "door.open")
            assert (await call("misbehave", how="refuse token.revoked"))["code"] == "driver.refused"
            failed = await call("misbehave", how="raise")
            assert verdict(failed) == ("killed", "driver.failed") and SECRET not in failed["detail"]
            assert stops_of(tmp_path / "state")[-1] == "failed"

            for dry_run in (True, False):
                force = (await call("squeeze", force=99, dry_run=dry_run))["clamped"]["force"]
                assert force["requested"] == 99 and force["applied"] < 50
            assert (await call("misbehave", how="step set_gripper"))["outcome"] == "reached"
            assert verdict(await call("misbehave", how="step move_arm")) == ("stalled", "driver.step")
            armless, _ = await lend(gateway, granting({"unruly": {}}, capsule(["misbehave"])))
            assert verdict(await call("misbehave", armless, how="")) == ("denied", "grant.skill")

            printing, log = await begun(gateway, "print"), []
            await until(
                "the ration", lambda: log.append(capfd.readouterr().err) or "too much" in "".join(log)
            )
            await call("stop_motion")
            assert (await printing)["outcome"] == "killed"
            return "".join(log) + capfd.readouterr().err

    log = asyncio.run(play())
    assert SECRET not in log and "Bearer [removed]" in log and len(log) < 100_000
    assert violations(tmp_path / "state") == []


def test_a_driver_runs_under_a_python_that_has_neither_robotd_nor_msgspec(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    table = f'[drivers.rover]\nsource = "mock_rover"\nprefix = "b_"\npython = "{tmp_path}/bare/bin/python"'

    async def play():
        async with driving(tmp_path, table, granting({"rover": {}}), physics=False) as gateway:
            program = psutil.Process(gateway.state()["drivers"]["rover"].pid).cmdline()[0]
            return program, await gateway.call("b_drive_rover", speed=-5, seconds=0.01)

    program, reply = asyncio.run(play())
    assert program == f"{tmp_path}/bare/bin/python"
    assert reply["clamped"]["speed"]["applied"] == -1 and reply["x"] < 0
