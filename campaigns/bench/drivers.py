"""One bus cycle as each driver does it: read the servos, then write their goals.

This runs in the peers' environment, robotd's own cycle included, so all share one interpreter.
Each cycle returns the position of every servo that it got a reading from.
"""

import contextlib
import os
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import rustypot
import scservo_sdk as sdk
from lerobot.motors import Motor, MotorCalibration, MotorNormMode
from lerobot.motors.feetech import FeetechMotorsBus

from firmware_limits import registers, writes
from robotd.bus.port import BAUD, open_port
from robotd.bus.wire import Bus, read_feedback

Calibration = Mapping[str, Mapping[str, int]]  # of one bus's motors, as in LeRobot's file
Cycle = Callable[[int], Mapping[Any, float]]

_SPEED, _EFFORT = 1000, 500
_START, _LENGTH = registers.TORQUE, registers.FEEDBACK_LENGTH
# The peers that can read a block get the cheapest decoding there is, with no signs and no names.
_BLOCK = struct.Struct("<BBH2xHH6xHHHBBxBxHH")
_POSITION = 5
_ROW = struct.Struct("<HHHH")
# All of robotd's fields but register 67, which LeRobot has no name for.
_LEROBOT_FIELDS = (
    *("Torque_Enable", "Acceleration", "Goal_Position", "Goal_Velocity", "Torque_Limit", "Present_Velocity"),
    *("Present_Load", "Present_Voltage", "Present_Temperature", "Status", "Present_Current"),
)
_RUSTYPOT_TIMEOUT_S = 0.02


def _ids(motors: Calibration) -> list[int]:
    return [motor["id"] for motor in motors.values()]


def remove_reply_delay(path: str, motors: Calibration) -> None:
    """As robotd and LeRobot both do before they drive."""
    fd = open_port("bench", path, share=True)
    Bus(fd, _ids(motors)).write(writes.sync_write(7, dict.fromkeys(_ids(motors), b"\0")))
    os.close(fd)


@contextlib.contextmanager
def robotd(path: str, motors: Calibration) -> Iterator[Cycle]:
    ids = _ids(motors)
    bus = Bus(open_port("bench", path, share=True), ids)

    def cycle(goal: int) -> dict[int, float]:
        (readings,) = read_feedback([bus])
        rows = {i: writes.encode_command(goal, _SPEED, _EFFORT) for i in ids}
        bus.write(writes.sync_write(registers.GOAL, rows))
        return {i: reading.position for i, reading in readings.items()}

    with contextlib.closing(os.fdopen(bus.fd, "rb", 0)):
        yield cycle


@contextlib.contextmanager
def feetech_sdk(path: str, motors: Calibration) -> Iterator[Cycle]:
    ids = _ids(motors)
    port, handler = sdk.PortHandler(path), sdk.PacketHandler(0)
    port.openPort()
    reader = sdk.GroupSyncRead(port, handler, _START, _LENGTH)
    writer = sdk.GroupSyncWrite(port, handler, registers.GOAL, _ROW.size)
    for i in ids:
        reader.addParam(i)
        writer.addParam(i, bytes(_ROW.size))

    def cycle(goal: int) -> dict[int, float]:
        # After a failure, its table mixes new readings with old ones and does not say which is which.
        blocks = reader.data_dict if reader.txRxPacket() == sdk.COMM_SUCCESS else {}
        for i in ids:
            writer.changeParam(i, _ROW.pack(goal, 0, _SPEED, _EFFORT))
        writer.txPacket()
        return {i: _BLOCK.unpack(bytes(block))[_POSITION] for i, block in blocks.items()}

    try:
        yield cycle
    finally:
        port.closePort()


@contextlib.contextmanager
def rusty(path: str, motors: Calibration) -> Iterator[Cycle]:
    ids = _ids(motors)
    bus = rustypot.Sts3215PyController(path, BAUD, _RUSTYPOT_TIMEOUT_S)

    def cycle(goal: int) -> dict[int, float]:
        try:
            blocks = bus.sync_read_raw_data(ids, _START, _LENGTH)
        except RuntimeError:
            blocks = []
        bus.sync_write_raw_data(ids, registers.GOAL, [_ROW.pack(goal, 0, _SPEED, _EFFORT) for _ in ids])
        return {i: _BLOCK.unpack(block)[_POSITION] for i, block in zip(ids, blocks, strict=False)}

    with contextlib.closing(bus):
        yield cycle


@contextlib.contextmanager
def _lerobot_bus(path: str, motors: Calibration) -> Iterator[Any]:
    bus = FeetechMotorsBus(
        path,
        {name: Motor(motor["id"], "sts3215", MotorNormMode.DEGREES) for name, motor in motors.items()},
        {name: MotorCalibration(**motor) for name, motor in motors.items()},
    )
    bus.connect(handshake=False)
    try:
        yield bus
    finally:
        bus.disconnect(disable_torque=False)


@contextlib.contextmanager
def lerobot(path: str, motors: Calibration) -> Iterator[Cycle]:
    """Its interface reads and writes one register at a time."""
    with _lerobot_bus(path, motors) as bus:

        def cycle(goal: int) -> dict[str, float]:
            try:
                positions: dict[str, float] = bus.sync_read("Present_Position", normalize=False)
                for field in _LEROBOT_FIELDS:
                    bus.sync_read(field, normalize=False)
            except ConnectionError:
                positions = {}
            for field, value in ("Torque_Limit", _EFFORT), ("Goal_Velocity", _SPEED), ("Goal_Position", goal):
                bus.sync_write(field, dict.fromkeys(motors, value), normalize=False)
            return positions

        yield cycle


@contextlib.contextmanager
def lerobot_positions(path: str, motors: Calibration) -> Iterator[Cycle]:
    """What a LeRobot robot does in `get_observation` and `send_action`, and nothing more."""
    with _lerobot_bus(path, motors) as bus:

        def cycle(_: int) -> dict[str, float]:
            try:
                positions: dict[str, float] = bus.sync_read("Present_Position")
            except ConnectionError:
                return {}
            bus.sync_write("Goal_Position", positions)
            return positions

        yield cycle


DRIVERS = {
    "robotd": robotd,
    "feetech-servo-sdk": feetech_sdk,
    "rustypot": rusty,
    "lerobot": lerobot,
    "positions": lerobot_positions,
}
