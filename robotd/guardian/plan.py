"""All that the guardian is told. `robotd run` validates the config, so the guardian need not be able to."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Plan:
    config_fd: int
    buses: dict[str, str]
    servos: list[tuple[str, str, int, str]]  # name, bus, id, role
    host: str
    port: int
    watchdog_s: float
    cause: dict[str, str] | None
    pose: dict[str, Any]
    state_dir: str
    chip: str
    stop_button: int | None
    heartbeat: int | None
