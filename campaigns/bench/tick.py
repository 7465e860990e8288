"""The cost of a whole governed tick, beside LeRobot's cycle that checks nothing."""

import random
from pathlib import Path
from statistics import median
from typing import Any

from campaigns.bench import bus
from campaigns.bench.peers import LEROBOT, NEWER_LEROBOT, Peers
from campaigns.bench.report import Row, ratio
from campaigns.bench.workload import PERIOD_S, WORLD, moving, unfold, watch_moving
from robotd.client import Client
from sim.harness.daemon import running
from sim.harness.files import START_POSE, capsule
from sim.process import SimProcess

_ROUNDS, _ROUND_S = 5, 3.0
_PI_SLOWDOWN = 8

# A workbench, in the robot's frame. Each is within an arm's reach, and 5 to 15 cm from its sweep.
_WORKBENCH_M = {
    "worktop": ((0.32, 0.9), (-0.7, 0.7), (0.0, 0.76)),
    "mug": ((0.5, 0.58), (0.1, 0.18), (0.76, 0.88)),
    "shelf": ((0.25, 0.9), (-0.7, 0.7), (1.22, 1.26)),
    "laptop": ((0.5, 0.75), (-0.35, -0.05), (0.76, 1.0)),
    "person": ((0.0, 0.5), (0.42, 0.9), (0.0, 1.9)),
    "lamp": ((0.2, 0.4), (-0.6, -0.42), (0.76, 1.2)),
    "wall": ((0.62, 0.9), (-1.0, 1.0), (0.0, 2.0)),
    "kettle": ((0.48, 0.62), (0.25, 0.4), (0.76, 1.0)),
}
# Where small things stand: ahead, to either side, overhead and underneath, as near as the above.
_CLUTTER_M = (
    ((0.5, 0.6), (-0.45, 0.4), (0.76, 1.15)),
    ((0.05, 0.5), (0.42, 0.55), (0.76, 1.15)),
    ((0.05, 0.5), (-0.6, -0.47), (0.76, 1.15)),
    ((0.25, 0.55), (-0.4, 0.4), (1.22, 1.3)),
    ((0.32, 0.55), (-0.4, 0.4), (0.65, 0.71)),
)
_CLUTTER_SIZE_M = 0.05


def keep_outs(count: int) -> list[dict[str, Any]]:
    """The workbench, then clutter. Every other one is fixed to the floor."""
    boxes: dict[str, Any] = dict(_WORKBENCH_M)
    chance = random.Random(0)
    while len(boxes) < count:
        corner = [chance.uniform(*span) for span in _CLUTTER_M[len(boxes) % len(_CLUTTER_M)]]
        boxes[f"thing {len(boxes)}"] = [(low, low + _CLUTTER_SIZE_M) for low in corner]
    zones = []
    for index, (name, box) in enumerate(boxes.items()):
        frame, origin = ("robot", (0.0, 0.0, 0.0)) if index % 2 else ("floor", (*START_POSE[:2], 0.0))
        box_m = [(low + at, high + at) for (low, high), at in zip(box, origin, strict=True)]
        zones.append({"name": name, "frame": frame, "box_m": box_m})
    return zones


def measure(folder: Path, peers: Peers) -> list[Row]:
    # The operator has the ceiling's 8 and the local caller 72 more, so one daemon serves both in turn.
    zones = keep_outs(80)
    grants = {"ceiling": capsule(keep_out=zones[:8]), "local": capsule(keep_out=zones[8:])}
    few: list[float] = []
    many: list[float] = []
    bare: dict[str, list[float]] = {LEROBOT: [], NEWER_LEROBOT: []}
    with (
        running(folder, WORLD, **grants) as daemon,
        Client(daemon.url) as local,
        SimProcess(folder / "bare", physics=False) as sim,
    ):
        unfold(daemon.client)
        for _ in range(_ROUNDS):
            for client, costs_s in (daemon.client, few), (local, many):
                with moving(client, base=False):
                    costs_s.append(watch_moving(daemon, _ROUND_S, base=False).cpu_per_tick_s)
            for lerobot, costs_s in bare.items():
                costs_s.append(peers.position_cycles(lerobot, sim, 100, PERIOD_S).cpu_s)
    wire_s = bus.wire_s()  # the two buses run side by side
    return [
        Row("CPU of a governed tick: 16 servos, both arms moving, 8 keep-outs", median(few) * 1e3, "ms"),
        Row("CPU of the same with 80 keep-outs", median(many) * 1e3, "ms"),
        *(
            Row(f"CPU of {name}'s position-only cycle on two buses, at 100 Hz", median(costs_s) * 1e3, "ms")
            for name, costs_s in bare.items()
        ),
        Row.at_most(f"Governed tick against {LEROBOT}'s cycle", ratio(few, bare[LEROBOT]), "x", 1 / 3),
        Row(f"Governed tick against {NEWER_LEROBOT}'s cycle", ratio(few, bare[NEWER_LEROBOT]), "x"),
        Row.at_most("80 keep-outs against 8", ratio(many, few), "x", 2),
        Row.at_most(
            f"{_PI_SLOWDOWN} times the tick, as on a Pi 4, plus {wire_s * 1e3:.2f} ms of wire",
            (_PI_SLOWDOWN * median(few) + wire_s) * 1e3,
            "ms",
            PERIOD_S * 1e3,
        ),
    ]
