"""Halting a robot that has no daemon: `robotd halt`, and the first thing that `robotd run` does.

It needs either the record that the last daemon left, or the config's `robot` and `[buses]`. A daemon
that is running holds a lock on its ports, so nothing here can reach them.
"""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robotd.bus.port import PortBusyError, open_port
from robotd.bus.wire import Bus, read_feedback
from robotd.common.errors import SetupError, not_at_rest
from robotd.guardian import halt as halting
from robotd.guardian import last_run
from robotd.guardian.halt import Round, Servo

if TYPE_CHECKING:  # a halt from the record must not wait for msgspec to load
    from robotd.body.description import Description

LoadWiring = Callable[
    [Path], tuple["Description", dict[str, str]]
]  # a config's robot, and its buses' devices

_HARMLESS_LATENCY_S = 0.004  # at 100 Hz


class Halted(NamedTuple):
    wheels_were_turning: bool
    news: str | None  # for the owner, should the start then fail
    latency_s: float  # USB's, on the slowest bus that answered


@dataclass
class _Attempt:
    buses: dict[str, str]
    servos: list[Servo]
    errors: list[SetupError] = field(default_factory=list)
    unconfirmed: list[str] = field(default_factory=list)
    wheels_were_turning: bool = False
    latency_s: float = 0.0


def halt(config_path: Path, load_wiring: LoadWiring) -> tuple[bool, list[str]]:
    """Whether every servo is confirmed at rest, and what to tell the owner."""
    recorded = _halt_recorded(config_path)
    try:
        attempt = _halt_configured(load_wiring(config_path), recorded, share=True)
    except SetupError:
        if recorded is None:
            raise
        attempt = recorded
    unconfirmed = _unconfirmed(recorded, attempt)
    halted = "Halted: every wheel is at rest, and every joint that had torque holds."
    return not unconfirmed, [*map(str, attempt.errors), not_at_rest(unconfirmed) if unconfirmed else halted]


def halt_before_start(config_path: Path, load_wiring: LoadWiring) -> Halted:
    """Raises nothing about the config or the ports. The start will."""
    recorded = attempt = _halt_recorded(config_path)
    with contextlib.suppress(SetupError):
        # With no sign of a dead daemon, a program that has a port open is using its own robot.
        attempt = _halt_configured(load_wiring(config_path), recorded, share=False)
    turning = any(it.wheels_were_turning for it in (recorded, attempt) if it)
    latency_s = attempt.latency_s if attempt else 0.0
    if recorded and attempt and (unconfirmed := _unconfirmed(recorded, attempt)):
        in_other_hands = any(isinstance(error, PortBusyError) for error in recorded.errors)
        if recorded.unconfirmed and not in_other_hands:
            return Halted(turning, not_at_rest(unconfirmed), latency_s)
    news = "The wheels were turning, and have been told to stop." if turning else None
    return Halted(turning, news, latency_s)


def _unconfirmed(recorded: _Attempt | None, attempt: _Attempt) -> list[str]:
    """The config may have found a servo on another device, or no longer know of it."""
    known = {servo.name for servo in attempt.servos}
    return [name for name in (recorded.unconfirmed if recorded else ()) if name not in known] + (
        attempt.unconfirmed
    )


def _halt_recorded(config_path: Path) -> _Attempt | None:
    if not (run := last_run.recall(config_path)):
        return None

    def note(attempt: _Attempt) -> None:
        if attempt.wheels_were_turning:
            last_run.mark_pose_lost(run.pose_lost_path)
        if not attempt.unconfirmed:
            last_run.forget(config_path)

    return _halt(_Attempt(run.buses, run.servos), True, note)


def _halt_configured(
    wiring: tuple["Description", dict[str, str]], recorded: _Attempt | None, share: bool
) -> _Attempt:
    description, buses = wiring
    servos = [Servo(motor.name, motor.bus, motor.id, motor.role) for motor in description.motors]
    if recorded and (recorded.buses, recorded.servos) == (buses, servos):
        return recorded
    return _halt(_Attempt(buses, servos), share, lambda _: None)


def _halt(attempt: _Attempt, share: bool, before_closing: Callable[[_Attempt], None]) -> _Attempt:
    ports: dict[str, int] = {}
    rounds: list[Round] = []
    with contextlib.ExitStack() as opened:
        for name, device in attempt.buses.items():
            try:
                ports[name] = open_port(name, device, share=share)
                opened.callback(os.close, ports[name])
            except SetupError as error:
                attempt.errors.append(error)
        buses = halting.open_buses(ports, attempt.servos)
        attempt.unconfirmed = halting.halt(buses, attempt.servos, each_round=rounds.append)
        attempt.wheels_were_turning = any(seen.turning for seen in rounds)
        attempt.latency_s = max(map(_latency_s, buses.values()))
        before_closing(attempt)
    return attempt


def _latency_s(bus: Bus) -> float:
    """The least of several reads, since a computer that is starting up can delay any one of them."""
    for _ in range(20):
        if min(bus.latencies_s, default=0.0) > _HARMLESS_LATENCY_S:
            read_feedback([bus])
    return min(bus.latencies_s, default=0.0)
