"""Each way that robotd stops, tried on a real daemon with the wheels turning at a creep."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable, Mapping
from typing import Any

from robotd.client import RobotError, StopIncomplete
from robotd.common.errors import SetupError
from robotd.setup.chain import apart
from robotd.setup.diagnosis import Level
from robotd.setup.owner import Owner, confirm, uninterrupted
from robotd.setup.report import Report
from robotd.setup.trial import BUTTON, Trial

State = Mapping[str, Any]

_CREEP_MPS = 0.05
_TIMING_S = 3.0
_MOST_LATE = 0.02
_SLOWEST_STOP_S = 1.0
_PRESS_S = 30.0
_SILENT_S = 0.5


def loop_keeps_time(trial: Trial, report: Report, last_chance: bool) -> bool:
    trial.enable()
    before = trial.client.state()["loop"]
    time.sleep(_TIMING_S)
    state = trial.until("report", lambda: (found := trial.client.state())["ok"] and found)
    loop = state["loop"]
    ticks = max(1, loop["ticks"] - before["ticks"])
    late = (loop["late_ticks"] - before["late_ticks"]) / ticks
    kept: bool = late <= _MOST_LATE and state["state"] == "enabled"
    detail = (
        f"At {loop['rate_hz']} Hz, {late:.1%} of {ticks} ticks were late, and the mean delay was "
        f"{(loop['lateness_s'] - before['lateness_s']) / ticks * 1000:.2f} ms, "
        f"{'with' if loop['realtime'] else 'without'} real-time priority."
    )
    if state["cause"]:
        detail += f" It stopped: {state['cause']['detail']}"
    if kept or not last_chance:
        report.add("loop_timing", "ok" if kept else "note", detail + " Trying slower." * (not kept))
    else:
        level: Level = "fail" if state["cause"] else "warn"
        report.add("loop_timing", level, f"{detail} End other programs, and run `robotd doctor`.")
    return kept


class Stops:
    def __init__(self, trial: Trial, owner: Owner, report: Report) -> None:
        self._trial, self._owner, self._report = trial, owner, report
        base = trial.config.description.base
        self._wheels = base.motors if base else ()
        self._mm_per_tick = math.tau * base.wheel_radius_m * 1000 / 4096 if base else 0.0

    def run(self) -> None:
        trial = self._trial
        if self._wheels:
            self._owner.say("The wheels will turn and be stopped, several times.")
            self._try("stream", "A driver that falls silent", None, lambda state: None)
        self._try("estop", "`robotd stop`", "estop", lambda state: self._estop())
        self._try(
            "control_killed", "The control process dying", "control.died", _sender("control", signal.SIGKILL)
        )
        self._try(
            "control_frozen",
            "The control process freezing",
            "control.frozen",
            _sender("control", signal.SIGSTOP),
        )
        self._try("gateway_killed", "The gateway dying", "gateway.died", _sender("gateway", signal.SIGKILL))
        if trial.config.gpio.stop_button is not None:
            self._button()
        self._halt()
        if self._wheels and not confirm(
            self._owner, "stops.seen", "Did you see every wheel stop, each time?"
        ):
            self._report.add("stop.seen", "fail", "The owner saw a wheel that did not stop.")

    def _estop(self) -> None:
        """No driver is on trial, and `_at_rest` judges the servos."""
        with contextlib.suppress(StopIncomplete):
            self._trial.client.estop()

    def _drive(self) -> State:
        """Returns a reading that has only just been taken, with the wheels at speed."""
        trial = self._trial
        trial.enable()
        if not self._wheels:
            return trial.client.state()
        steady_s, last = time.monotonic() + 0.6, [None]

        def at_speed() -> State | None:
            reply = trial.client.call("set_base_velocity", vx=_CREEP_MPS)
            if reply["outcome"] != "accepted":
                if reply.get("code", "").startswith("state."):
                    trial.enable()
                raise RobotError(reply["outcome"], reply["detail"])
            state = trial.client.state()
            ticks, last[0] = last[0], state["loop"]["ticks"]
            fresh = state["ok"] and ticks not in (None, last[0])
            return state if fresh and time.monotonic() > steady_s and self._fastest(state)[1] > 100 else None

        return trial.until("turn the wheels", at_speed)

    def _fastest(self, state: State) -> tuple[str, int]:
        speeds = {name: abs(state["servos"][name]["speed_ticks_per_s"]) for name in self._wheels}
        return max(speeds.items(), key=lambda item: item[1], default=("", 0))

    def _at_rest(self, latched: bool) -> State | None:
        state = self._trial.client.state()
        if not state["ok"] or (latched and state["state"] != "stopped") or state["unconfirmed"]:
            return None
        answering = all(servo["age_s"] is not None for servo in state["servos"].values())
        return state if answering and not self._fastest(state)[1] else None

    def _try(self, code: str, what: str, cause: str | None, act: Callable[[State], object]) -> None:
        before = self._drive()
        began_s = time.monotonic()
        act(before)
        try:
            after = self._trial.until("stop", lambda: self._at_rest(cause is not None), 30)
        except SetupError:
            self._report.add(f"stop.{code}", "fail", f"{what} did not stop the robot.")
            raise
        found = after["cause"] and after["cause"]["code"]
        detail = (
            f"{what} stops the robot, which was reported {(time.monotonic() - began_s) * 1000:.0f} ms later."
        )
        slow = False
        if self._wheels:
            # Nothing reports while a process is being replaced, so the wheel's own encoder is the clock.
            name, speed = self._fastest(before)
            ticks = abs(
                apart(after["servos"][name]["position_ticks"], before["servos"][name]["position_ticks"])
            )
            slow = ticks / speed > _SLOWEST_STOP_S
            detail = (
                f"{what} stops the wheels after {ticks * self._mm_per_tick:.0f} mm, "
                f"which is {ticks / speed * 1000:.0f} ms at their speed.{' That is too slow.' * slow}"
            )
        if found != cause and not slow:
            self._report.add(f"stop.{code}", "warn", f"{detail} But the cause given was {found}.")
        else:
            self._report.add(f"stop.{code}", "fail" if slow else "ok", detail)

    def _button(self) -> None:
        trial = self._trial
        self._drive()
        self._owner.say("\nPress the stop button now.")
        give_up_s = time.monotonic() + _PRESS_S
        while (state := trial.client.state())["state"] == "enabled" and time.monotonic() < give_up_s:
            if self._wheels:
                trial.client.call("set_base_velocity", vx=_CREEP_MPS)
            time.sleep(0.05)
        if state["cause"] and state["cause"]["code"] == BUTTON:
            trial.until("stop", lambda: self._unpowered() or self._at_rest(latched=True))
            self._report.add(BUTTON, "ok", "The button stops the robot.")
        elif state["cause"]:
            detail = (
                f"The robot stopped for another reason before the button was seen: {state['cause']['detail']}"
            )
            self._report.add(BUTTON, "fail", detail)
        else:
            self._estop()
            detail = (
                f"The button did not stop the robot within {_PRESS_S:g} s. Check its wiring and its line."
            )
            self._report.add(BUTTON, "fail", detail)
        again = " The wheels will then turn once more." * bool(self._wheels)
        self._owner.wait("button.release", f"Release the button.{again}")
        trial.until("reset", trial.client.reset)

    def _unpowered(self) -> bool:
        """As when the button has a second contact, in the relay's coil."""
        servos = self._trial.client.state()["servos"].values()
        return bool(servos) and all((servo["age_s"] or 0) > _SILENT_S for servo in servos)

    def _halt(self) -> None:
        self._drive()
        with uninterrupted():
            began_s = time.monotonic()
            self._trial.kill()
            confirmed, lines = self._trial.halt()
        if confirmed:
            taken_ms = (time.monotonic() - began_s) * 1000
            detail = (
                f"With all of robotd killed, `robotd halt` confirms the robot at rest in {taken_ms:.0f} ms."
            )
            self._report.add("stop.halt", "ok", detail)
        else:
            self._report.add("stop.halt", "fail", " ".join(lines))


def _sender(process: str, number: signal.Signals) -> Callable[[State], None]:
    def send(state: State) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(state["processes"][process], number)

    return send
