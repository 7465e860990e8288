"""`make dataset-bench`: how true a dataset is, and the rate of `lerobot-record` through the plugin."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from campaigns.bench.cameras import webcams
from campaigns.bench.report import BenchError, Row, hardware, table
from campaigns.bench.workload import WORLD, unfold
from sim.harness.daemon import running
from sim.harness.encoders import record_waving
from sim.harness.files import BRISK, capsule
from sim.process import SimProcess

_FPS = 30
# LeRobot sleeps for what is left of each frame, and never makes up what the sleep overran.
_HELD_FPS = 29.5


def against_encoders(folder: Path, seconds: float) -> list[Row]:
    with running(folder, WORLD, ceiling=capsule(**BRISK)) as daemon:
        unfold(daemon.client)
        match = record_waving(daemon, "wave", "Wave.", seconds)
    return [
        Row("The fastest joint", match.top_speed_dps, "deg/s"),
        Row.at_most("The shift in time that fits best", abs(match.lag_s) * 1000, "ms", 10),
        Row.at_most("The worst joint of any frame, at that shift", match.at_that_lag_deg, "deg", 0.2),
        Row("The same with no shift", match.at_no_lag_deg, "deg"),
    ]


def through_the_plugin(folder: Path, seconds: float, environment: Path, flags: list[str]) -> list[Row]:
    with (
        webcams() as tables,
        running(folder, WORLD, local=capsule(), extra=tables) as daemon,
        SimProcess(folder / "leader", "so101", physics=False) as leader,
    ):
        shutil.copy(leader.calibration_path, folder / "arm.json")
        given: dict[str, dict[str, object]] = {
            "robot": {
                "type": "robotd",
                "url": daemon.url,
                "part": "left",
                "robot_cameras": "[head,left,right]",
            },
            "teleop": {
                "type": "so101_leader",
                "port": leader.ports["main"],
                "id": "arm",
                "calibration_dir": folder,
            },
            "dataset": {"repo_id": "bench/rate", "root": folder / "rate", "single_task": "Hold.", "fps": _FPS}
            | {"num_episodes": 1, "episode_time_s": seconds, "push_to_hub": "false"}
            # The videos are made after the episode, and this only shortens that.
            | {"rgb_encoder.vcodec": "h264", "rgb_encoder.preset": "ultrafast"},
        }
        command = [f"--{part}.{name}={value}" for part, own in given.items() for name, value in own.items()]
        done = subprocess.run(
            [environment / "bin/lerobot-record", *command, "--play_sounds=false", *flags],
            env=os.environ | {"HF_HOME": str(folder / "cache"), "HF_HUB_OFFLINE": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise BenchError(f"lerobot-record failed: {done.stderr[-2000:]}")
    frames = json.loads((folder / "rate/meta/info.json").read_text())["total_frames"]
    return [
        Row.at_least("Frames a second, with three 640x480 cameras", frames / seconds, "", _HELD_FPS),
        Row("Frames that LeRobot called slow", done.stderr.count("Record loop is running slower"), ""),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Any other flag goes to lerobot-record.")
    parser.add_argument("--seconds", type=float, default=10.0, help="of each episode")
    parser.add_argument("--only", choices=("encoders", "plugin"))
    parser.add_argument("--lerobot", type=Path, default=Path(".venv-lerobot"), help="LeRobot's environment")
    arguments, flags = parser.parse_known_args()
    print(f"Hardware: {hardware()}\nLoad average: {os.getloadavg()[0]:.2f}")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="robotd-bench-") as folder:
        if arguments.only != "plugin":
            rows += against_encoders(Path(folder, "encoders"), arguments.seconds)
        if arguments.only != "encoders":
            rows += through_the_plugin(Path(folder, "plugin"), arguments.seconds, arguments.lerobot, flags)
    print(table("datasets", rows))
    return int(any(row.met is False for row in rows))


if __name__ == "__main__":
    sys.exit(main())
