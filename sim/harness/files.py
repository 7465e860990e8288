"""The config and grants that put robotd in the simulator's room."""

import json
import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from robotd.body.calibration import MotorCalibration
from robotd.body.zeros import Zero
from robotd.body.zeros_file import ZEROS, save_zeros
from sim.layouts import LAYOUTS, Layout
from sim.scene import COUNTER_M, TABLE_TOP_M

Capsule = dict[str, Any]

START_POSE = (1.0, 1.0, 0.0)
BRISK: dict[str, Any] = {"arm_mps": 0.8, "joint_dps": 220}  # for `capsule`: the ready grant `teleop`'s speeds
ROOM_TABLES = f"""
[surfaces.counter]
area_m = {json.dumps(COUNTER_M[:2])}
height_m = {COUNTER_M[2][1]}
sides = ["-x"]

[surfaces.table]
area_m = {json.dumps(TABLE_TOP_M[:2])}
height_m = {TABLE_TOP_M[2][1]}
sides = ["-y"]

[places]
start = {list(START_POSE)}
counter = [2.0, 1.0, 0.0]
table = [2.0, 2.0, 1.5708]
fridge = [0.45, 2.05, 3.1416]
"""


def capsule(
    skills: Sequence[str] = ("*",),
    *,
    force_n: float = 15,
    grip_n: float = 15,
    arm_mps: float = 0.25,
    joint_dps: float | None = None,
    base_mps: float = 0.5,
    workspace_m: Sequence[Sequence[float]] = ((0.05, 0.47), (-0.35, 0.35), (-0.04, 0.5)),
    keep_out: Sequence[Mapping[str, Any]] = (),
) -> Capsule:
    """A grant for every limb, over the room's whole floor."""
    arm = {"workspace_m": workspace_m, "max_velocity_mps": arm_mps, "max_force_n": force_n}
    arm |= {"max_joint_speed_dps": joint_dps} if joint_dps else {}
    actuation = {
        "skills": skills,
        "arms": dict.fromkeys(("left", "right"), arm),
        "grippers": {side: {"max_grip_force_n": grip_n} for side in ("left", "right")},
        "bases": {"base": {"floor_area_m": [[0, 4], [0, 3]], "max_speed_mps": base_mps}},
        "head": {"pan_deg": [-80, 80], "tilt_deg": [-25, 70], "max_speed_dps": 60},
        "keep_out": keep_out,
    }
    plain: Capsule = json.loads(json.dumps({"version": 1, "actuation": actuation}))
    return plain


def _fit(grant: Capsule, robot: str) -> Capsule:
    """Leave out the limbs that this robot lacks, each of which would be a warning."""
    actuation = dict(grant.get("actuation", {}))
    if not robot.startswith("xlerobot"):
        actuation.pop("head", None)
    if robot.startswith("so101"):
        actuation.pop("bases", None)
    if robot in ("so101", "lekiwi"):
        for key in {"arms", "grippers"} & actuation.keys():
            actuation[key] = {side: limb for side, limb in actuation[key].items() if side == "left"}
    return grant | {"actuation": actuation}


def _with_body(extra: str, layout: Layout) -> str:
    """State the wheels and the way that the arms face, wherever `extra` does not."""
    body = {"wheel_radius_m": layout.wheel_radius_m} if layout.wheels else {}
    if len(layout.wheels) == 2:
        body["track_m"] = layout.track_m
    body |= {
        f"arms.{arm.side}.mount_yaw_deg": math.degrees(arm.yaw_rad) for arm in layout.arms if arm.yaw_rad
    }
    try:
        stated = tomllib.loads(extra).get("body", {})
    except tomllib.TOMLDecodeError:
        return extra  # for the daemon to refuse
    lines = [f"{key} = {value}\n" for key, value in body.items() if key not in stated]
    if re.search(r"^body\.", extra, re.MULTILINE):
        return "".join(f"body.{line}" for line in lines) + extra
    before, _, after = extra.partition("[body]\n")
    return f"{before}\n[body]\n{''.join(lines)}{after}" if lines else extra


def _write_zeros(path: Path, layout: Layout) -> None:
    """As calibration would leave them: a little off, and saying so."""
    calibration = {joint.name: MotorCalibration(**joint.calibration()) for joint in layout.joints}
    ticks = {name: tick for name, tick in layout.measured_zeros().items() if not name.endswith("gripper")}
    zeros = {name: Zero(tick, layout.residual_deg, "simulated") for name, tick in ticks.items()}
    save_zeros(path, zeros, calibration, Path.write_text)


def write_config(
    folder: Path,
    ports: Mapping[str, Path | str],
    calibration: Path,
    *,
    robot: str = "xlerobot",
    port: int = 8900,
    state_dir: Path | None = None,
    start_pose: Sequence[float] | None = START_POSE,
    ceiling: Capsule | None = None,
    local: Capsule | None = None,
    extra: str = "",
    layout: Layout | None = None,
    zeros: bool = True,
) -> Path:
    """Write robotd.toml and its grants. `extra` is more TOML: top-level keys, then tables.

    `layout` is the simulated robot's, if it is not as drawn. With `zeros`, its zeros have been measured.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if layout := layout or LAYOUTS.get(robot):
        extra = _with_body(extra, layout)
        if zeros:
            _write_zeros(folder / ZEROS, layout)
    settings: dict[str, object] = {
        "robot": robot,
        "listen": f"127.0.0.1:{port}",
        "state_dir": str(state_dir or "state"),
        "calibration": str(calibration),
    }
    for key, name, grant in (("grant", "ceiling", ceiling or capsule()), ("local_grant", "local", local)):
        if grant is not None:
            (folder / f"{name}.json").write_text(json.dumps(_fit(grant, robot), indent=1) + "\n")
            settings[key] = f"{name}.json"
    if "wheel_control" not in extra and not robot.startswith("so101"):
        settings["wheel_control"] = "lead"
    if start_pose and not robot.startswith("so101"):
        settings["start_pose"] = list(start_pose)
    lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()]
    lines += [extra, "[buses]"]
    lines += [f"{bus} = {json.dumps(str(path), ensure_ascii=False)}" for bus, path in ports.items()]
    path = folder / "robotd.toml"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path
