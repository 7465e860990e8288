"""What the core promises of every feature: it is loaded by name, and its handlers get only its services."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

import robotd.features
from robotd.client import NotFound
from robotd.common import features
from robotd.common.errors import Refusal, SetupError
from robotd.dispatch.handles import Senses
from robotd.dispatch.mover import Mover
from robotd.dispatch.registry import SenseSkill
from robotd.dispatch.sequence import Dispatch
from robotd.envelope.ready import READY_GRANTS, ready_grant
from robotd.features.drivers.device import Device
from robotd.features.drivers.service import DriverHost
from robotd.features.learning.policies.service import PolicyHost
from robotd.features.navigation.locator import MarkerLocator
from robotd.features.peers.access import PeerAccess
from robotd.features.voice.feature import VoiceFeature
from robotd.gateway.catalog import CORE_SKILLS, Catalog, built_in, unknown_skills
from robotd.gateway.http.exchange import Route
from sim.harness.daemon import free_port, running
from sim.harness.drivers import driving, granting
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway, VirtualLink, run

FOLDER = Path(robotd.features.__file__).parent
START = """
import asyncio, json, pathlib, sys, msgspec
import robotd.gateway.process
from robotd.config.model import Config
from robotd.gateway.assembly import Gateway
from robotd.gateway.catalog import Catalog
from unittest.mock import Mock

async def start():
    Gateway(Catalog(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Config)), Mock()).log.close()

asyncio.run(start())
print(json.dumps([name.removeprefix("robotd.features.") for name in sys.modules if "d.features." in name]))
"""


def config_of(extra=""):
    return Lockstep(physics=False, extra=extra).config


def imported(tmp_path, extra):
    config = msgspec.msgpack.encode(replace(config_of(extra), state_dir=str(tmp_path)))
    return set(json.loads(subprocess.check_output([sys.executable, "-c", START], input=config)))


def test_a_gateway_with_no_feature_imports_none(tmp_path):
    assert imported(tmp_path, "features = []") == set()


def test_a_feature_with_no_table_imports_only_what_says_so(tmp_path):
    found = imported(tmp_path, "")
    for name, expected in {
        "drivers": {"feature", "status"},
        "fleet": {"feature"},
        "lookups": {"feature", "folder", "routes", "settings", "shipped"},
        "peers": {"access", "feature", "routes"},
    }.items():
        assert {it.partition(".")[2] for it in found if it.startswith(f"{name}.")} == expected


def test_every_folder_is_listed_and_imports_only_the_features_that_it_needs():
    assert {path.parent.name for path in FOLDER.glob("*/__init__.py")} == set(features.FEATURES)
    assert features.available() == features.FEATURES
    for name in features.FEATURES:
        needs = features.manifest(name).needs
        trees = [ast.parse(path.read_text()) for path in (FOLDER / name).rglob("*.py")]
        modules = {it.module for tree in trees for it in ast.walk(tree) if isinstance(it, ast.ImportFrom)}
        used = {it.split(".")[2] for it in modules if it.startswith("robotd.features.")} - {name}
        assert used <= set(needs), name
        assert all(set(features.manifest(needed).needs) <= set(needs) for needed in needs), name


def test_a_robot_with_no_feature_has_the_cores_skills_and_moves(tmp_path):
    async def main():
        async with VirtualGateway(Lockstep(physics=False, extra="features = []"), tmp_path) as gateway:
            assert [it.name for it in gateway.dispatch.registry] == [it.name for it in CORE_SKILLS]
            assert not {"/", "/web/{path}", "/recipes"} & {route.path for route in gateway.routes}
            assert (await gateway.call("move_head", pan=10, tilt=5))["outcome"] == "reached"

    run(main())


@pytest.mark.parametrize("name", features.FEATURES)
def test_each_feature_starts_with_only_those_that_it_needs(tmp_path, name):
    named = [name, *features.manifest(name).needs]

    async def main():
        robot = Lockstep(physics=False, extra=f"features = {json.dumps(named)}")
        async with VirtualGateway(robot, tmp_path) as gateway:
            return {type(it).__module__.split(".")[2] for it in gateway.features}

    assert run(main()) == set(named)


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ('features = ["voise"]', "Did you mean `voice`"),
        ('features = ["picking"]', "picking needs cameras, navigation"),
        (
            "features = []\n[voice]\nthreads = 2",
            '`voice` is for a feature that `features` leaves out. Add "voice"',
        ),
        ("[camera]", "unknown key `camera`. Did you mean `cameras`"),
    ],
)
def test_a_mistake_in_the_choice_of_features_is_named(extra, said):
    with pytest.raises(SetupError, match=said):
        config_of(extra)


def test_no_sensing_handler_is_given_anything_that_moves(tmp_path):
    moving = Mover | Dispatch | VirtualLink | DriverHost | Device | PolicyHost | MarkerLocator | PeerAccess
    tables = '[drivers.mock_arm]\n[peers]\nname = "a"\n'
    tables += f'[fleet]\nurl = "http://127.0.0.1:{free_port()}"\nname = "a"'

    def within(service, depth=3):
        yield service
        for name, value in getattr(service, "__dict__", {}).items() if depth else ():
            if not name.startswith("_"):
                for item in value.values() if isinstance(value, dict) else [value]:
                    yield from within(item, depth - 1)

    async def main():
        async with driving(
            tmp_path, tables, granting({"mock_arm": {}}), "xlerobot", physics=False
        ) as gateway:
            sensing = [it for it in gateway.dispatch.registry if isinstance(it, SenseSkill)]
            given = {it.name: getattr(it.handler, "keywords", {}).values() for it in sensing}
            assert all(given[name] for name in ("read_tool", "list_peers", "check_floor", "policy_action"))
            for name, services in given.items():
                assert not [it for one in services for it in within(one) if isinstance(it, moving)], name

            senses = Senses(gateway.caller, gateway.link.fresh, gateway.dispatch._read)
            assert "error" not in await senses.read("read_joints", {})
            with pytest.raises(Refusal, match="A reading cannot call move_head"):
                await senses.read("move_head", {"pan": 10, "tilt": 5})

    run(main())


def test_the_ready_grants_name_real_skills_and_the_observers_only_sense():
    assert unknown_skills(built_in(), *map(ready_grant, READY_GRANTS)) == []
    assert {built_in().get(name).effect for name in ready_grant("observer").skills} == {"sense"}


def test_a_grant_that_counts_on_a_feature_that_is_left_out_is_warned_of_once():
    ceiling = granting({"lift": {}}, capsule(["move_base", "go_to", "speak"]))
    ceiling["actuation"]["bases"]["base"]["require_claims"] = True
    config = Lockstep(physics=False, ceiling=ceiling, extra="features = []").config
    assert all(any(said in it for it in config.warnings) for said in ("requires claims", "the driver lift"))
    [warning] = Catalog(config).survey()[1]
    assert "`go_to`, `speak`, which this robot lacks. The config's `features` leaves out cameras" in warning


def test_a_feature_cannot_take_over_a_route(monkeypatch):
    theirs = Route("POST", "/reset", "anyone", None, "Mine.")
    monkeypatch.setattr(VoiceFeature, "configured_routes", lambda _: [theirs])
    with pytest.raises(ValueError, match="two routes are POST /reset"):
        Catalog(config_of())


def test_one_features_fault_leaves_the_others_state(tmp_path, monkeypatch):
    async def main():
        async with VirtualGateway(Lockstep(physics=False), tmp_path) as gateway:
            return gateway.state()

    monkeypatch.setattr(VoiceFeature, "state", lambda _: 1 / 0)
    assert run(main()) == {"cameras": {}, "drivers": {}}


@pytest.mark.realtime
def test_a_daemon_says_which_features_it_leaves_out(tmp_path):
    with running(tmp_path, world={"physics": False}, extra='features = ["voice"]') as daemon:
        for ask in (lambda: daemon.client.request("GET", "/recipes"), lambda: daemon.client.call("go_to")):
            with pytest.raises(NotFound, match="`features` leaves out cameras, teaching"):
                ask()
        config = daemon.config_path
        config.write_text(config.read_text().replace('features = ["voice"]', ""))
        said = subprocess.check_output([sys.executable, "-m", "robotd", "reload", "-c", config, "--json"])
        assert json.loads(said)["needs_restart"] == ["features"]
