"""How fast callers fill the trail, through the three real processes: `python -m campaigns.trail_rates`."""

import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from robotd.client import Client
from robotd.config.model import TRAIL_CAP_MIB
from robotd.trail import lines
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import capsule

SECONDS = 20.0
_JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")


def _measure(daemon: Daemon, label: str, rate_hz: float, act: Callable[[float], object]) -> None:
    def size() -> int:
        return sum(path.stat().st_size for path in lines.segments(daemon.state_dir / "trail"))

    began_s, before, count = time.monotonic(), size(), 0
    while (elapsed_s := time.monotonic() - began_s) < SECONDS:
        act(elapsed_s)
        count += 1
        time.sleep(max(0.0, began_s + count / rate_hz - time.monotonic()))
    rate = (size() - before) / elapsed_s
    day_mib = rate * 86400 / (1 << 20)
    print(
        f"{label}, at {count / elapsed_s:.0f} Hz: {rate:.0f} bytes a second, {day_mib:.0f} MiB a day, "
        f"{day_mib / TRAIL_CAP_MIB:.0%} of the default cap"
    )


def _stream(daemon: Daemon, label: str, keep_out: list[dict[str, object]]) -> None:
    token = daemon.client.issue_token("streamer", capsule(keep_out=keep_out), 600).token
    with Client(daemon.url, token) as robot:
        rest = {
            f"{arm}_arm_{joint}.pos": angle
            for arm in ("left", "right")
            for joint, angle in zip(_JOINTS, robot.read_joints(arm).positions, strict=True)
        }
        rest |= {"head_motor_1.pos": 0.0, "head_motor_2.pos": 10.0}

        def action(t: float) -> dict[str, float]:
            waved = {key: at + 5 * math.sin(4 * t + n) for n, (key, at) in enumerate(rest.items())}
            return waved | {"x.vel": 0.05 * math.cos(t), "theta.vel": 5 * math.sin(t)}

        with robot.stream() as stream:
            _measure(daemon, label, 100, lambda t: stream.send(action(t)))
        wait_for("the limbs to be free", lambda: not robot.leases())


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        running(Path(folder), world={"physics": False}) as daemon,
    ):
        _measure(daemon, "Polling `observe`", 50, lambda _: daemon.client.observe())
        _stream(daemon, "Streaming both arms and grippers, the head and the base", [])
        zone: dict[str, object] = {"name": "stove", "frame": "floor", "box_m": [[3.7, 4], [2.7, 3], [0, 2]]}
        _stream(daemon, "The same with a keep-out on the floor, so that samples hold more", [zone])


if __name__ == "__main__":
    main()
