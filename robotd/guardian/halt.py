"""The stop of last resort, written straight to the buses with no help from control.

It keeps the rules of any stop: only a servo known to be a wheel is zeroed, a limp or unread joint
is sent nothing, and grippers are left alone. It is confirmed from measured speed.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from firmware_limits import registers, writes
from firmware_limits.floors import MAX_LEAD_TICKS
from firmware_limits.profile import WHEEL_MODE
from firmware_limits.registers import Feedback
from robotd.bus.wire import Bus, read_feedback, read_registers

_ROUND_S = 0.01
_PATIENCE_S = 1.0  # a wheel at full speed is at rest within 0.2 s
_MUTE_ROUNDS = 10
_STILL_ROUNDS = 3
_SPARE_EFFORT = 120  # above a joint's load: it holds, and a trapped hand can push it away
_RETURN_SPEED = 200  # tick/s


class Servo(NamedTuple):
    name: str
    bus: str
    id: int
    role: str


def halt(
    buses: Mapping[str, Bus],
    servos: Sequence[Servo],
    driven: Collection[str] = (),
    each_round: Callable[[list[str]], None] = lambda _: None,
) -> list[str]:
    """Returns the servos that could not be confirmed at rest.

    `driven` names wheels already known to be in wheel mode with torque. They are zeroed at once.
    `each_round` is told which servos have just been read at rest.
    """
    wheels = [servo for servo in servos if servo.name in driven]
    _write(buses, registers.GOAL_SPEED, dict.fromkeys(wheels, writes.word(0)))
    settings: dict[Servo, bytes] = {}
    heard: set[Servo] = set()
    still = dict.fromkeys(servos, 0)
    give_up_s = time.monotonic() + _PATIENCE_S
    rounds = 0
    while True:
        rounds += 1
        readings = dict(zip(buses, read_feedback(list(buses.values())), strict=True))
        seen = {servo: readings[servo.bus][servo.id] for servo in servos if servo.id in readings[servo.bus]}
        heard |= seen.keys()
        # The first packet may have been swallowed by one that control left torn; a mute wheel may still hear.
        again = [
            wheel
            for wheel in wheels
            if (seen[wheel].torque and seen[wheel].goal_speed if wheel in seen else rounds <= _MUTE_ROUNDS)
        ]
        _write(buses, registers.GOAL_SPEED, dict.fromkeys(again, writes.word(0)))
        settings |= _read_settings(buses, [s for s, now in seen.items() if now.torque and s not in settings])
        rows = {servo: _command(servo, now, settings.get(servo)) for servo, now in seen.items()}
        _write(buses, registers.GOAL, {servo: row for servo, row in rows.items() if row})
        for servo, now in seen.items():
            at_rest = not now.torque or (abs(now.speed) <= 50 and not rows[servo] and servo in settings)
            still[servo] = still[servo] + 1 if at_rest else 0
        pending = [servo for servo in servos if still[servo] < _STILL_ROUNDS]
        each_round([servo.name for servo in servos if still[servo]])
        mute_only = rounds >= _MUTE_ROUNDS and not any(servo in heard for servo in pending)
        # A whole bus that is silent may only be slow, and wheels that are not known have had no stop yet.
        unheard = {name for name, bus in buses.items() if not bus.lost} - {servo.bus for servo in heard}
        mute_only &= bool(wheels) or not unheard
        if not pending or mute_only or time.monotonic() > give_up_s:
            break
        time.sleep(_ROUND_S)
    _ease(buses, {servo: now for servo, now in seen.items() if servo not in pending})
    return [servo.name for servo in pending]


def _command(servo: Servo, now: Feedback, settings: bytes | None) -> bytes | None:
    """What, if anything, this servo must be told in order to come to rest."""
    if not now.torque or settings is None:
        return None
    if settings[registers.MODE] == WHEEL_MODE:
        turning = now.goal_speed or abs(now.speed) > 50
        return writes.encode_command(now.position % 4096, 0, now.effort) if turning else None
    # Control's goals run only just ahead of a joint and carry its load, so they are the best hold.
    # A goal further off is another program's.
    low, high = (registers.word_at(settings, address) for address in registers.TRAVEL)
    heading_far = abs(now.goal - now.position) > MAX_LEAD_TICKS + 30 and (
        now.speed or now.load > _SPARE_EFFORT
    )
    if (
        servo.role != "gripper"
        and heading_far
        and low <= now.position <= high
        and not settings[registers.MODE]
    ):
        return writes.encode_command(now.position, _RETURN_SPEED, now.effort)
    return None


def _ease(buses: Mapping[str, Bus], resting: Mapping[Servo, Feedback]) -> None:
    """Lower the effort of joints that control left in mid-motion."""
    rows = {
        servo: writes.word(now.load + _SPARE_EFFORT)
        for servo, now in resting.items()
        if servo.role != "gripper" and now.torque and now.effort > now.load + _SPARE_EFFORT
    }
    _write(buses, registers.EFFORT, rows)


def _read_settings(buses: Mapping[str, Bus], servos: Sequence[Servo]) -> dict[Servo, bytes]:
    asked = {name: [servo.id for servo in servos if servo.bus == name] for name in buses}
    asked = {name: ids for name, ids in asked.items() if ids}
    if not asked:
        return {}
    replies = read_registers({buses[name]: ids for name, ids in asked.items()}, 0, registers.SETTINGS_LENGTH)
    found = dict(zip(asked, replies, strict=True))
    return {servo: found[servo.bus][servo.id] for servo in servos if servo.id in found[servo.bus]}


def _write(buses: Mapping[str, Bus], address: int, rows: Mapping[Servo, bytes]) -> None:
    for name, bus in buses.items():
        if own := {servo.id: row for servo, row in rows.items() if servo.bus == name}:
            bus.write(writes.sync_write(address, own))


def open_buses(ports: Mapping[str, int], servos: Sequence[Servo]) -> dict[str, Bus]:
    """A bus without a port is lost from the start, and its servos stay unconfirmed."""
    names = dict.fromkeys(servo.bus for servo in servos)
    return {name: Bus(ports.get(name), sorted(s.id for s in servos if s.bus == name)) for name in names}
