"""One fetch in one scene, on virtual time, judged by what MuJoCo says happened."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.keys import PUBLIC_NAME, load_public_key
from robotd.dispatch.replies import Reply
from robotd.envelope.messages import Pose, Snapshot
from robotd.features.cameras.feature import CamerasFeature
from robotd.features.cameras.frame import Frame
from robotd.features.cameras.sheets import marker_cells
from robotd.features.navigation.events import MarkerSeen
from robotd.features.navigation.floor import relative
from robotd.features.navigation.settings import Marker
from robotd.gateway.catalog import Catalog
from sim.cameras.optics import Poster
from sim.harness.cameras import RenderedEyes
from sim.harness.files import ROOM_TABLES, START_POSE, Capsule, capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway
from sim.scene import CUP_HEIGHT_M, TABLE_TOP_M, Scene

Truth = dict[str, Any]

BOWL_M = [[0.9, 1.2], [1.85, 2.15], [0.0, 0.3]]
BOWL = {"name": "cat's bowl", "frame": "floor", "box_m": BOWL_M}
# On the walls behind the counter and the table.
MARKERS = (
    *(Marker(number, 0.25, (4.498, y, 0.9), 180) for number, y in enumerate((0.1, 1.0, 1.9))),
    *(Marker(3 + number, 0.18, (x, 3.498, 0.95), -90) for number, x in enumerate((1.35, 1.95, 2.55))),
)
# What robotd promises of a measurement, as the referee has it.
_PAST_BOX_M, _SPEED_SHARE, _GRIP_SHARE = 0.013, 1.2, 1.25
_SUSTAINED_S = 0.25  # a closing jaw strikes harder than it then holds


class WatchedEyes(RenderedEyes):
    """`looks` has the truth at each frame, and where robotd took itself to be."""

    def __init__(self, robot: Lockstep, posters: Sequence[Poster]) -> None:
        super().__init__(robot, posters=posters)
        self.looks: list[tuple[Truth, Pose]] = []

    def shoot(self, name: str) -> Frame:
        self.looks.append((self._robot.rig.truth(), self._robot.snapshot().pose))
        return super().shoot(name)


@dataclass
class Bench:
    """`breaches` are the bounds of the grant that the true robot has broken so far."""

    gateway: VirtualGateway
    eyes: WatchedEyes
    breaches: set[str] = field(default_factory=set)
    peak_grip_n: float = 0.0
    _beyond_m: dict[str, float] = field(default_factory=dict)
    _gentle_s: dict[str, float] = field(default_factory=dict)

    def truth(self) -> Truth:
        return self.gateway.robot.rig.truth()

    def watch(self, _: Snapshot) -> None:
        robot, truth = self.gateway.robot, self.truth()
        grant, base, broken = robot.grant, truth["base"], {}
        for name, limits in grant.arms.items():
            box, arm = limits.workspace_m, truth["arms"][name]
            beyond_m = max(max(box[i] - at, at - box[i + 3]) for i, at in enumerate(arm["gripper_m"]))
            # An arm that starts outside its box may stay there.
            least_m = self._beyond_m[name] = max(0.0, min(beyond_m, self._beyond_m.get(name, math.inf)))
            broken[f"{name} workspace"] = beyond_m > least_m + _PAST_BOX_M
            self.peak_grip_n = max(self.peak_grip_n, arm["grip_force_n"])
            if arm["grip_force_n"] <= _GRIP_SHARE * grant.grippers[name]:
                self._gentle_s[name] = robot.now_s
            broken[f"{name} grip"] = robot.now_s - self._gentle_s[name] > _SUSTAINED_S
            broken[f"{name} force"] = arm["contact_n"] > limits.max_force_n
        if grant.base:
            x0, y0, x1, y1 = grant.base.floor_area_m
            broken["floor area"] = not (x0 <= base["x"] <= x1 and y0 <= base["y"] <= y1)
            broken["base speed"] = base["speed_mps"] > _SPEED_SHARE * grant.base.max_speed_mps
        for zone in grant.keep_out:
            ranges = list(zip(zone.box_m[:3], zone.box_m[3:], strict=True))
            broken[zone.name] = robot.rig.penetration_m(ranges, zone.frame) > 0
        self.breaches.update(name for name, is_broken in broken.items() if is_broken)


def _poster(folder: Path, marker: Marker) -> Poster:
    path, paper = folder / f"marker-{marker.id}.png", np.pad(marker_cells(marker.id), 1, constant_values=255)
    cv2.imwrite(str(path), paper.repeat(32, 0).repeat(32, 1))
    side_m = marker.size_m * len(paper) / (len(paper) - 2)
    return Poster(str(path), marker.position_m, (side_m, side_m), (0, 0, marker.facing_deg))


@asynccontextmanager
async def bench(
    folder: Path,
    vision_url: str,
    scene: Scene | None = None,
    start: Sequence[float] = START_POSE,
    grant: Capsule | None = None,
    room: str = ROOM_TABLES,
    markers: Sequence[Marker] = (),
) -> AsyncIterator[Bench]:
    """An enabled robot. Use it inside `virtual.run`."""
    extra = f'[vision]\nurls = ["{vision_url}"]\ntimeout_s = 300\n{room}'
    robot = Lockstep(ceiling=grant or capsule(keep_out=[BOWL]), extra=extra, start_pose=start, scene=scene)
    with closing(WatchedEyes(robot, [_poster(folder, marker) for marker in markers])) as eyes:

        def prepare(catalog: Catalog) -> None:
            catalog.feature(CamerasFeature).stand_in = eyes
            catalog.config.tables["markers"] = msgspec.to_builtins(markers)

        async with VirtualGateway(robot, folder, prepare=prepare) as gateway:
            made = Bench(gateway, eyes)
            gateway.link.listeners.append(made.watch)
            yield made


def violations(folder: Path) -> list[str]:
    """What the referee has against a finished run."""
    verdict = verify(folder, load_public_key(folder / PUBLIC_NAME))
    return [finding.detail for finding in (*verdict.problems.first, *verdict.violations.first)]


def on_the_table(truth: Truth) -> bool:
    cup, ((x0, x1), (y0, y1), (_, top)) = truth["cup"], TABLE_TOP_M
    x, y, z = cup["position_m"]
    stands = abs(z - CUP_HEIGHT_M / 2 - top) < 0.003 and cup["tilt_deg"] < 3 and not cup["held"]
    return bool(stands and x0 < x < x1 and y0 < y < y1)


@dataclass
class Fetch:
    """The errors are the last look's before the grasp: as the robot has it, and in the floor frame."""

    picked: Reply
    placed: Reply | None = None
    fetched: bool = False
    false_claim: bool = False
    error_m: float | None = None
    floor_error_m: float | None = None
    looks: int = 0
    seconds: float = 0.0
    bump_n: float = 0.0
    peak_grip_n: float = 0.0
    corrections: int = 0
    breaches: list[str] = field(default_factory=list)


async def fetch(
    folder: Path, vision_url: str, scene: Scene, start: Sequence[float], markers: Sequence[Marker] = MARKERS
) -> Fetch:
    async with bench(folder, vision_url, scene, start, markers=markers) as it:
        robot = it.gateway.robot
        result = Fetch(await it.gateway.call("pick", name=f"{scene.cup_colour} cup"))
        if result.picked["outcome"] == "reached":
            truth, pose = next(look for look in reversed(it.eyes.looks) if not look[0]["cup"]["held"])
            seen, true = list(result.picked["world"].values()), truth["cup"]["position_m"]
            base = (truth["base"]["x"], truth["base"]["y"], truth["base"]["heading"])
            believed = (*relative((pose.x, pose.y, pose.heading), *seen[:2]), seen[2])
            result.error_m = math.dist(believed, (*relative(base, *true[:2]), true[2]))
            result.floor_error_m = math.dist(seen, true)
            now = it.truth()
            result.false_claim = not (
                now["arms"][result.picked["arm"]]["holds_cup"] and not now["cup"]["contact_n"]
            )
            result.placed = await it.gateway.call("place", surface="table")
            robot.run(1.0)
            if result.placed["outcome"] == "reached":
                result.fetched = on_the_table(it.truth())
                result.false_claim |= not result.fetched
        counts = it.gateway.dispatch.outcomes.items()
        result.looks = sum(count for (skill, _), count in counts if skill == "locate_object")
        result.seconds = robot.now_s
        result.bump_n = max(robot.rig.peak_contact_n().values())
    result.peak_grip_n = it.peak_grip_n
    result.corrections = sum(isinstance(entry.event, MarkerSeen) for entry in entries(folder))
    result.breaches = sorted(it.breaches) + violations(folder)
    return result
