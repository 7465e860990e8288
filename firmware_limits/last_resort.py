"""All that the stop of last resort can write: readings in, at most one packet for each bus out.

It can zero a wheel, hold a joint where it is, and lower effort. It never gives torque, never writes
an effort above the one it read or above the floor, and sends a limp or unread joint nothing.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from firmware_limits import registers, writes
from firmware_limits.floors import MAX_LEAD_TICKS, RUNNING_LEAD_S, Floors
from firmware_limits.motor import FULL_DUTY, variant_of
from firmware_limits.profile import WHEEL_MODE, is_led, stops_at_zero
from firmware_limits.registers import Feedback

_MOST_EFFORT = round(Floors().max_effort_pct * FULL_DUTY / 100)
_SPARE_EFFORT = 120  # above a joint's load: it holds, and a trapped hand can push it away
_RETURN_SPEED = 200  # tick/s
_STILL_SPEED = 50  # tick/s: one step of the servo's speed reading
# Control's goals run only just ahead of a joint and carry its load, so they are the best hold.
# A goal further off than this is another program's.
_FAR_TICKS = MAX_LEAD_TICKS + 30


class Servo(NamedTuple):
    name: str
    bus: str
    id: int
    role: str


class Reading(NamedTuple):
    now: Feedback
    settings: bytes | None  # registers 0 to 39, once they have been read


def zero(known_wheels: Iterable[Servo]) -> dict[str, bytes]:
    """It needs no reading, so that a wheel which can hear but not answer is stopped too."""
    rows = {servo: writes.word(0) for servo in known_wheels if servo.role == "wheel"}
    return _packets(registers.GOAL_SPEED, rows)


def stop(readings: Mapping[Servo, Reading]) -> dict[str, bytes]:
    rows = {servo: row for servo, reading in readings.items() if (row := _command(servo, reading))}
    return _packets(registers.GOAL, rows)


def ease(resting: Mapping[Servo, Reading]) -> dict[str, bytes]:
    """Lower the effort of joints that control left in mid-motion. A gripper's effort is its grip.

    A led wheel is left none, and holds by its gears. If it were pushed, it would drive all the way back.
    """
    rows = {}
    for servo, (now, settings) in resting.items():
        effort = min(now.load + _duty(_SPARE_EFFORT, settings), _duty(_MOST_EFFORT, settings))
        if servo.role == "wheel" and is_led(settings):
            effort = 0
        if servo.role != "gripper" and now.torque and effort < now.effort:
            rows[servo] = writes.word(effort)
    return _packets(registers.EFFORT, rows)


def is_at_rest(servo: Servo, reading: Reading) -> bool:
    """Limp, or else still and with nothing left to be told."""
    now, settings = reading
    return not now.torque or not (settings is None or is_moving(now) or _command(servo, reading))


def is_moving(now: Feedback) -> bool:
    return abs(now.speed) > _STILL_SPEED


def may_be_driven(reading: Reading) -> bool:
    """It has torque and a speed to keep, and is not known to take speed 0 for unlimited."""
    now, settings = reading
    return bool(now.torque and now.goal_speed) and (settings is None or _stops_at_zero(now, settings))


def _stops_at_zero(now: Feedback, settings: bytes) -> bool:
    """A restart since the settings were read has cleared the acceleration."""
    return stops_at_zero(settings) and not (is_led(settings) and not now.acceleration)


def _command(servo: Servo, reading: Reading) -> bytes | None:
    """What, if anything, this servo must be told in order to come to rest."""
    now, settings = reading
    if not now.torque or settings is None:
        return None
    mode, effort = settings[registers.MODE], min(now.effort, _duty(_MOST_EFFORT, settings))
    if mode == WHEEL_MODE or (servo.role == "wheel" and _stops_at_zero(now, settings)):
        goal = now.position % 4096 if mode == WHEEL_MODE else now.goal
        if mode != WHEEL_MODE and _FAR_TICKS < (now.target - now.position) % 4096 < 4096 - _FAR_TICKS:
            effort = 0  # it was pushed away from its target, and speed 0 does not keep it from going back
        return writes.encode_command(goal, 0, effort) if now.goal_speed or is_moving(now) else None
    if servo.role == "wheel":  # it has restarted, and may be a turn from where it reads
        chasing = not mode and effort and (is_moving(now) or now.load > _SPARE_EFFORT)
        return writes.encode_command(now.goal, _RETURN_SPEED, 0) if chasing else None
    low, high = (registers.word_at(settings, address) for address in registers.TRAVEL)
    ahead = now.goal - now.position
    far = _FAR_TICKS + (RUNNING_LEAD_S * abs(now.speed) if ahead * now.speed > 0 else 0)
    heading_far = abs(ahead) > far and (now.speed or now.load > _SPARE_EFFORT)
    if not mode and servo.role != "gripper" and heading_far and low <= now.position <= high:
        return writes.encode_command(now.position, _RETURN_SPEED, effort)
    return None


def _duty(effort: int, settings: bytes | None) -> int:
    """What gives this servo the torque that `effort` gives an STS3215."""
    return effort if settings is None else round(effort * variant_of(settings).duty_share)


def _packets(address: int, rows: Mapping[Servo, bytes]) -> dict[str, bytes]:
    buses: dict[str, dict[int, bytes]] = {}
    for servo, row in rows.items():
        buses.setdefault(servo.bus, {})[servo.id] = row
    return {bus: writes.sync_write(address, own) for bus, own in buses.items()}
