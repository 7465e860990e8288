"""The STS3215's register table: addresses, factory values and number formats."""

from typing import Final

MODEL: Final = 3
ID: Final = 5
BAUD: Final = 6
REPLY_DELAY: Final = 7
ACKNOWLEDGE: Final = 8
MIN_POSITION: Final = 9
MAX_POSITION: Final = 11
MAX_TEMPERATURE: Final = 13
MAX_VOLTAGE: Final = 14
MIN_VOLTAGE: Final = 15
BOOT_TORQUE_LIMIT: Final = 16
PHASE: Final = 18
UNLOADING_FAULTS: Final = 19
P_GAIN: Final = 21
D_GAIN: Final = 22
START_FORCE: Final = 24
DEAD_BAND_ABOVE: Final = 26
DEAD_BAND_BELOW: Final = 27
TRIP_CURRENT: Final = 28
GOAL_MULTIPLIER: Final = 30
OFFSET: Final = 31
MODE: Final = 33
OVERLOAD_OUTPUT: Final = 34
OVERLOAD_TIME: Final = 35
OVERLOAD_THRESHOLD: Final = 36
WHEEL_P: Final = 37
OVERCURRENT_TIME: Final = 38
WHEEL_I: Final = 39
TORQUE: Final = 40
ACCELERATION: Final = 41
GOAL: Final = 42
PWM: Final = 44
GOAL_SPEED: Final = 46
TORQUE_LIMIT: Final = 48
LOCK: Final = 55
POSITION: Final = 56
SPEED: Final = 58
VOLTAGE: Final = 62
TEMPERATURE: Final = 63
STATUS: Final = 65
TARGET: Final = 67
FEEDBACK_END: Final = 71
ACCELERATION_CAP: Final = 85

POSITION_MODE, WHEEL_MODE, PWM_MODE, STEP_MODE = range(4)
TORQUE_OFF, TORQUE_ON, TORQUE_DAMP, TORQUE_REZERO = 0, 1, 2, 128
FAULT_VOLTAGE, FAULT_ENCODER, FAULT_HEAT, FAULT_CURRENT, FAULT_OVERLOAD = 1, 2, 4, 8, 32
PHASE_FINE_SPEED, PHASE_ZERO_IS_UNLIMITED, PHASE_MULTI_TURN = 4, 8, 16

BAUD_RATES: Final = dict(enumerate((1_000_000, 500_000, 250_000, 128_000, 115_200, 76_800, 57_600, 38_400)))
TICKS_PER_TURN: Final = 4096
SPEED_STEP: Final = 50
AMPS_PER_COUNT: Final = 0.0065

EEPROM: Final = frozenset((*range(40), ACCELERATION_CAP))
WRITABLE: Final = frozenset((*range(ID, POSITION), ACCELERATION_CAP))
WORDS: Final = frozenset((3, 9, 11, 16, 28, 31, 42, 44, 46, 48, 56, 58, 60, 67, 69))
SIGN_BIT: Final = {31: 11, 42: 15, 44: 10, 46: 15, 56: 15, 58: 15, 60: 10, 67: 15, 69: 15}

# What register 85 holds in the batches that owners have had, and what LeRobot writes there.
BATCH_CAPS: Final = (50, 100, 250)
LEROBOT_CAP: Final = 254

# As dumped from new 12 V units.
_FACTORY: Final = {
    0: 3, 1: 10, 3: 777, 5: 1, 8: 1, 11: 4095, 13: 70, 14: 140, 15: 40, 16: 1000, 18: 12, 19: 44, 20: 47,
    21: 32, 22: 32, 24: 16, 26: 1, 27: 1, 28: 310, 30: 1, 31: 85, 34: 20, 35: 200, 36: 80, 37: 10,
    38: 200, 39: 200, 55: 1,
}  # fmt: skip


def width(address: int) -> int:
    return 2 if address in WORDS else 1


def sign_magnitude(value: int, sign_bit: int) -> int:
    """The raw form of a signed value; one too large for its field saturates."""
    sign = 1 << sign_bit
    if value < 0:
        return (-value if -value < sign else sign - 1) | sign
    return value if value < sign else sign - 1


def encode(address: int, value: int) -> bytes:
    raw = sign_magnitude(value, SIGN_BIT[address]) if address in SIGN_BIT else value
    return raw.to_bytes(width(address), "little")


def decode(address: int, data: bytes | bytearray) -> int:
    raw = int.from_bytes(data, "little")
    if address not in SIGN_BIT:
        return raw
    sign = 1 << SIGN_BIT[address]
    return -(raw & (sign - 1)) if raw & sign else raw & (sign - 1)


def decode_span(address: int, data: bytes) -> dict[int, int]:
    """Split consecutive bytes into {address: value}."""
    values = {}
    while data:
        size = width(address)
        values[address] = decode(address, data[:size])
        address, data = address + size, data[size:]
    return values


def factory_table(overrides: dict[int, int]) -> bytearray:
    """A table long enough for any address and length that a packet can name."""
    table = bytearray(512)
    for address, value in (_FACTORY | overrides).items():
        table[address : address + width(address)] = encode(address, value)
    return table
