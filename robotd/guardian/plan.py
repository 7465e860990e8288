"""All that the guardian is told. `robotd run` validates the config, so the guardian need not be able to."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plan:
    config_path: str
    config_fd: int  # the whole config, for the gateway
    settings_fd: int  # the part of it that control is given
    buses: dict[str, str]
    servos: list[tuple[str, str, int, str]]  # name, bus, id, role
    host: str
    port: int
    watchdog_s: float
    cause: dict[str, str] | None
    pose: dict[str, Any]
    state_dir: str
    pose_lost_path: str  # made to exist, it tells the next daemon that its pose is unknown
    chip: str
    stop_button: int | None
    heartbeat: int | None
