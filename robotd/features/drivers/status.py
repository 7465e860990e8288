"""How a driver stands, as `/state` tells it."""

from typing import Literal

from msgspec import Struct

from firmware_limits.latch import Cause


class DriverStatus(Struct, frozen=True):
    """`unconfirmed` is true from a failure, or a stop that it could not confirm, until it confirms one."""

    driver: str
    version: str
    state: Literal["starting", "ready", "failed"]
    mock: bool
    confined: bool | None
    pid: int | None
    busy: str | None
    restarts: int
    unconfirmed: bool
    problem: Cause | None
