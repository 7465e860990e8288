"""How the wheels stop, tried off the ground: from top speed, and by themselves."""

import time

from firmware_limits.floors import AT_REST_S, SLOWED_S
from firmware_limits.gate import SPEED_STEP
from robotd.body.description import Motor
from robotd.setup.jog import Jog
from robotd.setup.lead_proof import prove_lead
from robotd.setup.report import Report

_FLAT_OUT = 10_000  # tick/s, which the gate cuts down to the floor
_RUN_UP_S, _SAMPLE_S = 2.0, 0.005


def time_stop(jog: Jog, report: Report, wheel: Motor) -> None:
    """Against the deadlines after which the guardian opens the relay, or calls a stop unconfirmed."""
    top = told = 0
    fast_s = turning_s = 0.0

    def stop() -> None:
        nonlocal top, told, fast_s, turning_s
        top, told = jog.look(wheel).speed, jog.axes[wheel].goal_speed
        jog.send(wheel, jog.wheel_gate.brake(jog.axes[wheel]))
        began_s = time.monotonic()
        while (taken_s := time.monotonic() - began_s) < 1.5 * AT_REST_S:
            speed = abs(jog.look(wheel).speed)
            fast_s = taken_s if speed > top / 2 else fast_s
            turning_s = taken_s if speed > SPEED_STEP else turning_s
            time.sleep(_SAMPLE_S)

    jog.energise(wheel)
    jog.spin(wheel, _FLAT_OUT, _RUN_UP_S, stop)
    code = f"braking.{wheel.name}"
    detail = (
        f"From {top} tick/s, {wheel.name} was at half speed in {fast_s * 1000:.0f} ms and at rest in "
        f"{turning_s * 1000:.0f}; robotd allows {SLOWED_S * 1000:.0f} and {AT_REST_S * 1000:.0f}."
    )
    if fast_s > SLOWED_S or turning_s > AT_REST_S:
        advice = "Every stop would be taken for a failed one. Run `robotd doctor`, or replace that servo."
        report.add(code, "fail", f"{detail} {advice}")
    elif top < told / 2:
        report.add(code, "fail", f"{detail} But it was told {told:.0f}. Check that it turns freely.")
    else:
        report.add(code, "ok", detail)


def choose_control(jog: Jog, report: Report) -> str:
    """The value for `wheel_control`."""
    if fault := prove_lead(jog):
        report.add(
            "wheel_control",
            "note",
            f"{fault} So the wheels are driven by speed, and run on if the computer dies or a cable falls "
            "out. Fit the heartbeat relay.",
        )
        return "speed"
    report.add("wheel_control", "ok", "The wheels stop by themselves when their goal is not renewed.")
    return "lead"
