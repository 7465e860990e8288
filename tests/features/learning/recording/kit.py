"""Making and reading small datasets."""

import json

import cv2
import numpy as np
import pyarrow.parquet as pq

from robotd.features.learning.recording.dataset import Episode
from robotd.features.learning.recording.messages import Begin, End, Row

PAN, GRIPPER = "left_arm_shoulder_pan.pos", "left_arm_gripper.pos"


def record(folder, task, values, fps=10):
    """Each value is a frame's pan, and how red its picture is."""
    with Episode(Begin(str(folder), "so101", task, fps, (PAN, GRIPPER), {"head": (33, 24)}, 0)) as episode:
        for value in values:
            picture = np.full((24, 33, 3), (0, 0, value), np.uint8)
            episode.add(Row([value, 0], [value + 1, 0], [cv2.imencode(".jpg", picture)[1].tobytes()]))
        return episode.save(End("1:a", f"9:{task}{values[0]}"), lambda: None)


def stored(folder, name):
    return json.loads((folder / f"meta/{name}.json").read_text())


def rows_of(folder, part="data"):
    return pq.read_table(sorted(map(str, folder.glob(f"{part}/*/*.parquet")))).to_pydict()
