"""How fast the training environment runs, beside the same simulator with no daemon's tick on it."""

import argparse
import sys
import time
from functools import partial

from sim.learning import expert
from sim.learning.env import FetchEnv
from sim.learning.episodes import play
from sim.learning.tasks import FIRST_TRAINING_SEED
from sim.rig import Rig

TARGET = 3.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=10)
    env, simulated_s, governed_s, bare_s, cpu_s = FetchEnv("lift"), 0.0, 0.0, 0.0, 0.0
    for number in range(max(1, parser.parse_args().episodes)):
        began_s, began_cpu_s = time.perf_counter(), time.process_time()
        episode = play(env, partial(expert.act, env.task), FIRST_TRAINING_SEED + number)
        governed_s += time.perf_counter() - began_s
        cpu_s += time.process_time() - began_cpu_s
        length_s = len(episode.actions) / env.manifest.rate_hz
        simulated_s += length_s
        began_s = time.perf_counter()
        Rig(start_pose=env.task.pose, scene=env.task.scene(env.situation)).step(length_s)
        bare_s += time.perf_counter() - began_s
    speed = simulated_s / governed_s
    print(f"The environment, with its resets and the expert: {speed:.1f} times real time (target {TARGET:g})")
    print(f"The same by CPU time: {simulated_s / cpu_s:.1f} times")
    print(f"The simulator alone, at rest: {simulated_s / bare_s:.1f} times")
    return int(speed < TARGET)


if __name__ == "__main__":
    sys.exit(main())
