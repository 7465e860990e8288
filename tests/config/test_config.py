import json
import re
from pathlib import Path

import msgspec
import pytest

from firmware_limits.floors import Floors
from robotd.body.description_file import load_description
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.config.model import Config

KEYS = {
    "robot": '"xlerobot"',
    "grant": '"grant.json"',
    "calibration": '"xlerobot.json"',
    "buses": '{ right = "port-b", left = "port-a" }',
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "grant.json").write_text('{"actuation": {"skills": ["*"]}}')
    for name in ("xlerobot", "so101"):
        entry = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3200}
        entries = {motor.name: {"id": motor.id, **entry} for motor in load_description(name).motors}
        (tmp_path / f"{name}.json").write_text(json.dumps(entries))
    return tmp_path


def load(folder, **changes):
    lines = [f"{key} = {value}\n" for key, value in (KEYS | changes).items() if value is not None]
    (folder / "robotd.toml").write_text("".join(lines))
    return load_config(folder / "robotd.toml")


def test_defaults_and_paths_from_the_files_folder(folder, monkeypatch):
    config = load(folder)
    assert (config.host, config.port, config.rate_hz, config.watchdog_ms) == ("127.0.0.1", 8900, 100, 150)
    assert (config.local_grant, config.start_pose, config.floors) == (None, None, Floors())
    assert config.allowed_hosts == () and [it[:20] for it in config.warnings] == ["The base only creeps"]
    assert (config.zeros, config.zeros_path) == ({}, str(folder / "zeros.json"))
    assert (config.state_dir, config.grant_path) == (str(folder / "state"), str(folder / "grant.json"))
    assert list(config.buses.items()) == [("left", str(folder / "port-a")), ("right", str(folder / "port-b"))]
    assert not (folder / "state").exists()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(config), type=Config) == config
    monkeypatch.chdir(folder.parent)
    assert load_config(f"{folder.name}/robotd.toml") == config


def test_every_option(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder / "home"))
    config = load(
        folder,
        version=1,
        state_dir='"~/robot"',
        listen='"[::1]:9000"',
        local_grant='"grant.json"',
        start_pose="[1, 2, 0.5]",
        rate_hz=50,
        watchdog_ms=500,
        position_gain=24,
        servo_variant='{ head_motor_1 = "7.4V" }',
        allowed_hosts='["Robot.Local", "10.0.0.2", "[FD00::1]", "fd00::2"]',
        body="{ track_m = 0.3 }",
        floors="{ max_grip_force_n = 10 }",
    )
    assert (config.state_dir, config.host, config.port) == (str(folder / "home/robot"), "::1", 9000)
    assert (config.start_pose, config.rate_hz, config.watchdog_ms) == ((1, 2, 0.5), 50, 500)
    assert config.allowed_hosts == ("robot.local", "10.0.0.2", "fd00::1", "fd00::2")
    assert (config.description.base.track_m, config.floors.max_grip_force_n) == (0.3, 10)
    assert (config.local_grant, config.position_gain) == (config.grant, 24)
    assert config.variants == {"head_motor_1": "7.4V"}


def test_one_calibration_per_part(folder):
    config = load(folder, robot='"so101-dual"', calibration='{ left = "so101.json", right = "so101.json" }')
    assert config.calibration["right_arm_gripper"].id == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grant": None}, "`grant` is missing"),
        ({"grant": '""'}, "`grant` is .*not a path"),
        ({"grant": '"a\\u0000"'}, "`grant` is .*not a path"),
        ({"grant": '"~no-such-user/grant.json"'}, "unknown home"),
        ({"version": 2}, "`version` is 2"),
        ({"watchdog": 100}, "Did you mean `watchdog_ms`"),
        ({"watchdog_ms": 501}, "`watchdog_ms` is 501.*<= 500"),
        ({"watchdog_ms": 49}, ">= 50"),
        ({"servo_variant": '"12"'}, 'Give "12V" or "7.4V"'),
        ({"servo_variant": '{ head_moter_1 = "12V" }'}, "Did you mean `head_motor_1`"),
        ({"position_gain": 33}, "`position_gain` is 33.*<= 32"),
        ({"position_gain": 11}, "`position_gain` is 11.*>= 12"),
        ({"rate_hz": 101}, "`rate_hz` is 101"),
        ({"rate_hz": 49}, "`rate_hz` is 49"),
        ({"start_pose": "[0, 0]"}, "`start_pose`.*length 3"),
        ({"start_pose": "[0, 0, 90]"}, "`start_pose` has the heading 90. Give radians"),
        ({"start_pose": "[0, nan, 0]"}, r"`start_pose\[1\]` is nan"),
        ({"state_dir": '"grant.json"'}, "`state_dir`.*is a file"),
        ({"robot": '"so100"'}, "Did you mean `so101`"),
        ({"body": "{ mout = 1 }"}, "`body.mout`"),
        ({"floors": "{ max_grip_force_n = 26 }"}, "max_grip_force_n.*never loosen"),
        ({"floors": "{ max_grip_force_n = true }"}, "`floors.max_grip_force_n` is true"),
        ({"floors": "{ grip = 1 }"}, "grip is not a floor"),
        ({"calibration": "{}"}, "`calibration.left` is missing"),
        ({"buses": '{ left = "a" }'}, "`buses.right` is missing.*ids 1, 2, 3, 4, 5, 6, 9, 10"),
        ({"buses": '{ left = "a", right = "b", main = "c" }'}, "`buses.main` is not a bus"),
        ({"buses": '{ left = "a", right = "./a" }'}, "the same device"),
        ({"allowed_hosts": '["http://robot"]'}, "`allowed_hosts` has"),
        ({"allowed_hosts": '["robot:8900"]'}, "`allowed_hosts` has"),
        ({"allowed_hosts": '["*"]'}, "`allowed_hosts` has"),
        *(
            ({"listen": f'"{text}"'}, "`listen` is")
            for text in (
                "8900",
                ":8900",
                "host",
                "::1:80",
                "a:65536",
                "a:-1",
                "1.2.3:80",
                "[x]:80",
                "http://a:80",
            )
        ),
    ],
)
def test_a_bad_config_names_its_file_and_key(folder, changes, message):
    with pytest.raises(SetupError, match=f"robotd.toml.*{message}"):
        load(folder, **changes)


@pytest.mark.parametrize("key", ["grant", "local_grant", "calibration", "robot"])
def test_a_missing_file_is_named(folder, key):
    with pytest.raises(SetupError, match=r"absent\.json does not exist"):
        load(folder, **{key: '"absent.json"'})


def test_two_names_for_one_device_are_caught(folder):
    (folder / "port-b").symlink_to("port-a")
    with pytest.raises(SetupError, match="the same device"):
        load(folder)


def test_what_has_no_effect_is_a_warning(folder):
    actuation = {
        "grippers": {"left": {"max_grip_force_n": 5}, "right": {"max_grip_force_n": 5}},
        "bases": {"base": {"floor_area_m": [[0, 1], [0, 1]], "max_speed_mps": 0.1}},
    }
    (folder / "grant.json").write_text(json.dumps({"egress": [], "actuation": actuation}))
    config = load(
        folder, robot='"so101"', calibration='"so101.json"', buses='{ main = "a" }', start_pose=[0, 0, 0]
    )
    expected = ["the right gripper", "a base", "not enforce egress", "allows nothing", "`start_pose` has no"]
    assert all(words in warning for words, warning in zip(expected, config.warnings, strict=True))


def test_the_examples_in_the_docs_load(folder):
    docs = Path(__file__).parents[2] / "docs"
    page = (docs / "configuration.md").read_text() + (docs / "reference/formats.md").read_text()
    examples = dict(re.findall(r"```toml\n# (\S+\.toml)\b(.*?)```", page, re.DOTALL))
    assert set(examples) == {"robotd.toml", "kitchen.toml", "my-robot.toml"}
    for name, text in examples.items():
        (folder / name).write_text("#" + text)
    config = load_config(folder / "robotd.toml")
    assert (config.grant.name, config.warnings) == ("kitchen", ())
    assert len(load_description("my-robot.toml", {}, folder).motors) == 10


def test_a_file_of_zeros_that_is_named_but_absent_is_not_passed_over_in_silence(folder):
    (warning,) = (it for it in load(folder, zeros='"zeroes.json"').warnings if "`zeros`" in it)
    assert f"{folder / 'zeroes.json'}, which does not exist" in warning


@pytest.mark.parametrize("table", ["[body]", "[gpio]", '[cameras.head]\nsource = "csi:0"'])
def test_a_key_that_was_added_at_the_end_is_sent_to_the_top(folder, table):
    path = Path(load(folder).path)
    path.write_text(f'{path.read_text()}{table}\nbattery = "none"\n')
    with pytest.raises(SetupError, match=r"own `battery` goes above the first \[table\]"):
        load_config(path)
