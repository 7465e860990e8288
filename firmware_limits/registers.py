"""The STS3215 registers that robotd reads on every tick, and those it moves a servo with."""

import struct
from typing import NamedTuple

SETTINGS_LENGTH = 40  # registers 0 to 39 are EEPROM
MODEL, MAX_VOLTAGE, MIN_VOLTAGE, POWER_UP_EFFORT, PHASE, OFFSET, MODE = 3, 14, 15, 16, 18, 31, 33
TRAVEL = (9, 11)
MULTI_TURN = 0x10  # a bit of `PHASE`
TORQUE, ACCELERATION, GOAL, GOAL_SPEED, EFFORT, LOCK = 40, 41, 42, 46, 48, 55
FEEDBACK_LENGTH = 31  # registers 40 to 70
BROADCAST, SYNC_WRITE = 0xFE, 0x83

_REPLY = struct.Struct("<2xBxB BBH2xHH6xHHHBBxBxHH x")  # id and status byte, registers, checksum
_FAULTS = {1: "voltage", 2: "encoder", 4: "heat", 8: "current", 32: "overload"}
AMPS_PER_UNIT = 0.0065


class Feedback(NamedTuple):
    torque: int
    acceleration: int
    goal: int
    goal_speed: int
    effort: int
    position: int
    speed: int
    load: int  # size of the duty, in 0.1%; nobody has confirmed what its sign bit means
    voltage_dv: int
    temperature_c: int
    status: int
    target: int  # where the servo's own ramp has got to
    current: int


def decode_feedback(reply: bytes) -> Feedback:
    """From a reply's status byte and data, which ends with registers 40 to 70."""
    return decode_replies(bytes(4) + reply[:1] + reply[-FEEDBACK_LENGTH:] + bytes(1))[0]


def decode_replies(data: bytes) -> dict[int, Feedback]:
    """By id, from whole and sound replies of registers 40 to 70."""
    readings = {}
    new = tuple.__new__  # half the cost of the class's own constructor
    for row in _REPLY.iter_unpack(data):
        i, flags, torque, accel, goal, aim, effort, at, speed, load, volts, heat, status, target, amps = row
        if (goal | aim | at | speed | target) > 0x7FFF:
            goal = goal if goal < 0x8000 else 0x8000 - goal
            aim = aim if aim < 0x8000 else 0x8000 - aim
            at = at if at < 0x8000 else 0x8000 - at
            speed = speed if speed < 0x8000 else 0x8000 - speed
            target = target if target < 0x8000 else 0x8000 - target
        load, status, amps = load & 0x3FF, status | flags, amps & 0x7FFF
        readings[i] = new(
            Feedback, (torque, accel, goal, aim, effort, at, speed, load, volts, heat, status, target, amps)
        )
    return readings


def to_signed(word: int, sign_bit: int) -> int:
    """Negatives carry a sign bit; they are not two's complement."""
    return -(word & ((1 << sign_bit) - 1)) if word >> sign_bit & 1 else word


def word_at(settings: bytes, address: int) -> int:
    return settings[address] | settings[address + 1] << 8


def homing_offset(settings: bytes) -> int:
    return to_signed(word_at(settings, OFFSET), 11)


def fault_names(status: int) -> tuple[str, ...]:
    return tuple(_FAULTS.get(1 << bit, f"bit {bit}") for bit in range(8) if status >> bit & 1)
