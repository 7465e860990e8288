"""What the simulated cameras are, and what can be hung up for them to see. Standard library only."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sim.geometry import CAMERAS, Vector
from sim.layouts import Head

SIZE = (640, 480)
# About two encoder ticks: all that is unknown of a simulated camera's direction.
_ERROR_DEG = 0.2


@dataclass(frozen=True)
class Poster:
    """A PNG file, hung in the floor frame. At zero angles it is upright and faces along +x.

    Pitch -90 lays it flat, face up. Cameras see it, and nothing touches it. One that is `on` a
    body, such as `left_arm_wrist_roll`, is in that body's frame and moves with it.
    """

    image: str
    centre_m: Vector
    size_m: tuple[float, float]
    rpy_deg: Vector = (0.0, 0.0, 0.0)
    on: str | None = None


def calibration(name: str, size: tuple[int, int] = SIZE, head: Head | None = None) -> dict[str, object]:
    """What a faultless `robotd calibrate camera` would write."""
    camera, (width, height) = CAMERAS["head" if name == "head" else "hand"], size
    focal = height / 2 / math.tan(math.radians(camera.fov_deg) / 2)
    return {
        "version": 1,
        "camera": name,
        "width": width,
        "height": height,
        "fx": focal,
        "fy": focal,
        "cx": (width - 1) / 2,
        "cy": (height - 1) / 2,
        "distortion": [0] * 5,
        "mount_m": head.camera_m if head and name == "head" else camera.position_m,
        "mount_rpy_deg": [0, camera.pitch_deg, 0],
        "error_deg": _ERROR_DEG,
    }


def config_tables(folder: Path, sources: Mapping[str, str], size: tuple[int, int], head: Head | None) -> str:
    """Write each camera's calibration into the folder, and return the config's `[cameras]` tables."""
    lines = []
    for name, source in sources.items():
        path = folder / f"camera-{name}.json"
        path.write_text(json.dumps(calibration(name, size, head), indent=1) + "\n")
        # Each part says its own age, and software rendering on a busy machine can take seconds.
        keys = {"source": source, "calibration": str(path), "latency_ms": 0, "timeout_s": 8}
        lines += [
            f"[cameras.{name}]",
            *(f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in keys.items()),
        ]
    return "".join(f"{line}\n" for line in lines)
