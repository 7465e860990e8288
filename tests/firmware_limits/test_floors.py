"""The floors have the values that the docs promise, and nothing loosens one."""

import ast
import dataclasses
import json
import math
import random
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import firmware_limits
from firmware_limits.floors import Floors, derating, supply_range_v, tightened
from firmware_limits.motor import TWELVE_VOLT
from robotd.body.description_file import load_description
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.robot import Robot

LOOSEST = {
    "max_joint_speed_dps": 240,
    "max_joint_accel_dps2": 2200,
    "max_effort_pct": 72,
    "max_grip_force_n": 25,
    "max_base_speed_mps": 0.23,
    "max_base_turn_radps": 0.8,
    "max_base_accel_mps2": 0.4,
    "max_base_force_n": 40,
    "max_temperature_c": 65,
    "min_voltage_v": 4.5,
    "max_voltage_v": 13,
    "min_joint_margin_deg": 0,
}


def looser(name):
    return math.nextafter(LOOSEST[name], -math.inf if name.startswith("min_") else math.inf)


def write_config(folder, grant, floors=""):
    entry = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3200}
    motors = {motor.name: {"id": motor.id, **entry} for motor in load_description("lekiwi").motors}
    (folder / "calibration.json").write_text(json.dumps(motors))
    (folder / "grant.json").write_text(json.dumps(grant))
    keys = 'robot = "lekiwi"\ngrant = "grant.json"\ncalibration = "calibration.json"\nbuses.main = "port"'
    (folder / "robotd.toml").write_text(f"{keys}\n[floors]\n{floors}")
    return folder / "robotd.toml"


def test_the_loosest_values():
    assert dataclasses.asdict(Floors()) == LOOSEST
    assert tightened({}) == tightened(LOOSEST) == Floors()


def test_no_way_of_building_floors_takes_a_looser_value_or_one_that_is_no_number():
    for name in LOOSEST:
        for value in (looser(name), math.nan, math.inf, -math.inf, -1, True, False, "1", None):
            with pytest.raises(ValueError, match=f"floors.{name} is"):
                tightened({name: value})
            with pytest.raises(ValueError, match=f"floors.{name} is"):
                dataclasses.replace(Floors(), **{name: value})
            with pytest.raises(msgspec.ValidationError, match=name):
                msgspec.msgpack.decode(msgspec.msgpack.encode({name: value}), type=Floors)
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(Floors(), name, looser(name))


def test_whatever_is_accepted_is_kept_and_is_no_looser():
    rng, accepted = random.Random(1), 0
    for _ in range(500):
        values = {name: (LOOSEST[name] or 20) * rng.uniform(0, 1.5) for name in rng.sample(list(LOOSEST), 2)}
        try:
            floors = dataclasses.asdict(tightened(values))
        except ValueError:
            continue
        accepted += 1
        assert floors == LOOSEST | values
        assert all(v >= LOOSEST[k] if k.startswith("min_") else v <= LOOSEST[k] for k, v in floors.items())
    assert 100 < accepted < 400


def test_a_floor_cannot_be_tightened_until_a_register_reads_as_unlimited():
    assert Floors(max_joint_speed_dps=6, min_joint_margin_deg=30).max_joint_speed_dps == 6
    for values in ({"max_joint_speed_dps": 5.99}, {"min_joint_margin_deg": 30.01}):
        with pytest.raises(ValueError, match="must be a number from"):
            tightened(values)


def test_a_floor_that_an_owner_set_gives_gentle_moves_the_pace_that_it_always_did(tmp_path):
    for floors, dps, ramp_s in (
        ("", 60, 0.35),
        ("max_joint_speed_dps = 60", 30, 0.35),
        ("max_joint_accel_dps2 = 54", 60, 240 / 54),
    ):
        robot = Robot(load_config(write_config(tmp_path, {}, floors)))
        assert (math.degrees(robot.joint_speed_radps), robot.ramp_s) == pytest.approx((dps, ramp_s))


def test_refusals_say_what_to_do():
    for values, message in (
        (
            {"max_grip_force_n": 99},
            "floors.max_grip_force_n is 99; it must be a number from 1.25 to 25. "
            "A config can tighten this floor (25) but never loosen it.",
        ),
        ({"grip": 1}, f"floors.grip is not a floor. Use one of: {', '.join(LOOSEST)}."),
        (
            {"min_voltage_v": 11, "max_voltage_v": 11},
            "floors.min_voltage_v (11) is not below floors.max_voltage_v (11), so no supply would do. "
            "Widen the range.",
        ),
    ):
        with pytest.raises(ValueError) as caught:
            tightened(values)
        assert str(caught.value) == message


def test_effort_falls_over_the_last_fifteen_degrees_to_a_quarter():
    assert [derating(Floors(), heat) for heat in (0, 50, 57.5, 61.25, 65, 200)] == [1, 1, 0.5, *[0.25] * 3]
    assert derating(Floors(max_temperature_c=50), 42.5) == 0.5
    assert derating(Floors(), math.nan) == 0.25


def test_a_config_cannot_loosen_a_floor(tmp_path):
    for name in LOOSEST:
        with pytest.raises(SetupError, match=rf"floors\.{name} is .* never loosen"):
            load_config(write_config(tmp_path, {}, f"{name} = {looser(name)!r}"))


def test_a_grant_cannot_name_a_floor_and_its_amounts_never_reach_the_gate(tmp_path):
    for capsule in ({"floors": LOOSEST}, {"actuation": {"floors": LOOSEST}}):
        with pytest.raises(SetupError, match="unknown key"):
            grant_from_capsule(capsule, "greedy")
    endless = [-1e9, 1e9]
    actuation = {
        "skills": ["*"],
        "arms": {"left": {"workspace_m": [endless] * 3, "max_velocity_mps": 1e9, "max_force_n": 1e9}},
        "grippers": {"left": {"max_grip_force_n": 1e9}},
        "bases": {"base": {"floor_area_m": [endless] * 2, "max_speed_mps": 1e9}},
    }
    greedy = Robot(load_config(write_config(tmp_path, {"actuation": actuation})))
    modest = Robot(load_config(write_config(tmp_path, {})))
    assert (greedy.floors, greedy.allowed_ticks) == (Floors(), modest.allowed_ticks)
    assert greedy.wheelbase == modest.wheelbase
    assert list(map(vars, greedy.steps.values())) == list(map(vars, modest.steps.values()))


def test_the_package_can_read_no_environment_file_or_clock():
    sources = list(Path(firmware_limits.__file__).parent.glob("*.py"))
    assert len(sources) >= 6
    pure = {"collections", "dataclasses", "math", "struct", "typing", "firmware_limits"}
    for node in (node for source in sources for node in ast.walk(ast.parse(source.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]
            assert {module.partition(".")[0] for module in modules} <= pure
        elif isinstance(node, ast.Name):
            assert node.id not in ("open", "eval", "exec", "__import__", "__debug__")


def test_the_environment_cannot_loosen_a_floor_even_by_turning_assertions_off(tmp_path):
    script = (
        "import sys\nfrom robotd.config.load import load_config\n"
        "print(load_config(sys.argv[1]).floors)\n"
        "from firmware_limits.floors import Floors\nFloors(max_grip_force_n=26)"
    )
    names = [prefix + name.upper() for name in LOOSEST for prefix in ("", "ROBOTD_", "ROBOTD_FLOORS_")]
    done = subprocess.run(
        [sys.executable, "-c", script, write_config(tmp_path, {})],
        env=dict.fromkeys(names, "9999") | {"PYTHONOPTIMIZE": "1"},
        cwd=Path(firmware_limits.__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.stdout == f"{Floors()}\n"
    assert "never loosen it" in done.stderr


def test_a_tighter_config_narrows_the_supply_that_a_servo_may_have():
    settings = bytes(14) + bytes((140, 40))
    assert supply_range_v(Floors(), TWELVE_VOLT, settings) == (9.0, 13.0)
    assert supply_range_v(Floors(min_voltage_v=11, max_voltage_v=12.5), TWELVE_VOLT, settings) == (11, 12.5)
