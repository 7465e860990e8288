"""What a recording holds, in format 1.

The metadata and the channels are fixed for good: a later release may add a field with a default,
and nothing else. The replay attachment is the tick's own business and changes with it, so nothing
but replay may depend on it.
"""

import platform
from typing import Annotated

from msgspec import Meta, Raw, Struct

from firmware_limits.floors import Floors
from firmware_limits.profile import WheelControl
from robotd.body.calibration import MotorCalibration
from robotd.body.description import Description
from robotd.body.zeros import Zero
from robotd.envelope.grant import Grant

FORMAT = 1
METADATA, ATTACHMENT = "robotd.flight", "replay.msgpack.zlib"
SERVOS, TICK, EVENTS = "/servos", "/tick", "/events"


def this_platform() -> str:
    """What decides the last bit of a sine or a sum."""
    return f"{platform.machine()}, Python {'.'.join(platform.python_version_tuple()[:2])}"


class About(Struct):
    """MCAP keeps every value as text."""

    format: int
    robotd: str
    platform: str
    robot: str
    code: str
    detail: str
    stopped_ns: Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]


class ServoRow(Struct):
    """One servo's reply on one tick, before any check. Angles are the calibrated ones; a wheel's is raw."""

    position_deg: float
    goal_deg: float
    speed_dps: float
    goal_speed_dps: float
    load_pct: float
    effort_limit_pct: float
    voltage_v: float
    current_a: float
    temperature_c: int
    torque: bool
    status: int


class TickRow(Struct):
    """One step. It is not `full` if a stop woke the loop between two ticks."""

    state: str
    full: bool
    since_full_ms: float
    x_m: float
    y_m: float
    heading_rad: float
    written: Annotated[str, Meta(description="The packet for each bus, as bus=hex.")]


class Event(Struct):
    """Something that the tick was told, or answered."""

    kind: str
    text: str
    id: Annotated[str, Meta(description="Shared by a request and its result.")] = ""
    code: str = ""


class Setup(Struct):
    """The parts of the config that the tick reads. They are named one by one to keep any secret out."""

    description: Description
    calibration: dict[str, MotorCalibration]
    grant: Grant
    rate_hz: int
    watchdog_ms: int
    floors: Floors
    position_gain: int = 32  # what it was before it could be set
    zeros: dict[str, Zero] = {}
    variants: dict[str, str] = {}
    wheel_control: WheelControl = "speed"


class Tape(Struct):
    """Each record is a kind from `robotd.envelope.ring` and its payload. The first is an opening."""

    setup: Setup
    stopped_s: float
    records: list[tuple[int, Raw]]
