"""The control process. The guardian starts it, with a `ControlWiring` as its one argument."""

import gc
import json
import signal
import sys
import time

import msgspec

from firmware_limits.latch import Cause
from robotd.common import processes
from robotd.control.loop import Loop
from robotd.control.state import initial_state
from robotd.control.tick import Tick
from robotd.envelope.messages import Pose
from robotd.envelope.robot import Robot
from robotd.envelope.settings import Settings


def main() -> None:
    processes.ignore_terminal_signals()
    given = processes.ControlWiring(**json.loads(sys.argv[1]))
    robot = Robot(msgspec.msgpack.decode(processes.read_all(given.config_fd), type=Settings))
    cause = Cause(**given.cause) if given.cause else None
    state = initial_state(
        robot, time.monotonic(), cause, msgspec.convert(given.pose, Pose), given.pose_slack_ticks
    )
    loop = Loop(Tick(robot), state, given, processes.take_realtime_priority(processes.CONTROL_PRIORITY))
    signal.signal(signal.SIGTERM, lambda *_: loop.shut_down())
    gc.collect()
    gc.freeze()  # so that a collection has only the last few ticks' objects to look through
    processes.lock_memory()
    loop.run()


if __name__ == "__main__":
    main()
