"""The stop of last resort, carried to the buses with no help from control, and confirmed by reading them.

`firmware_limits.last_resort` decides what is written. This decides when, and for how long.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from firmware_limits import last_resort, registers
from firmware_limits.last_resort import Reading
from firmware_limits.last_resort import Servo as Servo
from robotd.bus.wire import Bus, read_feedback, read_registers
from robotd.guardian.clock import MONOTONIC, Clock

_ROUND_S = 0.01
_PATIENCE_S = 1.0  # longer than a wheel may take to come to rest
_MUTE_ROUNDS = 10
_STILL_ROUNDS = 3


class Round(NamedTuple):
    """What one reading of the buses showed, by name."""

    resting: list[str]
    turning: list[str]  # wheels only
    speeds: dict[str, int]  # likewise


def halt(
    buses: Mapping[str, Bus],
    servos: Sequence[Servo],
    known_wheels: Collection[str] = (),
    each_round: Callable[[Round], None] = lambda _: None,
    clock: Clock = MONOTONIC,
) -> list[str]:
    """Returns the servos that could not be confirmed at rest.

    `known_wheels` are those last known to be set up as wheels, with torque. They are zeroed at once.
    """
    wheels = [servo for servo in servos if servo.name in known_wheels]
    _write(buses, last_resort.zero(wheels))
    settings: dict[Servo, bytes] = {}
    heard: set[Servo] = set()
    still = dict.fromkeys(servos, 0)
    give_up_s = clock.now_s() + _PATIENCE_S
    rounds = 0
    while True:
        rounds += 1
        seen = _read(buses, servos, settings)
        heard |= seen.keys()
        # The first packet may have been swallowed by one that control left torn; a mute wheel may still hear.
        again = [
            wheel
            for wheel in wheels
            if (last_resort.may_be_driven(seen[wheel]) if wheel in seen else rounds <= _MUTE_ROUNDS)
        ]
        _write(buses, last_resort.zero(again))
        settings |= _read_settings(buses, [s for s, it in seen.items() if it.now.torque and not it.settings])
        seen = {servo: Reading(it.now, settings.get(servo)) for servo, it in seen.items()}
        _write(buses, last_resort.stop(seen))
        for servo, reading in seen.items():
            still[servo] = still[servo] + 1 if last_resort.is_at_rest(servo, reading) else 0
        speeds = {servo.name: it.now.speed for servo, it in seen.items() if servo.role == "wheel"}
        each_round(Round([servo.name for servo in seen if still[servo]], _turning(seen), speeds))
        pending = [servo for servo in servos if still[servo] < _STILL_ROUNDS]
        # A whole bus that is silent may only be slow, and wheels that are not known have had no stop yet.
        silent = {name for name, bus in buses.items() if not bus.lost} - {servo.bus for servo in heard}
        only_mute = rounds >= _MUTE_ROUNDS and heard.isdisjoint(pending) and (wheels or not silent)
        if not pending or only_mute or clock.now_s() >= give_up_s:
            break
        clock.wait((), _ROUND_S)
    _write(buses, last_resort.ease({servo: it for servo, it in seen.items() if servo not in pending}))
    return [servo.name for servo in pending]


def open_buses(ports: Mapping[str, int], servos: Sequence[Servo]) -> dict[str, Bus]:
    """A bus without a port is lost from the start, and its servos stay unconfirmed."""
    return {name: Bus(ports.get(name), ids) for name, ids in _ids(servos).items()}


def _turning(seen: Mapping[Servo, Reading]) -> list[str]:
    return [
        servo.name
        for servo, reading in seen.items()
        if servo.role == "wheel"
        and (last_resort.is_moving(reading.now) or last_resort.may_be_driven(reading))
    ]


def _ids(servos: Sequence[Servo]) -> dict[str, list[int]]:
    return {one.bus: sorted(servo.id for servo in servos if servo.bus == one.bus) for one in servos}


def _read(
    buses: Mapping[str, Bus], servos: Sequence[Servo], settings: Mapping[Servo, bytes]
) -> dict[Servo, Reading]:
    found = dict(zip(buses, read_feedback(list(buses.values())), strict=True))
    return {s: Reading(found[s.bus][s.id], settings.get(s)) for s in servos if s.id in found[s.bus]}


def _read_settings(buses: Mapping[str, Bus], servos: Sequence[Servo]) -> dict[Servo, bytes]:
    asked = _ids(servos)
    replies = read_registers({buses[name]: ids for name, ids in asked.items()}, 0, registers.SETTINGS_LENGTH)
    found = dict(zip(asked, replies, strict=True))
    return {servo: found[servo.bus][servo.id] for servo in servos if servo.id in found[servo.bus]}


def _write(buses: Mapping[str, Bus], packets: Mapping[str, bytes]) -> None:
    for name, packet in packets.items():
        buses[name].write(packet)
