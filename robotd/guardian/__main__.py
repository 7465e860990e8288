"""The guardian process. `robotd run` becomes it, with a `Plan` as its one argument."""

import dataclasses
import json
import signal
import socket
import sys
import time
from pathlib import Path

from robotd.bus.port import PortBusyError, open_port
from robotd.common import processes
from robotd.common.errors import SetupError, UnavailableError
from robotd.guardian import heartbeat, last_run, log
from robotd.guardian.adapters import Adapters
from robotd.guardian.clock import MONOTONIC
from robotd.guardian.gpio import Button
from robotd.guardian.halt import Round, Servo, halt, open_buses
from robotd.guardian.hardware import Hardware
from robotd.guardian.notify import RETRY_LATER, Notifier
from robotd.guardian.plan import Plan
from robotd.guardian.process import Process
from robotd.guardian.reload import Reloads
from robotd.guardian.supervisor import Supervisor

_LEAVING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_HANDOVER_S = 2.5  # the children of a killed daemon hold its ports while they stop the robot


def _is_no_device(path: Path) -> bool:
    try:
        return path.exists() and not path.is_char_device()
    except OSError:
        return False


def _take_ports(plan: Plan, servos: list[Servo], patience_s: float, rounds: list[Round]) -> dict[str, int]:
    """Open and halt every bus. An earlier daemon may have died with the wheels turning, so each bus that
    can be had is halted before one that cannot is waited for or reported."""
    ports: dict[str, int] = {}
    give_up_s = time.monotonic() + patience_s
    while True:
        opened, errors = {}, []
        for name, path in plan.buses.items():
            try:
                if name not in ports:
                    opened[name] = open_port(name, path)
            except SetupError as error:
                errors.append(error)
        if reached := [servo for servo in servos if servo.bus in opened]:
            halt(open_buses(opened, reached), reached, each_round=rounds.append)
        if any(seen.turning for seen in rounds):
            last_run.mark_pose_lost(plan.pose_lost_path)
        ports |= opened
        if not errors:
            return ports
        if time.monotonic() > give_up_s or not all(isinstance(error, PortBusyError) for error in errors):
            paths = [Path(path) for name, path in plan.buses.items() if name not in ports]
            raise (SetupError if any(map(_is_no_device, paths)) else UnavailableError)(
                " ".join(map(str, errors))
            )
        time.sleep(0.05)


def _listen(plan: Plan, patience_s: float) -> socket.socket:
    """Bound here, so that a request made while the gateway is being replaced waits instead of failing."""
    family = socket.AF_INET6 if ":" in plan.host else socket.AF_INET
    give_up_s = time.monotonic() + patience_s
    while True:
        try:
            return socket.create_server((plan.host, plan.port), family=family, backlog=1024)
        except OSError as error:
            if time.monotonic() > give_up_s:
                raise UnavailableError(
                    f"Cannot listen on {plan.host} port {plan.port}: {error.strerror}. "
                    "End the program that uses it, or change `listen` in the config."
                ) from None
            time.sleep(0.05)


def _supervise(plan: Plan, notifier: Notifier) -> int:
    servos = [Servo(*servo) for servo in plan.servos]
    rounds: list[Round] = []
    adapters = Adapters(plan.buses, _take_ports(plan, servos, _HANDOVER_S, rounds), servos)
    if any(seen.turning for seen in rounds):
        plan = dataclasses.replace(plan, pose=plan.pose | {"known": False})
    listener = _listen(plan, _HANDOVER_S)
    button = None if plan.stop_button is None else Button(plan.chip, plan.stop_button)
    try:
        last_run.remember(plan.config_path, last_run.LastRun(plan.buses, servos, plan.pose_lost_path))
    except OSError as error:
        log.say(f"The wiring cannot be recorded ({error}), so a halt will need a readable config.")
    offers = Reloads(plan.state_dir, plan.config_fd).offered
    # Last, so that a start which fails leaves the heartbeat with the standby.
    hardware = Hardware(button, heartbeat.take_back(plan.state_dir, plan.chip, plan.heartbeat, _HANDOVER_S))
    supervisor = Supervisor(plan, adapters, listener, notifier, hardware, offers, MONOTONIC, Process)
    for number in _LEAVING_SIGNALS:
        signal.signal(number, lambda *_: supervisor.leave())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _LEAVING_SIGNALS)
    processes.take_realtime_priority(processes.GUARDIAN_PRIORITY)
    processes.lock_memory()

    ending = supervisor.run()
    if not ending.pose_known:
        last_run.mark_pose_lost(plan.pose_lost_path)
    if not ending.unconfirmed:
        last_run.forget(plan.config_path)
    if ending.why_given_up:
        log.say(ending.why_given_up)
        notifier.tell(STATUS=ending.why_given_up)
    return 1 if ending.why_given_up else 0


def main() -> int:
    processes.ignore_terminal_signals()
    signal.pthread_sigmask(signal.SIG_BLOCK, _LEAVING_SIGNALS)  # they wait until the robot is halted
    plan = Plan(**json.loads(sys.argv[1]))
    notifier = Notifier()
    log.start()
    try:
        return _supervise(plan, notifier)
    except SetupError as error:
        log.say(str(error))
        notifier.tell(STATUS=str(error))
        return RETRY_LATER if notifier.supervised and isinstance(error, UnavailableError) else 2
    finally:
        log.close()


if __name__ == "__main__":
    sys.exit(main())
