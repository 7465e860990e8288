"""What the zeros of the joints that carry a camera mean for where it points."""

from math import degrees, hypot

from msgspec.structs import replace

from firmware_limits.latch import Cause
from robotd.common.errors import Refusal
from robotd.envelope.robot import Robot
from robotd.features.cameras.lens import Lens

_SIGMAS = 2.5  # in a zero's doubt, which is a bound


def carried(lens: Lens, robot: Robot, carrier: str) -> Lens:
    """The lens on the arm of this name, or else on the head."""
    arm, head = robot.body.arms.get(carrier), robot.body.head
    motors = arm.motors[:5] if arm else head.motors if head else ()
    try:
        robot.require_trusted(f"{carrier}_arm" if arm else carrier)
        if arm:
            robot.require_roll(carrier, "a wrist camera's pose")
    except Refusal as refusal:
        return replace(lens, denied=Cause(refusal.code, refusal.detail))
    if head and not arm and lens.head_offsets_deg:
        pan, tilt = map(degrees, robot.offsets_rad["head"])
        mount = lens.mount.rezeroed(pan - lens.head_offsets_deg[0], tilt - lens.head_offsets_deg[1])
        return replace(lens, mount=mount, head_offsets_deg=(pan, tilt))
    errors_deg = (robot.zeros[motor].doubt_deg / _SIGMAS for motor in motors)
    return replace(lens, error_deg=hypot(lens.error_deg, *errors_deg))
