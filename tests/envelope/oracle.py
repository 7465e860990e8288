"""Robots to test the envelope on, and what it must answer: every pair measured, nothing remembered."""

import cmath
import json
import math
import tempfile
from pathlib import Path

from msgspec.structs import replace

from robotd.body import kinematics, own_parts, touching
from robotd.body.description_file import load_description
from robotd.body.geometry import rect_box_distance, segment_box_distance, segment_segment_distance
from robotd.body.zeros import Zero
from robotd.config.load import load_config
from robotd.envelope.robot import Robot

# A base with no arm, and one whose only solids are a lopsided box, or a leaning post, beyond its arm's reach.
_WHEELS = """
version = 1
name = "custom"
[base]
bus = "main"
kind = "differential"
motors = [{ name = "l", id = 9 }, { name = "r", id = 10 }]
track_m = 0.4
wheel_radius_m = 0.05
mass_kg = 5
"""
_ARM = '[arms.left]\nbus = "main"\nprefix = "arm_"\nmount_m = [0.1, -0.05, 0.3]\nmount_yaw_deg = 90\n'
_BOX = '[[boxes]]\nname = "tray"\nlow_m = {}\nhigh_m = {}\n'
_POST = '[[posts]]\nname = "boom"\na_m = {}\nb_m = {}\nradius_m = 0.05\n'
_CUSTOM = {
    "bare": _WHEELS,
    "cart": _WHEELS + _BOX.format([-0.2, -0.25, 0], [0.2, 0.25, 0.5]),
    "tail": _WHEELS + _ARM + _BOX.format([-1.2, -0.5, 0], [0.1, 0.1, 0.2]),
    "nose": _WHEELS + _ARM + _BOX.format([-0.1, -0.1, 0], [0.5, 1.2, 0.2]),
    "boom": _WHEELS + _ARM + _POST.format([0.3, 0.1, 0.1], [0.6, 0.8, 0.5]),
    "stay": _WHEELS + _ARM + _POST.format([-0.8, 0.6, 0.5], [0.3, 0.1, 0.1]),
}


def _build(name, text=None):
    with tempfile.TemporaryDirectory() as made:
        folder = Path(made)
        if text := text or _CUSTOM.get(name):
            (folder / "body.toml").write_text(text)
            name = "body.toml"
        body = load_description(name, folder=folder)
        entry = {"drive_mode": 0, "homing_offset": 0, "range_min": 900, "range_max": 3200}
        entries = {m.name: {"id": m.id, **entry} for m in body.motors}
        for arm in body.arms.values():
            entries[arm.motors[5]] |= {"range_min": 1300, "range_max": 2800}
        (folder / "c.json").write_text(json.dumps(entries))
        (folder / "ceiling.json").write_text('{"actuation": {"skills": ["move_arm"]}}')
        buses = "".join(f'buses.{bus} = "{bus}"\n' for bus in body.buses)
        keys = f'robot = "{name}"\ngrant = "ceiling.json"\ncalibration = "c.json"\n'
        (folder / "robotd.toml").write_text(keys + buses)
        return in_doubt(Robot(load_config(folder / "robotd.toml")), (0,) * 5)


def in_doubt(robot, doubts_deg, left_deg=None):
    """With these doubts in each arm's zeros, or those others in the left's."""
    zeros = {
        motor: Zero(2050, doubt_deg, "touches")
        for name, arm in robot.body.arms.items()
        for motor, doubt_deg in zip(arm.motors, (name == "left" and left_deg) or doubts_deg, strict=False)
    }
    zeros |= dict.fromkeys(robot.body.head.motors if robot.body.head else (), Zero(2050, 0, "held by hand"))
    return Robot(replace(robot.config, zeros=zeros))


ROBOTS = {name: _build(name) for name in ("xlerobot", "lekiwi", "so101", "so101-dual", *_CUSTOM)}
ROBOTS["calibrated"] = in_doubt(ROBOTS["so101"], (1,) * 5)
ROBOTS["so101"] = in_doubt(ROBOTS["so101"], (3, 3, 3, 3, 180))
ROBOTS["swept"] = in_doubt(ROBOTS["xlerobot"], (9, 3, 3, 8, 5), left_deg=(3, 8, 3, 3, 180))
ROBOTS["lost"] = in_doubt(ROBOTS["xlerobot"], (30, 3, 3, 3, 180), left_deg=(1,) * 5)
ON_A_POST = _build("post", _WHEELS + _ARM + _POST.format([0.1, 0, 0], [0.1, 0, 0.26]))
BY_A_SHELF = _build(
    "shelf", _WHEELS + _ARM + _BOX.format([0.13, 0, 0.47], [0.2, 0.03, 0.48]).replace("tray", "shelf: top")
)


def radius_m(robot):
    """From the robot's centre to the furthest that any part of it can be."""
    body = robot.body
    reaches = [
        math.hypot(*arm.mount_m[:2]) + 0.55 + robot.doubts[name].wider_m for name, arm in body.arms.items()
    ]
    for box in body.boxes:
        reaches += [math.hypot(a[0], b[1]) for a in (box.low_m, box.high_m) for b in (box.low_m, box.high_m)]
    for post in body.posts:
        reaches += [math.hypot(x, y) + post.radius_m for x, y, _ in (post.a_m, post.b_m)]
    return max(reaches, default=0.0)


def links(robot, name, q):
    return robot.doubts[name].cover(q, robot.body.arms[name].mount_m, robot.body.arms[name].mount_yaw_rad)


def _plinth(body, name):
    return kinematics.base_capsule(body.arms[name].mount_m, body.arms[name].mount_yaw_rad)


def carried_to(capsule, x, y, heading):
    a, b = (complex(x, y) + complex(*capsule[i : i + 2]) * cmath.rect(1, heading) for i in (0, 3))
    return a.real, a.imag, capsule[2], b.real, b.imag, capsule[5], capsule[6]


def _doubt_m(robot, world):
    return world.pose.uncertainty_m + world.pose.uncertainty_rad * radius_m(robot) + world.sweep_m


def _from_box(capsules, box):
    return min((segment_box_distance(capsule, box) - capsule[6] for capsule in capsules), default=math.inf)


def _from_capsules(capsules, others):
    gaps = [segment_segment_distance(a, b) - a[6] - b[6] for a in capsules for b in others]
    return min(gaps, default=math.inf)


def _held(robot, name, q, world, unseen):
    """As a list of one capsule, or of none."""
    if name not in world.loads:
        return []
    load, arm = world.loads[name], robot.body.arms[name]
    capsule = (*load.capsule[:6], load.capsule[6] + unseen * load.unseen_m)
    return robot.doubts[name].capsules(q, arm.mount_m, arm.mount_yaw_rad, [capsule])[6:]


def _into_itself(kind, meetings, margin_m):
    depths = [
        (margin_m - overlap_m - _from_box(capsules, box), f"{kind}:{part}")
        for part, boxes, capsules, overlap_m in meetings
        for box in boxes
    ]
    return {key: depth for depth, key in sorted(depths)}


def arm_breaches(robot, grant, arm, q, world, margin_m=0.02):
    if robot.doubts[arm].lost:
        return {}
    body, touches = robot.body, arm in robot.touches
    world = world if margin_m else world._replace(loads={})
    own, depths, pose = links(robot, arm, q), {}, world.pose
    if arm in grant.arms:
        box, tip = grant.arms[arm].workspace_m, kinematics.tip(q)
        for face, edge in enumerate(box):
            depths[f"workspace:{face}"] = (tip[face % 3] - edge) * (-1 if face < 3 else 1) - 1e-3
    known, most = (_held(robot, arm, q, world, unseen) for unseen in (False, True))
    for held, capsules in (("", own), ("+held", most)):
        carried = [carried_to(link, pose.x, pose.y, pose.heading) for link in capsules]
        for index, zone in enumerate(grant.keep_out):
            gap_m = _from_box(capsules, zone.box_m)
            if zone.frame == "floor":
                gap_m = _from_box(carried, zone.box_m) - _doubt_m(robot, world)
            depths[f"keep_out{held}:{index}"] = margin_m - gap_m
    for solid in body.boxes:
        box, sink_m = solid.low_m + solid.high_m, 0.0
        if solid.touchable and touches and known:
            sink_m = 0.015 + known[0][6] - world.loads[arm].capsule[6]
        shape, _ = touching.at_rest(q, own)
        if solid.touchable:
            shape, _ = touching.on_table(q, body.arms[arm], robot.doubts[arm], touches)
        depths[f"body:{solid.name}"] = -_from_box(shape[1:], box)
        depths[f"body+held:{solid.name}"] = -_from_box(known, box) - sink_m
    for held, capsules in (("", own[1:]), ("+held", known)):
        for post in body.posts:
            depths[f"body{held}:{post.name}"] = -_from_capsules(
                capsules, [(*post.a_m, *post.b_m, post.radius_m)]
            )
    for name in world.arms.keys() - {arm}:
        other = [_plinth(body, name), *links(robot, name, world.arms[name])]
        depths[f"arm:{name}"] = (0.01 if margin_m else 0) - _from_capsules(own, other)
        depths[f"arm+held:{name}"] = -_from_capsules(known, other if robot.doubts[name].lost else other[:4])
        depths[f"other+held:{name}"] = -_from_capsules(
            own[:3], _held(robot, name, world.arms[name], world, False)
        )
    depths |= _into_itself("self", own_parts.meetings(q), 0.005 if margin_m else 0)
    if known:
        depths |= _into_itself("self+held", own_parts.meetings(q, [world.loads[arm].capsule]), 0)
    return {key: depth for key, depth in depths.items() if depth > 0}


def base_breaches(robot, grant, at, world):
    body = robot.body
    capsules = [(*post.a_m, *post.b_m, post.radius_m) for post in body.posts]
    for name, q in world.arms.items():
        capsules += [_plinth(body, name), *links(robot, name, q)]
    carried, depths = [carried_to(capsule, *at) for capsule in capsules], {}
    held = [
        carried_to(it, *at) for name, q in world.arms.items() for it in _held(robot, name, q, world, True)
    ]
    for index, zone in enumerate(grant.keep_out):
        if zone.frame == "floor":
            depths[f"keep_out+held:{index}"] = 0.03 + _doubt_m(robot, world) - _from_box(held, zone.box_m)
            gaps = [rect_box_distance(*at, solid.low_m + solid.high_m, zone.box_m) for solid in body.boxes]
            gap_m = min([_from_box(carried, zone.box_m), *gaps])
            depths[f"keep_out:{index}"] = 0.03 + _doubt_m(robot, world) - gap_m
    return {key: depth for key, depth in depths.items() if depth > 0}
