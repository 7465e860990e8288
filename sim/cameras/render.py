"""Draw a world from any of its cameras, on a copy of its model."""

import ctypes.util
import importlib
import math
import os
import weakref
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, fromstring, tostring

import cv2
import mujoco
import numpy as np
from numpy.typing import NDArray

from sim.cameras.optics import SIZE, Poster
from sim.errors import SimError
from sim.world.mjcf import add

NO_GL = "The simulator's cameras need a GL library. On Debian or Ubuntu: sudo apt install libosmesa6"
_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}
_NEAREST_M = 0.01
_QUALITY = 90


def backend() -> str:
    """`MUJOCO_GL` chooses between OSMesa and EGL. Raises SimError if there is neither."""
    wanted = os.environ.get("MUJOCO_GL", "").strip().lower()
    if wanted in ("disable", "disabled", "off", "false", "0"):
        raise SimError(f"{NO_GL}, and unset MUJOCO_GL.")
    for name in [wanted] if wanted in _LIBRARIES else _LIBRARIES:
        if ctypes.util.find_library(_LIBRARIES[name]):
            return name
    raise SimError(NO_GL)


class Renderer:
    """`Renderer(rig.world.mjcf).jpeg("head", rig.world.data.qpos)`. Use it from one thread only."""

    def __init__(self, mjcf: str, size: tuple[int, int] = SIZE, posters: Sequence[Poster] = ()) -> None:
        root = fromstring(mjcf)
        for index, poster in enumerate(posters):
            _hang(root, f"poster{index}", poster)
        try:
            self.model = model = mujoco.MjModel.from_xml_string(tostring(root, encoding="unicode"))
        except ValueError as error:
            raise SimError(f"The room cannot be drawn: {error}") from None
        model.vis.global_.offwidth, model.vis.global_.offheight = self.size = size
        # Antialiasing and shadows would each take several times longer than all the rest.
        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        model.vis.quality.numslices, model.vis.quality.numstacks, model.vis.quality.numquads = 20, 8, 1
        model.vis.map.znear = _NEAREST_M / model.stat.extent
        self.names: list[str] = [model.camera(i).name for i in range(model.ncam)]
        self._data = mujoco.MjData(model)
        self._scene = mujoco.MjvScene(model, 1000)
        self._scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = 0
        self._scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0
        self._options = mujoco.MjvOption()
        name = backend()
        os.environ.setdefault("LP_NUM_THREADS", "0")  # Mesa's workers would compete with the daemon
        try:
            self._gl = importlib.import_module(f"mujoco.{name}").GLContext(*size)
            self._gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        except Exception as error:  # PyOpenGL raises whatever its half-loaded library leads to
            raise SimError(f"{NO_GL} ({name} failed: {error})") from None
        self._free = weakref.finalize(self, _free, self._gl, self._context)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)

    def pixels(self, camera: Any, qpos: Sequence[float]) -> NDArray[np.uint8]:
        """Rows of red, green and blue. `camera` is a name, or an `MjvCamera` for an onlooker's view."""
        model, data, (width, height) = self.model, self._data, self.size
        if isinstance(camera, str):
            if camera not in self.names:
                raise SimError(f"there is no camera {camera!r}; choose from {', '.join(self.names)}")
            index, camera = self.names.index(camera), mujoco.MjvCamera()
            camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, index
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        mujoco.mjv_updateScene(
            model, data, self._options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, self._scene
        )
        self._gl.make_current()
        image, area = np.empty((height, width, 3), np.uint8), mujoco.MjrRect(0, 0, width, height)
        mujoco.mjr_render(area, self._scene, self._context)
        mujoco.mjr_readPixels(image, None, area, self._context)
        return np.ascontiguousarray(image[::-1])

    def jpeg(self, camera: str, qpos: Sequence[float]) -> bytes:
        image = cv2.cvtColor(self.pixels(camera, qpos), cv2.COLOR_RGB2BGR)
        return bytes(cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, _QUALITY))[1])

    def close(self) -> None:
        self._free()


def _free(gl: Any, context: Any) -> None:
    """Left to itself, MuJoCo would free the textures in whichever context is current."""
    gl.make_current()
    context.free()
    gl.free()


def _hang(root: Element, name: str, poster: Poster) -> None:
    assets = add(root, "asset")
    world = root.find(f".//body[@name='{poster.on}']") if poster.on else add(root, "worldbody")
    if world is None:
        raise SimError(f"there is no body {poster.on!r} to hang a poster on")
    add(assets, "texture", name=name, type="2d", file=poster.image)
    add(assets, "material", name=name, texture=name, specular=0, emission=0.3)
    angles = [math.radians(angle) for angle in poster.rpy_deg]
    body = add(world, "body", pos=poster.centre_m, euler=angles)
    kind, depth = ("box", 1e-4) if poster.on else ("plane", 1)  # MuJoCo lets no plane move
    size = (poster.size_m[0] / 2, poster.size_m[1] / 2, depth)
    add(body, "geom", type=kind, size=size, xyaxes=(0, 1, 0, 0, 0, 1), material=name)
