"""One bus of eight servos, full telemetry in and goals out, by each driver in turn."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean, median

from campaigns.bench.loop import HELD_RATE_HZ
from campaigns.bench.peers import LEROBOT, NEWER_LEROBOT, Peers, Run, require_readings
from campaigns.bench.report import Row, ratio
from campaigns.bench.workload import PERIOD_S, WORLD, watch
from firmware_limits import registers, writes
from robotd.bus import packets
from sim.harness.daemon import running
from sim.process import SimProcess

SERVOS = 8
_ROUNDS = 15
_CYCLES = {"robotd": 80, "rustypot": 80, "feetech-servo-sdk": 30, LEROBOT: 10, NEWER_LEROBOT: 10}
# The last on its bus is the worst to lose: no later reply shows that its turn has passed.
_MUTE = "head_motor_2"
_FRESH_PCT = 99.0


def wire_s() -> float:
    """Of robotd's cycle: the request, a slot for each reply, and the write."""
    rows = dict.fromkeys(range(SERVOS), writes.encode_command(0, 0, 0))
    write_s = len(writes.sync_write(registers.GOAL, rows)) * packets.BYTE_S
    return packets.sync_read_s(SERVOS, registers.FEEDBACK_LENGTH) + write_s


def _interleave(peers: Peers, sim: SimProcess, drivers: Sequence[str]) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {driver: [] for driver in drivers}
    for number in range(_ROUNDS):
        for driver in reversed(drivers) if number % 2 else drivers:
            runs[driver].append(peers.full_cycles(driver, sim, _CYCLES[driver]))
    for driver, own in runs.items():
        require_readings(driver, own, SERVOS)
    return runs


def _cycle_s(runs: Sequence[Run]) -> float:
    return median(cycle_s for run in runs for cycle_s in run.cycles_s)


def _cpu(runs: dict[str, list[Run]], driver: str) -> list[float]:
    return [run.cpu_s for run in runs[driver]]


def _healthy(peers: Peers, sim: SimProcess) -> list[Row]:
    runs = _interleave(peers, sim, list(_CYCLES))
    ours = _cpu(runs, "robotd")
    return [
        *(Row(f"Cycle of {driver}, median", _cycle_s(own) * 1e3, "ms") for driver, own in runs.items()),
        Row.at_most(
            f"robotd's cycle against its {wire_s() * 1e3:.2f} ms of wire",
            _cycle_s(runs["robotd"]) / wire_s(),
            "x",
            1.15,
        ),
        *(Row(f"CPU per cycle of {driver}", median(_cpu(runs, driver)) * 1e3, "ms") for driver in runs),
        Row.at_most(f"robotd's CPU against {LEROBOT}'s", ratio(ours, _cpu(runs, LEROBOT)), "x", 0.1),
        Row(f"robotd's CPU against {NEWER_LEROBOT}'s", ratio(ours, _cpu(runs, NEWER_LEROBOT)), "x"),
        Row.at_most("robotd's CPU against rustypot's", ratio(ours, _cpu(runs, "rustypot")), "x", 1.2),
    ]


def _piecemeal(peers: Peers, sim: SimProcess) -> list[Row]:
    runs = _interleave(peers, sim, ["robotd", "rustypot"])
    against_rustypot = ratio(_cpu(runs, "robotd"), _cpu(runs, "rustypot"))
    label = "Replies handed over one by one"
    return [
        Row.at_most(f"{label}: cycle against wire", _cycle_s(runs["robotd"]) / wire_s(), "x", 1.15),
        Row.at_most(f"{label}: CPU against rustypot's", against_rustypot, "x", 1.2),
    ]


def _held(label: str, rate_hz: float, fresh: float, judged: bool = True) -> list[Row]:
    rate, others = (f"{label}: rate", rate_hz, "Hz"), (f"{label}: the others fresh", fresh * 100, "%")
    if judged:
        return [Row.at_least(*rate, HELD_RATE_HZ), Row.at_least(*others, _FRESH_PCT)]
    return [Row(*rate), Row(*others)]


def _one_mute(peers: Peers, sim: SimProcess) -> list[Row]:
    sim.inject("mute", motor=_MUTE)
    rows = []
    for driver in _CYCLES:
        ours = driver == "robotd"
        run = peers.full_cycles(driver, sim, 500 if ours else 20, PERIOD_S)
        fresh = mean(run.readings) / (SERVOS - 1)
        rows += _held(f"One servo mute, {driver}", 1 / median(run.cycles_s), fresh, ours)
    return rows


def _one_mute_on_the_daemon(folder: Path) -> list[Row]:
    with running(folder, WORLD) as daemon:
        daemon.sim.inject("mute", motor=_MUTE)
        daemon.await_state("stopped")
        window = watch(daemon, lambda: time.sleep(5))
    reads = window.gained("buses", "left", "reads")
    others_missed = window.gained("buses", "left", "missed_replies") - reads
    return _held("One servo mute, the daemon", window.rate_hz, 1 - others_missed / (reads * (SERVOS - 1)))


def measure(folder: Path, peers: Peers) -> list[Row]:
    with SimProcess(folder / "whole", physics=False) as sim:
        rows, mute = _healthy(peers, sim), _one_mute(peers, sim)
    with SimProcess(folder / "pieces", physics=False, reply_per_servo=True) as sim:
        rows += _piecemeal(peers, sim)
    return rows + mute + _one_mute_on_the_daemon(folder / "daemon")
