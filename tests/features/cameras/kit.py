"""Things to hang in the simulator's room, and a robot that is posed rather than driven."""

import math

import cv2
import numpy as np

from robotd.body.description_file import load_description
from robotd.envelope.messages import Pose
from robotd.features.cameras.frame import Frame, Stance
from robotd.features.cameras.lens import HAND_MOUNT, HEAD_MOUNT, Intrinsics, Lens
from robotd.features.cameras.sheets import marker_cells
from sim.cameras.optics import Poster
from sim.cameras.render import Renderer
from sim.rig import Rig

ROBOT = load_description("xlerobot")
LENSES = {
    "head": Lens(Intrinsics.ideal(640, 480, 70), HEAD_MOUNT, 0.2, True),
    **dict.fromkeys(("left", "right"), Lens(Intrinsics.ideal(640, 480, 80), HAND_MOUNT, 0.2, True)),
}


def poster(path, cells, cell_m, centre_m, rpy_deg, margin=2):
    """`cells` on white paper."""
    paper = np.pad(cells, margin, constant_values=255)
    cv2.imwrite(str(path), cv2.resize(paper, None, fx=16, fy=16, interpolation=cv2.INTER_NEAREST))
    return Poster(str(path), tuple(centre_m), (paper.shape[1] * cell_m, paper.shape[0] * cell_m), rpy_deg)


def marker_poster(folder, marker):
    # A poster's pitch comes after its yaw, as a marker's does.
    angles = (0, -90 if marker.flat else 0, marker.facing_deg)
    return poster(
        folder / f"{marker.id}.png", marker_cells(marker.id), marker.size_m / 7, marker.position_m, angles
    )


class Puppet:
    """Draws at twice the size and averages, as a sensor's pixels do."""

    def __init__(self, posters=(), edit=lambda mjcf: mjcf, robot="xlerobot"):
        self.world = Rig(robot).world
        self.renderer = Renderer(edit(self.world.mjcf), (1280, 960), posters)

    def place(self, x, y, heading):
        self.world.data.joint("cart").qpos[:] = x, y, 0, math.cos(heading / 2), 0, 0, math.sin(heading / 2)

    def turn(self, pan_rad, tilt_rad):
        self.world.set_angle("head_motor_1", pan_rad)
        self.world.set_angle("head_motor_2", tilt_rad)

    def pixels(self, camera="head"):
        large = self.renderer.pixels(camera, self.world.data.qpos)
        return cv2.resize(cv2.cvtColor(large, cv2.COLOR_RGB2BGR), (640, 480), interpolation=cv2.INTER_AREA)


def frame_of(pixels, camera="head", head=(0.0, 0.0), arms=None, base=None, robot=ROBOT):
    stance = Stance(arms or {}, head, base or Pose(), frozenset(), dict.fromkeys(LENSES, (0.0,) * 5))
    jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
    return Frame(camera, jpeg, pixels.shape[1], pixels.shape[0], 0.0, 0.0, stance, LENSES[camera], robot)
