"""A LeRobotDataset's episodes as lessons. It holds no targets, so each is what its episode achieved."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from robotd.body.description import Vec3
from robotd.body.kinematics import tip
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.features.picking.grasps import between_fingers
from sim.learning.expert import pose_of
from sim.learning.tasks import ARM_KEYS, LIFTED_M, Array, Task, full_scale

_STATE, _ACTION, _EPISODE, _FRAME = "observation.state", "action", "episode_index", "frame_index"
_MOST_FRAMES = 5_000_000
_SAME_GRIP = 3.0  # of the gripper's 0 to 100


class _Info(msgspec.Struct):
    total_episodes: Annotated[int, msgspec.Meta(ge=1)]
    total_frames: Annotated[int, msgspec.Meta(ge=1, le=_MOST_FRAMES)]
    features: dict[str, dict[str, Any]]


def lessons(folder: Path, task: Task) -> list[tuple[Array, Array]]:
    """Observations and actions, of each episode that shows the task. Raises SetupError."""
    document = files.load(folder / "meta/info.json", dict[str, Any], "dataset")
    wanted = {key: document[key] for key in _Info.__struct_fields__ if key in document}
    info = files.convert(wanted, _Info, files.describe("dataset", folder))
    try:
        paths = sorted(folder.glob("data/*/*.parquet"))
        table = pa.concat_tables(
            pq.read_table(path, columns=[_STATE, _ACTION, _EPISODE, _FRAME]) for path in paths
        )
        table = table.sort_by([(_EPISODE, "ascending"), (_FRAME, "ascending")])
        states, actions = (
            np.stack(table[name].to_numpy())[:, _columns(info, name, folder)].astype("f")
            for name in (_STATE, _ACTION)
        )
        numbers = table[_EPISODE].to_numpy()
    except (OSError, ValueError, LookupError, TypeError, pa.ArrowException) as error:
        raise SetupError(f"The frames of {folder} cannot be read: {error}. Record them again.") from None
    if not (np.isfinite(states).all() and np.isfinite(actions).all()):
        raise SetupError(f"{folder} has frames that are not numbers. Record them again.")
    found = []
    for number in np.unique(numbers[numbers < info.total_episodes]):
        seen, done = states[numbers == number], actions[numbers == number]
        if target := _achieved(task, seen):
            observations = np.hstack([seen, np.tile(np.array(target, "f"), (len(seen), 1))])
            found.append((observations, ((done - seen) / full_scale(ARM_KEYS)).clip(-1, 1)))
    if sum(len(actions) for _, actions in found) < 2:
        raise SetupError(
            f"No episode of {folder} shows the task. For `lift`, one must end with the left gripper still "
            f"closed, {LIFTED_M:g} m or more above where it closed."
        )
    return found


def _columns(info: _Info, feature: str, folder: Path) -> list[int]:
    names = list(info.features[feature]["names"])
    # A single arm's keys have no prefix.
    for keys in (ARM_KEYS, [key.removeprefix("left_arm_") for key in ARM_KEYS]):
        if set(keys) <= set(names):
            return [names.index(key) for key in keys]
    raise SetupError(f"`{feature}` of {folder} lacks the left arm's joints. Record with that arm.")


def _achieved(task: Task, states: Array) -> Vec3 | None:
    last = pose_of(states[-1].tolist())
    if not task.has_cup:
        return tip(last)
    wider = np.flatnonzero(states[:-1, 5] > states[-1, 5] + _SAME_GRIP)
    if not len(wider):
        return None
    gripping = pose_of(states[wider[-1] + 1].tolist())
    return between_fingers(gripping) if tip(last)[2] - tip(gripping)[2] >= LIFTED_M else None
