"""Lockstep robots against the arbiter's own server, which runs on their clock."""

import asyncio
import functools
import math
import random
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager, closing

import msgspec
import pytest
from aiohttp import web

from robotd import recipes
from robotd.audit.verify import verify
from robotd.authority.keys import robot_key
from robotd.common.errors import Refusal, SetupError
from robotd.dispatch.ledger import Session
from robotd.envelope import messages as m
from robotd.envelope.capsule import grant_from_capsule, to_capsule
from robotd.envelope.explain import explain
from robotd.envelope.intersection import intersect
from robotd.features.fleet import protocol as p
from robotd.features.fleet.arbiter import Arbiter
from robotd.features.fleet.feature import FleetFeature
from robotd.features.fleet.footprint import near
from robotd.features.fleet.server import Server
from robotd.features.fleet.settings import FleetSettings, load_fleet
from robotd.features.fleet.store import Store
from robotd.features.learning.policies import supervisor
from robotd.features.learning.policies.manifest import Manifest
from robotd.features.recipes.feature import RecipesFeature
from sim.demos import fleet as demo
from sim.demos import run
from sim.harness import virtual
from sim.harness.fleet import REACH_M, SharedFloor, fleet_grant


class Site:
    """`lose` is how many replies to drop after acting on their requests."""

    def __init__(self, store):
        self.floor, self.lose, self.down = None, 0, False
        self.arbiter = Arbiter(store, 100, 100, lambda: self.now_s)
        self.server = Server(self.arbiter)

    @property
    def now_s(self):
        return self.floor.robots["red"].robot.now_s if self.floor else 0.0

    async def handle(self, request):
        response = web.Response(status=503) if self.down else await self.server._handle(request)
        if self.lose and b"fleet/claim" in await request.read():
            self.lose -= 1
            request.transport.abort()
        return response

    def held(self, x, y, **window):
        cell = (math.floor(x / p.CELL_M), math.floor(y / p.CELL_M))
        return not self.arbiter.check(p.CheckParams(secret="s" * 16, cells=(cell,), **window)).free

    async def wait(self, seconds):
        """As a daemon would spend them, with each robot's housekeeping done."""
        end_s = self.now_s + seconds
        while self.now_s < end_s:
            self.floor.step()
            await asyncio.gather(
                *filter(
                    None,
                    (it.catalog.feature(FleetFeature).claims._tidying for it in self.floor.robots.values()),
                )
            )

    async def until_x(self, x):
        while self.floor.truth("red")["x"] < x:
            assert self.now_s < 60
            await asyncio.sleep(0)


@asynccontextmanager
async def site(folder, require_claims=True, **others):
    with closing(Store(folder / "fleet.db")) as store:
        made, app = Site(store), web.Application()
        app.router.add_post("/", made.handle)
        await (runner := web.AppRunner(app)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            async with SharedFloor(folder, url, {"red": (0, 0, 0), **others}, require_claims) as made.floor:
                await made.wait(1.2)
                yield made, made.floor.robots["red"]
        finally:
            await runner.cleanup()


def in_virtual_time(test):
    return functools.wraps(test)(lambda **fixtures: virtual.run(test(**fixtures)))


def test_the_cells_of_a_tapering_path_are_those_that_a_search_finds():
    dice = random.Random(3)
    for _ in range(15):
        a, b = ((dice.uniform(-1, 1), dice.uniform(-1, 1), dice.uniform(0.2, 0.7)) for _ in "ab")
        b = dice.choice([a, (a[0], 1.0, a[2]), (1.0, *a[1:]), b, b, b])
        discs = [[u + (v - u) * n / 60 for u, v in zip(a, b, strict=True)] for n in range(61)]
        cells = near([a, b])
        for i in range(-8, 8):
            for j in range(-8, 8):
                off_m = min(
                    math.hypot(max(i / 4 - x, x - (i + 1) / 4, 0), max(j / 4 - y, y - (j + 1) / 4, 0)) - r
                    for x, y, r in discs
                )
                assert off_m < 0.025 if (i, j) in cells else off_m > 0
    with pytest.raises(Refusal, match="64 square metres"):
        near([(0, 0, 0.5), (1e9, 1e9, 0.5)])


def test_the_requirement_survives_any_intersection_and_is_explained():
    strict, free = (grant_from_capsule(fleet_grant(it), "it") for it in (True, False))
    for both in (intersect(strict, free), intersect(free, strict)):
        assert grant_from_capsule(to_capsule(both), "it").base.require_claims
    assert not intersect(free, free).base.require_claims
    assert ["claimed" in " ".join(explain(it)) for it in (strict, free)] == [True, False]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (("hub.local:8905", "red"), "fleet.url"),
        (("http://hub", "red\n2"), "fleet.name"),
        (("http://hub", "red", "ca.pem"), "needs an https"),
        (("https://hub", "red", "ca.pem"), "does not exist"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, given, said):
    with pytest.raises(SetupError, match=said):
        load_fleet(FleetSettings(*given), tmp_path, "config")


def test_a_name_may_be_in_any_script(tmp_path):
    for name in ("रसोई 1", "Zoe\u0308", "\U0001f916"):
        kept = load_fleet(FleetSettings("http://hub", name), tmp_path, "config").name
        assert msgspec.convert(kept, p.Name) == name


DRIVES = [
    ("move_base", {"x": 0.3, "y": 0}),
    ("move_base", {"x": 0, "y": 0, "heading": 1}),
    ("move_base", {"x": 0.3, "y": 0, "dry_run": True}),
    ("go_to", {"x": 0.3, "y": 0}),
    ("set_base_velocity", {"vx": 0.1}),
    ("apply_action", {"action": {"x.vel": 0.1}}),
    ("apply_action", {"action": {"x.vel": 0.01}}),
    ("apply_action", {"action": {"theta.vel": 9}, "dry_run": True}),
]


async def codes(robot, by=None):
    replies = [await robot.call(skill, by, **arguments) for skill, arguments in DRIVES]
    assert robot.robot.rig.plant.truth()["base"]["x"] == pytest.approx(0, abs=1e-3)
    return {reply.get("code") for reply in replies}


@in_virtual_time
async def test_with_no_arbiter_such_a_grant_cannot_drive(tmp_path):
    async with SharedFloor(tmp_path, None, {"red": (0, 0, 0)}) as floor:
        red = floor.robots["red"]
        assert await codes(red) == await codes(red, red.operator) == {"fleet.unconfigured"}
        assert "cannot drive" in " ".join(red.robot.config.warnings)
        assert (await red.call("set_base_velocity"))["outcome"] == "accepted"


@in_virtual_time
async def test_a_token_that_requires_claims_binds_its_holder_and_whoever_it_hands_on_to(tmp_path):
    async with site(tmp_path, require_claims=False) as (_, red):

        async def issue(by, strict):
            grant = grant_from_capsule(fleet_grant(strict), "lent")
            issued = await red.authority.tokens.issue(by, "lent", grant, 600)
            return red.authority.identify(issued.token, None)

        holder = await issue(red.operator, True)
        assert await codes(red, holder) == await codes(red, await issue(holder, False)) == {"claim.missing"}
        assert (await red.call("move_base_claimed", x=0.2, y=0))["code"] == "claim.missing"
        assert (await red.call("move_base", x=0.1, y=0))["outcome"] == "reached"

        claim = (await red.call("claim_floor", route_to=[0.4, 0]))["claim"]
        assert (await red.call("release_floor", holder, claim=claim))["code"] == "claim.unknown"
        assert (await red.call("check_floor", holder))["claims"][0]["claim"] is None
        assert (await red.call("move_base", holder, x=0.4, y=0.5))["code"] == "claim.missing"
        assert (await red.call("go_to", holder, x=0.4, y=0))["outcome"] == "reached"
        assert (await red.call("claim_floor", path=[[11, 0]]))["code"] == "grant.floor_area"
        assert (await red.call("claim_floor", area_m=[[-4, 4], [-4, 4]]))["code"] == "claim.too_large"
    assert verify(tmp_path / "red/trail").ok


@in_virtual_time
async def test_only_the_operator_can_creep_out_a_robot_that_can_get_no_claim(tmp_path):
    async with site(tmp_path) as (there, red):

        async def creeps(vx):
            before_m = there.floor.truth("red")["x"]
            assert (await red.call("set_base_velocity", vx=-0.05))["outcome"] == "denied"
            for _ in range(8):
                assert (await red.call("set_base_velocity", red.operator, vx=vx))["outcome"] == "accepted"
                assert there.floor.truth("red")["speed_mps"] < 0.06
            await there.wait(1.2)
            return there.floor.truth("red")["x"] < before_m - 0.02

        for too_fast in ({"vx": -0.04, "vy": 0.04}, {"omega": 0.21}):
            reply = await red.call("set_base_velocity", red.operator, **too_fast)
            assert (reply["code"], "may still creep" in reply["detail"]) == ("claim.missing", True)
        assert await creeps(-0.05)
        there.down = True
        assert await creeps(-0.05)
        red.robot.state.pose = msgspec.structs.replace(red.robot.state.pose, known=False)
        await there.wait(0.1)
        assert await creeps(-0.17)
    assert verify(tmp_path / "red/trail").ok


@in_virtual_time
async def test_a_recipe_drives_only_on_a_claim_and_may_take_its_own(tmp_path):
    claim = '{skill = "claim_floor", id = "it", args = {path = [[0.2, 0]]}},'
    drive = '{skill = "move_base", args = {x = 0.2, y = 0}},'
    release = '{skill = "release_floor", args = {claim = "$it.claim"}}'
    checks = 'checks = [{skill = "read_base", expect = [{field = "x", near = 0.2, within = 0.03}]}]'
    texts = {
        name: f'version = 1\nname = "{name}"\nsummary = "A test."\nsteps = [{steps}]\n{checks}'
        for name, steps in {"barge": drive, "cross": claim + drive + release}.items()
    }
    async with site(tmp_path) as (there, red):
        folder = red.catalog.feature(RecipesFeature).folder
        folder.texts = {key: (recipes.parse(it), it) for key, it in texts.items()}
        await red.catalog.folders.refresh()
        for dry_run in (True, False):
            assert (await red.call("barge", dry_run=dry_run))["code"] == "claim.missing"
        assert (await red.call("cross", dry_run=True))["outcome"] == "accepted"
        assert there.floor.truth("red")["x"] == pytest.approx(0, abs=1e-3)
        assert (await red.call("cross"))["outcome"] == "reached"
        assert not red.catalog.feature(FleetFeature).claims.live


@in_virtual_time
async def test_a_policys_stream_moves_the_arm_and_not_the_base(tmp_path):
    action = {"arm_shoulder_pan.pos": 5.0, "x.vel": 0.05}
    manifest = Manifest(version=1, kind="onnx", model="it", rate_hz=30, observation=(), action=("x.vel",))
    async with site(tmp_path, require_claims=False) as (there, red):
        strict = grant_from_capsule(fleet_grant(True), "lent")
        for grant in (supervisor.narrowed(strict, manifest, "it", moving=True), strict):
            issued = await red.authority.tokens.issue(red.operator, "it", grant, 600)
            holder, session = red.authority.identify(issued.token, None), Session()
            reply = await red.dispatch.call(holder, "apply_action", {"action": {"x.vel": 0.05}}, session)
            assert reply["code"] == "claim.missing"
        reply = await red.dispatch.call(holder, "apply_action", {"action": action}, session)
        assert (reply["outcome"], reply["limits"]["base"]) == ("accepted", "claim.missing")
        await red.dispatch.close(session)
        assert there.floor.truth("red")["x"] == pytest.approx(0, abs=1e-3)


@in_virtual_time
async def test_it_is_at_rest_before_its_claim_ends_with_no_help_from_gateway_or_arbiter(tmp_path):
    async with site(tmp_path) as (there, red):
        ends_s = there.now_s + 4
        assert (await red.call("claim_floor", path=[[3, 0]], duration_s=4))["outcome"] == "reached"
        there.down = True
        drive = asyncio.create_task(red.call("move_base_claimed", x=3, y=0))
        await there.until_x(0.001)
        # Only control runs, and it is told that the gateway lives.
        red.robot.run(ends_s - there.now_s - 1)
        assert there.floor.truth("red")["speed_mps"] > 0.15
        red.robot.run(ends_s - there.now_s - 0.1)
        assert there.floor.truth("red")["speed_mps"] < 0.002
        red.link.publish()
        assert (await red.call("set_base_velocity", vx=0.1))["code"] == "claim.lapsed"
        assert [(await drive)[key] for key in ("outcome", "code")] == ["killed", "claim.lapsed"]
        await there.wait(2)
        # Nobody can book the place where it halted, although it could not say where that is.
        assert there.held(2, 0, start_in_s=p.HORIZON_S)
        assert not (await red.call("check_floor"))["standing"]
        there.down = False
        await there.wait(1.2)
        assert there.held(there.floor.truth("red")["x"] + REACH_M, 0) and not there.held(2, 0)
    assert verify(tmp_path / "red/trail").ok


@in_virtual_time
async def test_a_release_in_mid_drive_brakes_first_and_keeps_the_floor_under_it(tmp_path):
    async with site(tmp_path) as (there, red):
        claim = (await red.call("claim_floor", path=[[3, 0]]))["claim"]
        drive = asyncio.create_task(red.call("move_base_claimed", x=3, y=0))
        await there.until_x(0.6)
        gaps = []
        red.link.listeners.append(
            lambda _: gaps.append(not there.held(there.floor.truth("red")["x"] + REACH_M, 0))
        )
        assert (await red.call("release_floor", claim=claim))["outcome"] == "reached"
        assert [(await drive)[key] for key in ("outcome", "code")] == ["killed", "claim.released"]
        assert gaps and not any(gaps)
        x = there.floor.truth("red")["x"]
        assert [there.held(at, 0) for at in (-0.5, x, x + REACH_M, 2.5)] == [False, True, True, False]

        await red.call("claim_floor", path=[[3, 0]])
        drive = asyncio.create_task(red.call("move_base_claimed", x=3, y=0))
        await there.until_x(x + 0.05)
        for held in list(there.arbiter._claims.values()):
            there.arbiter._remove(held)
        assert (await drive)["code"] == "claim.lost"


@in_virtual_time
async def test_a_stream_is_refused_in_time_to_stop_inside_its_claim(tmp_path):
    async with site(tmp_path) as (there, red):
        await red.call("claim_floor", area_m=[[0, 0.5], [0, 0.5]])
        while (reply := await red.call("set_base_velocity", vx=0.2, vy=0.1))["outcome"] == "accepted":
            assert there.now_s < 60
        await there.wait(1)
        (held,), at = red.catalog.feature(FleetFeature).claims.live.values(), there.floor.truth("red")
        assert (reply["code"], at["speed_mps"] < 0.002, at["x"] > 0.3) == ("claim.missing", True, True)
        assert near([(at["x"], at["y"], REACH_M)]) <= held.cells
        assert (await red.call("set_base_velocity", vx=-0.1, vy=-0.05))["outcome"] == "accepted"


@in_virtual_time
async def test_a_drive_is_braked_if_the_pose_leaves_what_was_checked(tmp_path):
    async with site(tmp_path) as (there, red):
        await red.call("claim_floor", path=[[3, 0]])
        drive = asyncio.create_task(red.call("move_base_claimed", x=3, y=0))
        await there.until_x(0.05)
        red.robot.state.pose = m.Pose(0.05, 1.0, 0.0, True, wheel_ticks=red.robot.state.pose.wheel_ticks)
        assert (await drive)["code"] == "claim.left"


@in_virtual_time
async def test_a_lost_reply_leaves_one_claim_or_none(tmp_path):
    async with site(tmp_path) as (there, red):
        there.lose = 2
        assert (await red.call("claim_floor", path=[[3, 0]]))["code"] == "fleet.unreachable"
        assert there.held(3, 0)
        await there.wait(1.2)
        assert not there.held(3, 0)
        there.lose = 1
        assert (await red.call("claim_floor", path=[[3, 0]]))["outcome"] == "reached"
        assert (there.lose, len(there.arbiter)) == (0, 2)


@in_virtual_time
async def test_many_lost_replies_do_not_fill_the_robots_cap(tmp_path):
    async with site(tmp_path) as (there, red):
        there.lose = 2 * p.MAX_PER_CLAIMANT
        while there.lose:
            await red.call("claim_floor", path=[[1, 0]])
        red.robot.rig.time_s += 60
        await there.wait(0.1)
        assert (await red.call("claim_floor", path=[[1, 0]]))["outcome"] == "reached"
        assert len(there.arbiter) == 2


@in_virtual_time
async def test_two_robots_that_were_copied_from_one_disk_are_kept_apart(tmp_path):
    robot_key(tmp_path / "red")
    shutil.copytree(tmp_path / "red", tmp_path / "blue")
    async with site(tmp_path, blue=(2, 0, 0)) as (_, red):
        assert (await red.call("claim_floor", path=[[3, 0]]))["code"] == "claim.parked"


@in_virtual_time
async def test_a_robot_at_rest_keeps_its_floor_even_when_put_down_beside_another(tmp_path):
    async with site(tmp_path, blue=(1, 0, 0)) as (there, red):
        robots = there.floor.robots.values()
        assert sorted([(await it.call("check_floor"))["standing"] for it in robots]) == [False, True]
        assert all(there.held(x / 4, 0) for x in range(-2, 7))
        reply = await red.call("claim_floor", path=[[3, 0]])
        assert (reply["code"], reply["conflicts"][0]["name"]) == ("claim.parked", "blue")
        assert (await red.call("check_floor", path=[[3, 0]]))["free"] is False
        for _ in range(2):
            for it in robots:
                it.robot.rig.time_s += 0.6 * p.MAX_DURATION_S
            await there.wait(0.1)
            assert there.held(-0.5, 0) and there.held(1.5, 0)


@in_virtual_time
async def test_two_that_stand_as_close_as_claims_allow_can_both_leave(tmp_path):
    async with site(tmp_path, blue=(1.88, 0, 0)) as (there, red):
        x = 0.6
        while "claim" not in (reply := await red.call("claim_floor", path=[[x, 0]])):
            x -= 0.01
        assert 0.2 < x < 0.5 and (await red.call("move_base", x=x, y=0))["outcome"] == "reached"
        await red.call("release_floor", claim=reply["claim"])
        assert (await red.call("check_floor", path=[[-9, 0]]))["free"]
        assert (await there.floor.robots["blue"].call("check_floor", path=[[10, 0]]))["free"]


def test_loading_the_feature_imports_nothing_that_only_an_arbiter_needs():
    loaded = ["robotd.features.fleet.feature", "robotd.features.fleet.settings"]
    probe = f"import sys, robotd.gateway.process, {', '.join(loaded)}\n"
    probe += "print(*sorted(it for it in sys.modules if 'fleet.' in it))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).split() == loaded


@pytest.mark.realtime
def test_the_demo_holds(capsys):
    assert run("fleet") == 0, capsys.readouterr().out


@in_virtual_time
async def test_the_demos_routes_overlap_without_claims(tmp_path):
    async with SharedFloor(tmp_path, None, demo.STARTS, require_claims=False) as floor:
        for name, ((x, y), *_) in demo.ROUTES.items():
            await floor.robots[name].call("move_base", x=x, y=y, wait=False)
        assert not floor.overlapped
        while not floor.overlapped:
            assert floor.robots["red"].robot.now_s < 20
            floor.step()
        for robot in floor.robots.values():
            await robot.call("stop_motion")
