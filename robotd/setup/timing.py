"""How long the buses take on this computer, and the loop rate that leaves room for it."""

import time
from collections.abc import Sequence

from firmware_limits import registers
from robotd.bus.wire import USB_ALLOWANCE_S, Bus, read_feedback, read_registers
from robotd.setup.jog import Jog
from robotd.setup.report import Report

RATES_HZ = (100, 75, 50)
_ROUNDS = 150
_WORK_S = 0.003  # the rest of a tick: deciding and writing. Guess, for a Pi 4.
_PATIENCE_S = 0.05


def rate_for(round_trip_s: float) -> int:
    return next((rate for rate in RATES_HZ if round_trip_s + _WORK_S <= 1 / rate), RATES_HZ[-1])


def _quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


def measure_buses(jog: Jog, report: Report) -> int:
    """Reads as a tick does: one servo's settings, then every servo's feedback. Returns the rate that fits."""
    buses = [Bus(jog.chains[bus].fd, [m.id for m in motors]) for bus, motors in jog.robot.bus_motors.items()]
    times_s, audits, answers = [], 0, 0
    for _ in range(_ROUNDS):
        began_s = time.monotonic()
        audits += all(read_registers({bus: bus.ids[:1] for bus in buses}, 0, registers.SETTINGS_LENGTH))
        answers += sum(map(len, read_feedback(buses, began_s + _PATIENCE_S)))
        times_s.append(time.monotonic() - began_s)
        time.sleep(0.002)
    lost = 1 - answers / (_ROUNDS * sum(len(bus.ids) for bus in buses))
    median_s, p90_s, p99_s = (_quantile(times_s, share) for share in (0.5, 0.9, 0.99))
    detail = (
        f"A tick's reads take {median_s * 1000:.1f} ms (median), {p90_s * 1000:.1f} (90%) and "
        f"{p99_s * 1000:.1f} (99%), over {_ROUNDS} ticks. {lost:.1%} of replies were lost."
    )
    advice = ""
    if audits < _ROUNDS / 2 or median_s + _WORK_S > 1 / RATES_HZ[-1]:
        advice = (
            f" The adapters answer too late: robotd allows USB {USB_ALLOWANCE_S * 1000:g} ms. "
            "Plug them straight into the computer, with no hub."
        )
    elif lost > 0.05:
        advice = " Run `robotd doctor`."
    report.add("bus_round_trip", "fail" if advice else "ok", detail + advice)
    return rate_for(p90_s)
