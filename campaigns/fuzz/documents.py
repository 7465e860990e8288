"""What must hold for any file or request body: a clear refusal, or a value that is safe to use."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import msgspec

import robotd.body
from campaigns.fuzz import Target
from firmware_limits.floors import Floors
from firmware_limits.latch import Cause
from robotd.body.calibration import scale_for
from robotd.body.calibration_file import load_calibration
from robotd.body.description import Description
from robotd.body.description_file import load_description
from robotd.body.wheels import Drive
from robotd.common import processes
from robotd.common.errors import SetupError
from robotd.config.load import load_config, load_wiring
from robotd.config.model import Config
from robotd.dispatch import validation
from robotd.dispatch.ports import Rejected
from robotd.envelope.bounds import Envelope
from robotd.envelope.capsule import grant_from_capsule, load_grant, to_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.messages import Pose
from robotd.envelope.robot import Robot
from robotd.gateway import saved_state
from robotd.gateway.catalog import built_in
from sim.harness.files import capsule

_CONFIG = b"""version = 1
robot = "xlerobot"
grant = "grant.json"
local_grant = "grant.json"
calibration = "xlerobot.json"
state_dir = "state"
listen = "[::1]:8900"
allowed_hosts = ["robot.local", "10.0.0.2"]
start_pose = [1, 2, 0.5]
rate_hz = 100
watchdog_ms = 150
[buses]
left = "a"
right = "b"
[body]
mount = "rear"
track_m = 0.3
wheel_radius_m = 0.05
signs = { head_motor_1 = -1 }
arms.left.mount_m = [0, 0.1, 0.8]
[floors]
max_grip_force_n = 10
min_voltage_v = 10
min_joint_margin_deg = 5
"""
_GRANT = b"""[budget]
max_commands = 5
[actuation]
skills = ["move_base"]
approval = ["*"]
bases.base = { floor_area_m = [{ min = 0, max = 4 }, [0, 3]], max_speed_mps = 0.2 }
"""
_BODIES = (
    b'{"arm": "left", "x": 0.2, "y": 0, "z": 2e-1, "wait": false}',
    b'{"joints": {"wrist_roll": -1.5}, "arm": "l\\u0065ft"}',
    b'\xef\xbb\xbf{"vx": 0.1, "omega": 0}',
)


def _numbers(value: object) -> Iterator[float]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    elif isinstance(value, float):
        yield value


def _usable(value: object, type: type) -> None:
    """It holds only finite numbers, and reaches another process unchanged."""
    assert all(map(math.isfinite, _numbers(msgspec.to_builtins(value)))), "a number is not finite"
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=type) == value


def _readable(message: str) -> None:
    assert message.isprintable() and 0 < len(message) < 3000, f"unfit for a log: {message[:500]!r}"


def _loader(path: Path, use: Callable[[], object]) -> Callable[[bytes], bool]:
    def check(data: bytes) -> bool:
        path.write_bytes(data)
        try:
            use()
        except SetupError as error:
            _readable(str(error))
            assert str(path.parent) in str(error), f"no file is named: {error}"
            return False
        return True

    return check


def _calibration(body: Description) -> bytes:
    entry = {"drive_mode": 0, "homing_offset": -436, "range_min": 900, "range_max": 3200}
    return json.dumps({motor.name: {"id": motor.id, **entry} for motor in body.motors}, indent=0).encode()


def config(folder: Path) -> Target:
    (folder / "grant.json").write_text(json.dumps(capsule()))
    (folder / "xlerobot.json").write_bytes(_calibration(load_description("xlerobot")))
    path = folder / "robotd.toml"

    def use() -> None:
        loaded = load_config(path)
        _usable(loaded, Config)
        for name, floor in asdict(Floors()).items():
            value = getattr(loaded.floors, name)
            assert value >= floor if name.startswith("min_") else value <= floor, f"{name} was loosened"
        robot = Robot(loaded)
        assert all(0 <= low <= high <= 4095 for low, high in robot.allowed_ticks.values())
        assert math.isfinite(Envelope(robot, loaded.grant).radius_m)
        try:
            assert load_wiring(path)[1] == loaded.buses
        except SetupError as error:
            raise AssertionError("a config that runs cannot be halted") from error

    check = _loader(path, use)
    # With no slash, escape or tilde, a config can name no file outside the folder.
    return Target(lambda data: check(data.translate(None, b"/\\~")), [_CONFIG])


def grant(folder: Path) -> Target:
    path = folder / "grant"  # with no suffix, the contents choose between JSON and TOML

    def use() -> None:
        loaded = load_grant(path)
        _usable(loaded, Grant)
        assert intersect(loaded, loaded) == loaded
        try:
            again = grant_from_capsule(to_capsule(loaded), loaded.name)
        except SetupError as error:
            raise AssertionError("a grant does not load back") from error
        assert again == msgspec.structs.replace(loaded, not_enforced=())

    stove = {"name": "stove", "frame": "floor", "box_m": [[1, 2], [3, 4], [0, 5]]}
    whole = json.dumps(capsule(keep_out=[stove]) | {"egress": [], "budget": {"wall_clock_secs": 60}})
    return Target(_loader(path, use), [whole.encode(), whole.encode("utf-16"), _GRANT])


def calibration(folder: Path) -> Target:
    path, body = folder / "calibration.json", load_description("lekiwi")

    def use() -> None:
        loaded = load_calibration(path, body)
        for motor in (motor for motor in body.motors if motor.role != "wheel"):
            scale = scale_for(motor, loaded[motor.name])
            assert 0 <= scale.min_tick < scale.max_tick <= 4095
            assert all(scale.to_tick(scale.to_rad(tick)) == tick for tick in (scale.min_tick, scale.max_tick))

    return Target(_loader(path, use), [_calibration(body)])


def description(folder: Path) -> Target:
    path = folder / "robot.toml"

    def use() -> None:
        body = load_description(path)
        _usable(body, Description)
        assert len({m.name for m in body.motors}) == len({(m.bus, m.id) for m in body.motors})
        assert len({m.name for m in body.motors}) == len(body.motors), "two motors share a name or an id"
        assert all(0 <= motor.id < 254 for motor in body.motors)
        if body.base:
            drive = Drive(body.base, body.motors)
            assert math.isclose(drive.to_twist(drive.to_wheels(1, 0, 0))[0], 1, rel_tol=1e-6)

    built_in = sorted((Path(robotd.body.__file__).parent / "robots").glob("*.toml"))
    return Target(_loader(path, use), [file.read_bytes() for file in built_in])


def state(folder: Path) -> Target:
    path, seeds = folder / "runtime.json", []
    pose = Pose(1, 2, 0.5, True, 0.01, 0.02, (100, 4000))
    for cause in (None, Cause("estop", "Stopped.")):
        saved = saved_state.SavedState(
            boot_id=processes.boot_id(),
            state="stopped" if cause else "disabled",
            cause=cause,
            pose=pose,
            driving=False,
        )
        saved_state.save(folder, saved)
        seeds.append(path.read_bytes())

    def check(data: bytes) -> bool:
        path.write_bytes(data)
        cause, pose = saved_state.recall(folder, None)
        _usable(pose, Pose)
        assert cause or json.loads(data.decode(errors="replace"))["state"] == "disabled", "a stop was lost"
        assert min(pose.uncertainty_m, pose.uncertainty_rad) >= 0, "negative doubt would shrink the margins"
        return pose.known

    return Target(check, seeds)


def body(_: Path) -> Target:
    shapes = list(dict.fromkeys(skill.arguments for skill in built_in()))

    def check(data: bytes) -> bool:
        accepted = False
        for shape in (None, *shapes):
            try:
                if shape is None:
                    parsed = validation.parse(data)
                else:
                    arguments = msgspec.to_builtins(validation.validate(parsed, shape, "skill"))
                    assert all(abs(number) <= validation.MAX_MAGNITUDE for number in _numbers(arguments))
                    assert isinstance(parsed, dict) and parsed.keys() <= set(shape.__struct_encode_fields__)
                    accepted = True
            except Rejected as rejected:
                assert rejected.status in (400, 413)
                _readable(rejected.detail)
                if shape is None:
                    break
        return accepted

    return Target(check, _BODIES)
