"""`robotd calibrate arm`: measure each joint's zero, and store it apart from LeRobot's calibration.

The owner moves the arm. The only thing that is ever written to a servo here is "torque off".
"""

import contextlib
from collections.abc import Mapping, Sequence
from math import degrees, radians
from pathlib import Path
from types import ModuleType

from msgspec.structs import replace

from robotd.body import so101, zeros
from robotd.body.calibration import RAD_PER_TICK
from robotd.body.description import Motor
from robotd.body.vectors import Joints
from robotd.body.zero_fit import Measured
from robotd.body.zeros_file import save_zeros
from robotd.common import features
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.config.load import load_config
from robotd.config.model import Config
from robotd.envelope.robot import Robot
from robotd.setup import guiding, relay
from robotd.setup.chain import Chain
from robotd.setup.diagnosis import require_sound, stale_calibration
from robotd.setup.home import Home
from robotd.setup.owner import Owner, uninterrupted

WAYS = {
    "camera": "Show the head camera a card, which `robotd calibrate card` prints. Good to a few millimetres.",
    "table": "Touch four spots on a table. Needs nothing, but the pan is only as good as your eye.",
}
_METHODS = {"camera": "head camera", "table": "touches"}


def measure_arms(
    home: Home, owner: Owner, arms: Sequence[str] = (), by: str | None = None
) -> dict[str, Measured]:
    """Each arm is stored as soon as it is measured. Raises SetupError."""
    config = load_config(home.config)
    home.require_writable()
    arms = arms or list(config.description.arms)
    for arm in arms:
        _require_measurable(config, arm)
    camera = _camera(config, owner, by)
    owner.say(
        "You move the arm by hand, and robotd only reads it. It takes about two minutes for each arm, and "
        "Ctrl-C ends it at any moment."
    )
    found = {}
    with relay.borrowed(home, owner), contextlib.ExitStack() as stack:
        chains = {bus: stack.enter_context(Chain(path, bus)) for bus, path in config.buses.items()}
        for arm in arms:
            owner.step(_named(config, arm).capitalize())
            try:
                found[arm] = _measure(home, config, owner, chains, arm, camera)
            except SetupError as error:
                again = home.command(
                    f"calibrate arm {arm}" if len(config.description.arms) > 1 else "calibrate arm"
                )
                raise SetupError(
                    f"{error}\nNothing was stored for {_named(config, arm)}. Rest it. To try again: {again}"
                ) from None
            card = "Take the card out. " * bool(camera)
            owner.wait(f"measure.rest.{arm}", f"{card}Fold the arm, and let it rest.")
    owner.say(f"\nThe zeros are in {config.zeros_path}, and robotd uses them from its next start.")
    return found


def _named(config: Config, arm: str) -> str:
    return f"the {arm} arm" if len(config.description.arms) > 1 else "the arm"


def _require_measurable(config: Config, arm: str) -> None:
    robot = config.description
    if arm not in robot.arms:
        raise SetupError(f'{robot.name} has no arm "{printable(arm)}". {suggest(arm, robot.arms)}')
    for fault in zeros.faults(robot, config.calibration, config.zeros):
        if fault.motor in robot.arms[arm].motors[:5] and fault.code != "calibration.zero":
            raise SetupError(f"No zero can mend this arm's calibration. {fault.detail}")


def _camera(config: Config, owner: Owner, by: str | None) -> ModuleType | None:
    """The cameras feature's part in this, if that is the way to go."""
    card = features.part("cameras", "arm_card") if by != "table" and "cameras" in config.features else None
    if card and card.can_watch(config):
        by = by or owner.choose("measure.by", "How do you want to measure?", WAYS, "camera")
        return card if by == "camera" else None
    if by == "camera":
        raise SetupError(
            "`--by camera` needs a camera on a head that turns, and the config has none. Add [cameras.head], "
            "or use `--by table`."
        )
    return None


def _measure(
    home: Home, config: Config, owner: Owner, chains: Mapping[str, Chain], arm: str, camera: ModuleType | None
) -> Measured:
    robot = config.description
    motors = {motor.name: motor for motor in robot.motors}
    *joints, jaw = (motors[name] for name in robot.arms[arm].motors)
    head = [motors[name] for name in robot.head.motors] if camera and robot.head else []
    # The arm starts from its sweep, so that an earlier measurement cannot sway this one.
    origins = zeros.zeros_of(
        robot, config.calibration, {m.name: config.zeros[m.name] for m in head if m.name in config.zeros}
    )

    def read() -> Joints:
        return tuple(
            (chains[m.bus].table(m.id).position - origins[m.name].tick) * m.sign * RAD_PER_TICK
            for m in (*joints, *head)
        )

    if camera:
        with camera.watching(config, arm) as watcher:
            _let_go(config, owner, chains, arm, [*joints, jaw, *head])
            found = guiding.by_camera(owner, arm, read, watcher)
    else:
        _let_go(config, owner, chains, arm, [*joints, jaw])
        found = guiding.by_table(owner, arm, read, tuple(radians(origins[m.name].doubt_deg) for m in joints))
    method = _METHODS["camera" if camera else "table"]
    stored = {}
    for joint, motor in enumerate(joints):
        shift_rad, doubt_deg = found.shift_rad[joint], degrees(found.doubt_rad[joint])
        zero = zeros.zero_at(motor, origins[motor.name].tick, shift_rad, doubt_deg, method)
        link_deg = degrees(found.link_doubt_rad[joint - 1]) if 1 <= joint <= 3 else None
        stored[motor.name] = replace(zero, link_doubt_deg=link_deg)
    with uninterrupted():
        save_zeros(Path(config.zeros_path), stored, config.calibration, home.write)
        _report(owner, found, Robot(load_config(home.config)).doubts[arm].most_m)
    return found


def _let_go(
    config: Config, owner: Owner, chains: Mapping[str, Chain], arm: str, motors: Sequence[Motor]
) -> None:
    tables = {motor: chains[motor.bus].table(motor.id) for motor in motors}
    require_sound(stale_calibration({m: table.offset for m, table in tables.items()}, config.calibration))
    if holding := [motor for motor, table in tables.items() if table.feedback.torque]:
        head = " and the head" * any(motor.role == "head" for motor in holding)
        owner.wait(
            f"measure.release.{arm}",
            f"{_named(config, arm).capitalize()}{head} must go limp now. Take what the gripper holds, and "
            "support the arm.",
        )
        with uninterrupted():
            for motor in holding:
                chains[motor.bus].release(motor.id)


def _report(owner: Owner, found: Measured, most_m: float) -> None:
    rows = [
        f"  {joint:14} {degrees(shift):+15.1f}° {degrees(doubt):13.1f}°"
        for joint, shift, doubt in zip(so101.JOINTS[:5], found.shift_rad, found.doubt_rad, strict=True)
    ]
    owner.say("\n".join(["", f"  {'joint':14} {'true - LeRobot':>16} {'error at most':>14}", *rows]))
    owner.say(
        f"Stored. Expect the gripper about {found.typical_m * 1000:.0f} mm from where robotd thinks it is. "
        f"At full reach, with every joint at its worst, that is {most_m * 1000:.0f} mm.",
        "ok",
    )
