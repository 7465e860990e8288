"""The control process. The guardian starts it, with a `ControlWiring` as its one argument."""

import gc
import json
import signal
import sys
import time

import msgspec

from firmware_limits.latch import Cause
from robotd import wiring
from robotd.control.loop import Loop
from robotd.control.messages import Pose
from robotd.control.robot import Robot
from robotd.control.settings import Settings
from robotd.control.state import initial_state
from robotd.control.tick import Tick


def main() -> None:
    wiring.ignore_terminal_signals()
    given = wiring.ControlWiring(**json.loads(sys.argv[1]))
    robot = Robot(msgspec.msgpack.decode(wiring.read_all(given.config_fd), type=Settings))
    cause = Cause(**given.cause) if given.cause else None
    state = initial_state(
        robot, time.monotonic(), cause, msgspec.convert(given.pose, Pose), given.pose_slack_ticks
    )
    loop = Loop(Tick(robot), state, given, wiring.take_realtime_priority(wiring.CONTROL_PRIORITY))
    signal.signal(signal.SIGTERM, lambda *_: loop.shut_down())
    gc.collect()
    gc.freeze()  # so that a collection has only the last few ticks' objects to look through
    wiring.lock_memory()
    loop.run()


if __name__ == "__main__":
    main()
