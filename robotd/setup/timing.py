"""How long the buses take on this computer, and the loop rate that leaves room for it."""

import time
from collections.abc import Sequence

from robotd.bus import rate
from robotd.bus.wire import Bus, read_feedback
from robotd.setup.jog import Jog
from robotd.setup.report import Report

_ROUNDS = 150
_PATIENCE_S = 0.05


def _quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


def measure_buses(jog: Jog, report: Report) -> int:
    """Reads as a tick does. Returns the rate that fits."""
    buses = [Bus(jog.chains[bus].fd, [m.id for m in motors]) for bus, motors in jog.robot.bus_motors.items()]
    times_s, latencies_s, answers = [], [], 0
    for _ in range(_ROUNDS):
        began_s = time.monotonic()
        answers += sum(map(len, read_feedback(buses, began_s + _PATIENCE_S)))
        times_s.append(time.monotonic() - began_s)
        latencies_s.append(max(bus.latencies_s[-1] if bus.latencies_s else 0.0 for bus in buses))
        time.sleep(0.002)
    lost = 1 - answers / (_ROUNDS * sum(len(bus.ids) for bus in buses))
    median_s, p90_s, p99_s = (_quantile(times_s, share) for share in (0.5, 0.9, 0.99))
    latency_s, servos = _quantile(latencies_s, 0.5), max(len(bus.ids) for bus in buses)
    needed_s = rate.tick_s(servos, latency_s)
    detail = (
        f"A tick's reads take {median_s * 1000:.1f} ms (median), {p90_s * 1000:.1f} (90%) and "
        f"{p99_s * 1000:.1f} (99%), over {_ROUNDS} ticks. USB latency is "
        f"{latency_s * 1000:.1f} ms of that. {lost:.1%} of replies were lost."
    )
    advice = ""
    if needed_s > 1 / rate.RATES_HZ[-1]:
        advice = f" That latency is too much even for {rate.RATES_HZ[-1]} Hz. {rate.ADVICE}"
    elif lost > 0.05:
        advice = " Run `robotd doctor`."
    report.add("bus_round_trip", "fail" if advice else "ok", detail + advice)
    return rate.rate_for(needed_s)
