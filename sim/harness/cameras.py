"""Cameras for a lockstep run: each frame is drawn when it is asked for, and takes no virtual time."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from robotd.features.cameras.frame import Frame, Stance
from robotd.features.cameras.service import no_such_camera
from robotd.features.cameras.settings import CameraTable, load_cameras
from sim.cameras.optics import SIZE, Poster, config_tables
from sim.cameras.render import Renderer
from sim.harness.lockstep import Lockstep


class RenderedEyes:
    """Stands in for the gateway's `Cameras`. Raises SimError where there is no GL library."""

    def __init__(self, robot: Lockstep, size: tuple[int, int] = SIZE, posters: Sequence[Poster] = ()) -> None:
        self._robot = robot
        self.renderer = Renderer(robot.rig.world.mjcf, size, posters)
        with tempfile.TemporaryDirectory() as folder:
            sources = {name: name for name in self.renderer.names}
            config_tables(Path(folder), sources, size, robot.rig.layout.head)
            tables = {name: CameraTable(name, calibration=f"camera-{name}.json") for name in sources}
            self.settings = load_cameras(
                tables, robot.config.description, lambda _, text: Path(folder, text), "the simulator"
            )

    def shoot(self, name: str) -> Frame:
        if name not in self.settings:
            raise no_such_camera(name, self.settings)
        robot, lens = self._robot, self.settings[name].lens
        jpeg, stance = self.renderer.jpeg(name, robot.rig.world.data.qpos), Stance.of(robot.snapshot())
        return Frame(
            name, jpeg, *self.renderer.size, robot.now_s, 0.0, stance, lens, robot.config.description
        )

    async def frame(self, name: str, max_age_s: float = 0.0) -> Frame:
        return self.shoot(name)

    def close(self) -> None:
        self.renderer.close()
