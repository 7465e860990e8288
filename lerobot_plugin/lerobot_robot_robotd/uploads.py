"""LeRobot uploads what it records, publicly, unless it is told not to. With this robot it must be told to."""

import inspect
import logging
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import Path

import yaml
from lerobot.configs import parser
from lerobot.configs.dataset import DatasetRecordConfig

_log = logging.getLogger(__name__)


def keep_local_unless_asked(robot_config: object) -> None:
    """Turns off the upload of the command that is making this robot, unless its user chose one."""
    for dataset in _datasets_beside(robot_config):
        if dataset.push_to_hub and not _asked():
            dataset.push_to_hub = False
            _log.warning(
                "This dataset stays on this computer. To upload it to the Hugging Face Hub, add "
                "--dataset.push_to_hub=true, and --dataset.private=true unless everyone may see it."
            )


def _datasets_beside(robot_config: object) -> Iterator[DatasetRecordConfig]:
    """LeRobot hands a robot only its own part of a command's config, so the whole is sought on the stack."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        for whole in filter(is_dataclass, list(frame.f_locals.values())):
            dataset = getattr(whole, "dataset", None)
            if isinstance(dataset, DatasetRecordConfig) and getattr(whole, "robot", None) is robot_config:
                yield dataset


def _asked() -> bool:
    """On the command line, or in a config file that it names."""
    whole, own = _file("config_path"), _file("dataset")
    in_whole = isinstance(whole.get("dataset"), dict) and "push_to_hub" in whole["dataset"]
    return parser.parse_arg("dataset.push_to_hub") is not None or in_whole or "push_to_hub" in own


def _file(flag: str) -> dict[str, dict[str, object]]:
    """JSON is YAML too. A file that cannot be read asks for nothing."""
    try:
        found = yaml.safe_load(Path(parser.parse_arg(flag) or "").read_text())
    except (OSError, ValueError, yaml.YAMLError):
        return {}
    return found if isinstance(found, dict) else {}
