"""What `robotd check` finds without running a driver, and what the kit finds by running one."""

import asyncio
import json

import pytest

from robotd.apps.assistant.model import _portable
from robotd.apps.workspace.safety import Safety, narrowed
from robotd.common.arguments import Field, given, struct_of
from robotd.common.errors import Refusal, SetupError
from robotd.config.load import load_config
from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import validate
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.features.drivers.channel import DriverChannel
from robotd.features.drivers.conformance import conform
from robotd.features.drivers.limits import bound
from robotd.features.drivers.manifest import load_manifest
from robotd.features.drivers.scaffold import make_driver
from robotd.features.drivers.tables import drivers_of, load_drivers
from robotd.gateway.catalog import Catalog
from robotd.gateway.http.openapi import schema_of
from sim.harness.drivers import granting
from sim.harness.files import write_config
from sim.rig import Rig

TABLE = '[drivers.lift]\nsource = "./lift"\nmock = true\n'


@pytest.fixture
def lift(tmp_path):
    make_driver(tmp_path / "lift")

    def edit(file, old, new):
        text = (tmp_path / "lift" / file).read_text()
        assert old in text
        (tmp_path / "lift" / file).write_text(text.replace(old, new, 1))

    return edit


def configure(folder, tables=TABLE, limits=None):
    (folder / "calibration.json").write_text(json.dumps(Rig("so101", physics=False).calibration()))
    options = {"robot": "so101", "extra": tables, "ceiling": granting({"lift": limits or {}})}
    return write_config(folder, {"main": "/dev/ttyACM7"}, folder / "calibration.json", **options)


def checked(folder, *rest):
    return Catalog(load_config(configure(folder, *rest))).fixed


def test_a_driver_is_found_by_path_or_entry_point_and_never_run(tmp_path, lift, monkeypatch):
    lift("driver.py", "import threading", "raise SystemExit")
    assert checked(tmp_path).find("set_lift").effect == "actuate"
    assert checked(tmp_path, '[drivers.lift]\nsource = "./absent"\nenabled = false').get("set_lift") is None

    (tmp_path / "acme").mkdir()
    (tmp_path / "acme/__init__.py").write_text("raise SystemExit")
    (tmp_path / "lift").rename(tmp_path / "acme/lift")
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[robotd.drivers]\nacme_lift = acme.lift\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert checked(tmp_path, '[drivers.lift]\nsource = "acme_lift"\nmock = true').get("set_lift")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("contract = 1", "contract = 2", "`contract` is 2"),
        ('limit = "level_pct"', 'limit = "levl_pct"', "Did you mean `level_pct`"),
        ("min = 0, max = 100", "min = 0", "is a range"),
        ('"max", max = 100', '"max"', "bounds an argument"),
        ("default = 50", "default = 0", "speed.default` is 0"),
        ("\nlevel =", "\nwait =", "robotd adds itself"),
        ("skills.read_lift", "skills.stop", "`Driver` uses itself"),
        ("skills.read_lift", "skills.move_to", "as robotd has"),
        ("skills.read_lift", "skills.estop", "as robotd has"),
        ('"sense"', '"sense"\nuses = ["move_arm"]', "only readings"),
        ("deadline_s = 8", 'uses = ["set_base_velocity"]', "ends by itself"),
        ('"device",', '"list", items.type = "secret", default = ["key"],', "only the owner may"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, lift, old, new, message):
    lift("driver.toml", old, new)
    with pytest.raises(SetupError, match=message):
        checked(tmp_path)


@pytest.mark.parametrize(
    ("tables", "limits", "message"),
    [
        (TABLE + "config.prot = 1", None, "Did you mean `port`"),
        (TABLE.replace("true", "false"), None, "`drivers.lift.config.port` is missing"),
        (TABLE + 'config.port = "/dev/ttyACM7"', None, "is robotd's own"),
        (TABLE + 'config.port = "/dev"', None, "is not a device"),
        (TABLE + 'python = "absent"', None, "is no program"),
        (TABLE + TABLE.replace("drivers.lift", "drivers.other"), None, "as the driver lift has"),
        ("[drivers.mock_amr]", None, "Did you mean `mock_arm`"),
        (TABLE, {"level": [0, 1]}, "is not a limit of that driver"),
        (TABLE, {"level_pct": 5}, "is of another kind"),
        (TABLE, {"max_speed_pct_per_s": -1}, "Give 0 or more"),
    ],
)
def test_a_bad_config_or_grant_is_explained(tmp_path, lift, tables, limits, message):
    with pytest.raises(SetupError, match=message):
        checked(tmp_path, tables, limits)


def test_a_workspace_keeps_a_tokens_drivers_unless_its_limbs_leave_them_out():
    grant = grant_from_capsule(granting({"lift": {"doors": ["a"]}}), "agent")
    for limbs, kept in ((None, grant.drivers), ({"lift_driver"}, grant.drivers), ({"head"}, {})):
        assert narrowed(grant, Safety(limbs=limbs), []).drivers == kept


def test_the_planner_is_offered_each_argument_that_a_driver_needs():
    schema = schema_of(struct_of({"rx": Field("number")}, "tilt"))
    assert [*_portable(schema)["properties"]] == ["rx"]


def test_a_stop_gets_its_turn_between_two_of_a_drivers_messages():
    async def play():
        reader, turns = asyncio.StreamReader(), []
        reader.feed_data(b'{"type": "held"}\n')
        asyncio.get_running_loop().call_soon(turns.append, "stop")
        await DriverChannel(reader, None, None, ()).receive()
        assert turns == ["stop"]

    asyncio.run(play())


def test_new_overwrites_nothing(tmp_path, lift):
    for name, message in (("lift", "not empty"), ("base", "read_base"), ("9 lives", "lower-case")):
        with pytest.raises(SetupError, match=message):
            make_driver(tmp_path / name)


@pytest.mark.realtime
@pytest.mark.parametrize(
    ("old", "new", "failed"),
    [
        ("def stop(", "def halt(", "opens"),
        ("self.device.halt()", "pass", "set_lift: a stop ends it"),
        ("call.wait(0.02)", "time.sleep(0.02)", "set_lift: a stop ends it"),
        ('return reached("It is at that level.", level=level)', "return True", "set_lift is reached"),
        ("level=level)", "outcome=level)", "set_lift is reached"),
        (
            "    def set_lift",
            "    def check_set_lift(self, call):\n        self.device.go(9, 1e9)\n\n    def set_lift",
            "set_lift: its check",
        ),
        ("    def set_lift", "    def close(self):\n        1 / 0\n\n    def set_lift", "stops and closes"),
    ],
)
def test_the_kit_fails_a_bad_driver(tmp_path, lift, old, new, failed):
    lift("driver.py", old, new)
    lift("driver.toml", "example = 20", "example = 50")  # far enough that the kit's stop comes first
    (driver,) = drivers_of(load_config(configure(tmp_path)))
    first = next(it for it in conform(driver) if not it.passed)
    assert first.check.startswith(failed), first


@pytest.mark.realtime
@pytest.mark.parametrize("name", ["mock_arm", "mock_rover"])
def test_the_examples_pass_the_kit(name):
    (driver,) = load_drivers({name: {}}, None, "")
    assert [it for it in conform(driver) if not it.passed] == []


def test_limits_reach_into_tables_lists_and_maps(tmp_path):
    (tmp_path / "driver.toml").write_text(
        """
        name = "deep"
        version = "1"
        limits = { deg = { kind = "range", min = -9, max = 9 }, most = { kind = "max", max = 2.5 } }
        [skills.go]
        effect = "actuate"
        summary = "Go."
        [skills.go.args]
        pose = { type = "table", fields."pan.pos" = { type = "number", limit = "deg", optional = true } }
        path = { type = "list", items = { type = "integer", limit = "most" }, default = [1] }
        gains = { type = "map", items = { type = "number", limit = "most" }, optional = true }
        mode = { type = "string", choices = ["slow", "fast"], default = "slow" }
        """
    )
    manifest, grant = load_manifest(tmp_path / "driver.toml"), Grant("lent", drivers={"deep": {}})
    shape = struct_of(manifest.skills["go"].args, "go")

    def held(**args):
        return bound("deep", manifest, "go", given(validate(args, shape, "go")), grant)

    assert held(pose={}).args == {"pose": {}, "path": [1], "mode": "slow"}
    cut = held(pose={"pan.pos": 9}, path=[-7, 2], gains={"a": 3})
    assert (cut.args["path"], cut.args["gains"], [*cut.clamped]) == (
        [-2, 2],
        {"a": 2.5},
        ["path[0]", "gains.a"],
    )
    with pytest.raises(Refusal, match=r"`pose\.pan\.pos` is 9\.5"):
        held(pose={"pan.pos": 9.5})
    with pytest.raises(Rejected, match="unknown key"):
        held(pose={"tilt": 0})
    assert schema_of(shape)["properties"]["mode"]["enum"] == ["fast", "slow"]
