"""The part of the config that control uses. It is given nothing else."""

from msgspec import Struct

from firmware_limits.floors import Floors
from firmware_limits.profile import POSITION_GAIN, WheelControl
from robotd.body.calibration import MotorCalibration
from robotd.body.description import Description
from robotd.body.zeros import Zero
from robotd.envelope.grant import Grant


class Settings(Struct, frozen=True):
    """The config's `path` and the `buses`' devices are only named in messages."""

    path: str
    description: Description
    calibration: dict[str, MotorCalibration]
    buses: dict[str, str]
    grant: Grant
    rate_hz: int
    watchdog_ms: int
    floors: Floors
    position_gain: int = POSITION_GAIN
    zeros: dict[str, Zero] = {}  # those that were measured
    variants: dict[str, str] = {}  # by motor, where the owner has stated which STS3215 it is
    wheel_control: WheelControl = "speed"


def settings_of(config: Settings) -> Settings:
    """Without all that a whole `Config` adds."""
    return Settings(*(getattr(config, name) for name in Settings.__struct_fields__))
