"""Writing a manifest for a LeRobot checkpoint that has none."""

import re
from pathlib import Path
from typing import Any

from robotd.client.readings import JOINTS
from robotd.common import files
from robotd.features.learning.policies.checkpoint import ACTION, STATE, check_fit, read_checkpoint
from robotd.features.learning.policies.folder import Policy
from robotd.features.learning.policies.manifest import Manifest, save_manifest
from robotd.features.learning.policies.tokenizer import copy_tokenizer, find_tokenizer

_MAX_TASK_CHARS = 500


def describe(folder: Path, dataset: Path, arm: str, degrees: bool, task: str | None) -> Policy:
    """A checkpoint knows its sizes, and only its dataset their names. Raises SetupError or OSError.

    The tokenizer is copied in too, since the computer that trained it has one and the robot may not.
    """
    checkpoint, label = read_checkpoint(folder), files.describe("dataset", dataset)
    info = files.load(dataset / "meta" / "info.json", dict[str, Any], "dataset")
    features = files.convert(info.get("features"), dict[str, dict[str, Any]], f"{label}: features")

    def keys(feature: str) -> list[str]:
        named = features.get(feature, {}).get("names")
        return [_robotd_key(it, arm) for it in files.convert(named, list[str], f"{label}: {feature}'s names")]

    shown = checkpoint.trained or checkpoint.pictures
    document = {
        "version": 1,
        "kind": "lerobot",
        "model": ".",
        "rate_hz": info.get("fps"),
        "observation": keys(STATE) if checkpoint.state_size else [],
        "action": keys(ACTION),
        "description": task or (_only_task(dataset) if checkpoint.tokenizer else ""),
        "units": "degrees" if degrees else "range",
        "cameras": {key: _camera(key, arm) for key in features if checkpoint.input_for(key) in shown},
    }
    manifest = files.convert(document, Manifest, label)
    check_fit(checkpoint, manifest, f"{label} does not fit the checkpoint")
    if checkpoint.tokenizer:
        copy_tokenizer(find_tokenizer(folder, checkpoint.tokenizer), folder)
    save_manifest(folder, manifest)
    return Policy(manifest, bool(checkpoint.tokenizer))


def _robotd_key(key: str, arm: str) -> str:
    """From the keys of a lone arm, of two, or of LeKiwi."""
    found = re.fullmatch(rf"(?:(left|right)_|arm_)?({'|'.join(JOINTS)})\.pos", key)
    return f"{found[1] or arm}_arm_{found[2]}.pos" if found else key


def _camera(key: str, arm: str) -> str:
    name = key.removeprefix("observation.images.").removesuffix("_wrist")
    return arm if name == "wrist" else name


def _only_task(dataset: Path) -> str:
    """Empty if the dataset has several, or they cannot be read. Each run must then be given one."""
    try:
        import pyarrow.parquet as pq

        rows = pq.read_table(dataset / "meta" / "tasks.parquet").to_pylist()
    except (ImportError, OSError, ValueError):
        return ""
    tasks = [value for row in rows for value in row.values() if isinstance(value, str)]
    return tasks[0] if len(tasks) == 1 and len(tasks[0]) <= _MAX_TASK_CHARS else ""
