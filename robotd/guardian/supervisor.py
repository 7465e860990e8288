"""Watching control and the gateway. Whichever fails, the robot is stopped and that process replaced."""

import contextlib
import dataclasses
import json
import os
import select
import signal
import socket
import subprocess
import sys
import termios
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from robotd import wiring
from robotd.bus.port import open_port
from robotd.errors import SetupError
from robotd.guardian import keeper, log
from robotd.guardian.halt import Servo, halt, open_buses
from robotd.guardian.hardware import Hardware
from robotd.guardian.notify import Notifier, describe
from robotd.guardian.plan import Plan
from robotd.guardian.reload import Reloads

LEAVING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_POLL_S = 0.02
_START_S = 30.0  # for a first heartbeat: a Pi with a cold disk cache is slow, and the robot is still
_GATEWAY_KILL_S = 2.0  # the robot is stopped long before; this only gives a busy gateway its chance
_REPLUG_S = 0.25
_REAP_S = 0.1
_BUS_IDLE_S = 0.005  # the longest read that control may have left in flight
_RESTARTS, _RESTART_WINDOW_S = 10, 2.0  # this many deaths in a row, each this soon, is a crash loop
# Control's last pose is moments old, so the encoders can carry it on; a saved one, only if untouched.
_LIVE_SLACK_TICKS, _SAVED_SLACK_TICKS = 1800, 100


class _Child:
    """A process that is known to have ended as soon as its descriptor is readable."""

    def __init__(self, module: str, given: Any, fds: Iterable[int]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", module, json.dumps(dataclasses.asdict(given))],
            pass_fds=tuple(fds),
            stdin=subprocess.DEVNULL,
        )
        self.fd = os.pidfd_open(self.process.pid)
        self.started_s = time.monotonic()
        # The gateway is who hears a stop, so other programs on this computer must not starve it.
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.process.pid, wiring.CHILD_NICENESS)

    def wait(self, timeout_s: float) -> bool:
        return bool(select.select([self.fd], (), (), timeout_s)[0])

    def reap(self) -> str:
        """One that is stuck on a dead disk is not waited for: the watchdog must go on."""
        self.process.kill()
        self.wait(_REAP_S)
        os.close(self.fd)
        status = self.process.poll()
        return f"signal {-status}" if status and status < 0 else f"exit status {status}"


def _is_connected(port: int) -> bool:
    try:
        termios.tcgetattr(port)
    except termios.error:
        return False
    return True


def _pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        servos: list[Servo],
        ports: dict[str, int],
        listener: socket.socket,
        notifier: Notifier,
        hardware: Hardware,
    ) -> None:
        self._plan, self._ports, self._listener = plan, ports, listener
        self._servos, self._notifier, self._hardware = servos, notifier, hardware
        # These outlive the children, so that either can be replaced without the other.
        self._control_link, self._gateway_link = _pair()
        self._stops_in, self._stops_out = _pair()
        self._config_fd = plan.config_fd
        self._reloads = Reloads(plan.state_dir, plan.config_fd)
        self._reloading: threading.Event | None = None
        self._unsent: list[socket.socket] = []  # the children that have yet to be sent the config
        self._flight_fd = os.memfd_create("robotd-flight")
        self._beat: dict[str, Any] = {"cause": plan.cause, "pose": plan.pose, "wheels": [], "lost": []}
        self._slack_ticks = _SAVED_SLACK_TICKS
        self._quick_deaths = 0
        self._next_replug_s = 0.0
        self._leaving = self._ready = False
        self._advanced_s = time.monotonic()
        self._reported: tuple[str, Any] | None = None

    def run(self) -> int:
        """The exit status."""
        for number in LEAVING_SIGNALS:
            signal.signal(number, self._leave)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, LEAVING_SIGNALS)
        wiring.take_realtime_priority(wiring.GUARDIAN_PRIORITY)
        self._start_control()
        self._start_gateway()
        wiring.lock_memory()
        try:
            while not self._leaving and self._quick_deaths < _RESTARTS:
                self._watch()
        finally:
            asked = self._leaving
            self._shut_down()
        if not asked:
            log.say("A process keeps dying as it starts; its message is above. The robot is halted.")
        return 0 if asked else 1

    def _leave(self, *_: object) -> None:
        self._leaving = True
        self._send_stop(wiring.SHUTDOWN, "robotd is shutting down.")

    def _watch(self) -> None:
        ready = self._wait()
        if self._leaving:
            return
        if self._control.fd in ready or self._closed:
            self._replace_control("control.died", "The control process died ({end}).")
        elif self._overdue():
            missed = f"The control process missed its {self._plan.watchdog_s * 1000:.0f} ms deadline."
            self._replace_control("control.frozen", missed)
        elif self._gateway.fd in ready or self._gateway_is_stuck():
            self._replace_gateway()
        elif self._beat["lost"] and time.monotonic() > self._next_replug_s:
            self._reopen()
        elif self._reloading or not self._reloads.offered.empty():
            self._reload()

    def _reload(self) -> None:
        """From now on, a child that is replaced starts with the new config too."""
        if not self._reloads.offered.empty():
            os.close(self._config_fd)
            self._config_fd, self._reloading = self._reloads.offered.get()
            self._unsent = [self._heart, self._lifeline]
        for child in list(self._unsent):
            with contextlib.suppress(OSError):
                if child.fileno() >= 0:
                    socket.send_fds(child, [wiring.RELOAD], [self._config_fd])
                self._unsent.remove(child)
        if self._reloading and self._beat.get("edition") == self._served == wiring.edition(self._config_fd):
            self._reloading.set()
            self._reloading = None

    def _wait(self) -> list[Any]:
        """Sleep until something happens, take in heartbeats, and count the time that there was none."""
        timeout_s = min(_POLL_S, max(0.001, self._deadline_s - self._quiet_s))
        watched: list[Any] = [self._heart, self._control.fd]
        if self._hardware.button:
            watched.append(self._hardware.button)
        if not self._leaving:
            watched += [self._gateway.fd, self._lifeline]
        before_s = time.monotonic()
        ready: list[Any] = select.select(watched, (), (), timeout_s)[0]
        # If the guardian itself overslept, the machine paused, and control had no chance to run.
        self._quiet_s += min(time.monotonic() - before_s, timeout_s + 0.002)
        self._attend()
        if self._heart in ready:
            self._hear()
        if self._lifeline in ready:
            self._hear_gateway()
        return ready

    def _hear_gateway(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._served = int(self._lifeline.recv(32))
            if not self._ready:
                self._ready = True
                self._notifier.tell(READY="1")

    def _attend(self) -> None:
        """What must go on whatever else the guardian is doing."""
        now_s = time.monotonic()
        if held := self._hardware.attend(now_s):
            self._send_stop(*wiring.HELD_STOPS[held])
        # A control that stops is replaced within its deadline. One that cannot be is left to systemd.
        if now_s - self._advanced_s < _START_S:
            self._notifier.feed(now_s)

    def _report(self) -> None:
        cause = self._beat["cause"]
        state = "stopped" if cause else self._beat.get("state", "disabled")
        if (state, cause) != self._reported:
            self._reported = (state, cause)
            self._notifier.tell(STATUS=describe(state, cause))
            log.note_state(state, cause)

    def _hear(self, wheels_too: bool = True) -> None:
        latest = None
        try:
            while message := self._heart.recv(1 << 16):
                latest = json.loads(message)
                stopping = latest["state"] != "enabled"
                if wheels_too:
                    self._hardware.note_wheels(
                        time.monotonic(), stopping, latest["driven"], latest["resting"]
                    )
            self._closed = True
        except BlockingIOError:
            pass
        except OSError:
            self._closed = True
        if latest:
            self._beat, self._slack_ticks = latest, _LIVE_SLACK_TICKS
            self._quiet_s, self._deadline_s = 0.0, self._plan.watchdog_s
            with contextlib.suppress(OSError):
                self._heart.send(self._hardware.held)
            self._advanced_s = time.monotonic()
            self._report()

    def _overdue(self) -> bool:
        return self._quiet_s >= self._deadline_s

    def _gateway_is_stuck(self) -> bool:
        pid, quiet_s = self._beat.get("gateway", (0, 0.0))
        if pid == self._gateway.process.pid:
            return bool(quiet_s > _GATEWAY_KILL_S)
        return bool(quiet_s > _START_S and time.monotonic() - self._gateway.started_s > _START_S)

    def _take_over(self) -> tuple[str, list[str]]:
        """End control and stop the robot. Returns how control ended, and what is unconfirmed."""
        self._control.process.kill()
        wheels, began_s = self._beat["wheels"], time.monotonic()
        time.sleep(_BUS_IDLE_S)
        self._hear()
        # Control may have driven them since its last heartbeat.
        self._hardware.note_wheels(began_s, True, wheels if self._beat.get("state") == "enabled" else (), ())
        unconfirmed = halt(open_buses(self._ports, self._servos), self._servos, wheels, self._halting)
        self._hear(wheels_too=False)
        self._heart.close()
        return self._control.reap(), unconfirmed

    def _halting(self, resting: list[str]) -> None:
        self._hardware.note_wheels(time.monotonic(), True, (), resting)
        self._attend()

    def _replace_control(self, code: str, what: str) -> None:
        end, unconfirmed = self._take_over()
        done = f"could not confirm {', '.join(unconfirmed)} at rest" if unconfirmed else "stopped the robot"
        detail = f"{what.format(end=end)} The guardian {done}. Check the robot, then reset."
        self._beat["cause"] = self._beat["cause"] or {"code": code, "detail": detail}
        self._report()
        log.say(detail)
        self._count_death(self._control)
        self._start_control()

    def _replace_gateway(self) -> None:
        detail = "The gateway process died, so a stop could not have been heard. Reset to go on."
        self._send_stop("gateway.died", detail)
        log.say(f"The gateway ended ({self._gateway.reap()}). The robot is stopped; starting a new gateway.")
        self._lifeline.close()
        self._gateway_lifeline.close()
        self._count_death(self._gateway)
        self._start_gateway()

    def _count_death(self, child: _Child) -> None:
        quick = time.monotonic() - child.started_s < _RESTART_WINDOW_S and (child.process.returncode or 0) > 0
        self._quick_deaths = self._quick_deaths + 1 if quick else 0

    def _reopen(self) -> None:
        """A replugged adapter is a new device. A new control takes it on, in the state that the old had."""
        self._next_replug_s = time.monotonic() + _REPLUG_S
        for name in self._beat["lost"]:
            # After a passing I/O error the device is the same, and our own lock would keep us out of it.
            if name in self._ports and not _is_connected(self._ports[name]):
                os.close(self._ports.pop(name))
            if name not in self._ports and Path(self._plan.buses[name]).exists():
                with contextlib.suppress(SetupError):
                    self._ports[name] = open_port(name, self._plan.buses[name], share=True)
                    log.say(f"The adapter of the {name} bus is back.")
        if any(name in self._ports for name in self._beat["lost"]):
            self._beat["wheels"] = []  # they may have been without power, and be wheels no longer
            self._take_over()
            self._start_control()

    def _send_stop(self, code: str, detail: str) -> None:
        # A full socket holds earlier stops, and a control that does not read them will be replaced.
        with contextlib.suppress(OSError):
            self._stops_out.send(wiring.stop_message(code, detail), socket.MSG_DONTWAIT)

    def _start_control(self) -> None:
        self._heart, theirs = _pair()
        self._heart.setblocking(False)
        given = wiring.ControlWiring(
            config_fd=self._config_fd,
            link_fd=self._control_link.fileno(),
            stop_fd=self._stops_in.fileno(),
            guardian_fd=theirs.fileno(),
            ports=self._ports,
            cause=self._beat["cause"],
            pose=self._beat["pose"],
            pose_slack_ticks=self._slack_ticks,
            flight_fd=self._flight_fd,
        )
        with theirs:
            fds = (given.config_fd, given.link_fd, given.stop_fd, given.guardian_fd, *self._ports.values())
            self._control = _Child("robotd.control", given, (*fds, given.flight_fd))
        self._beat |= {"lost": [], "wheels": [], "gateway": (0, 0.0)}
        self._quiet_s, self._deadline_s, self._closed = 0.0, _START_S, False

    def _start_gateway(self) -> None:
        # The far end stays open here too, so that a gateway's death is learnt from its process alone.
        self._lifeline, self._gateway_lifeline = _pair()
        self._lifeline.setblocking(False)
        self._served = 0
        given = wiring.GatewayWiring(
            config_fd=self._config_fd,
            link_fd=self._gateway_link.fileno(),
            stop_fd=self._stops_out.fileno(),
            listen_fd=self._listener.fileno(),
            lifeline_fd=self._gateway_lifeline.fileno(),
            guardian_pid=os.getpid(),
            flight_fd=self._flight_fd,
        )
        fds = (given.config_fd, given.link_fd, given.stop_fd, given.listen_fd, given.lifeline_fd)
        self._gateway = _Child("robotd.gateway", given, (*fds, given.flight_fd))

    def _shut_down(self) -> None:
        """Control holds the robot and leaves, still under the watchdog; then the stop is checked here."""
        self._leave()
        self._notifier.tell(STOPPING="1")
        give_up_s = time.monotonic() + 3.0
        while not (self._closed or self._overdue() or time.monotonic() > give_up_s):
            self._wait()
        _, unconfirmed = self._take_over()
        if unconfirmed:
            log.say(
                f"Not confirmed at rest: {', '.join(unconfirmed)}. If anything moves, cut the servos' power."
            )
        self._lifeline.shutdown(socket.SHUT_WR)
        self._leave_heartbeat()
        # Each feed since systemd asked for the stop has armed its watchdog again.
        give_up_s = time.monotonic() + 4.0
        while not self._gateway.wait(_POLL_S) and (now_s := time.monotonic()) < give_up_s:
            self._notifier.feed(now_s)
        self._gateway.reap()

    def _leave_heartbeat(self) -> None:
        pin = self._hardware.pin
        if pin and not (self._hardware.at_rest and keeper.hand_over(self._plan.state_dir, pin)):
            why = "`robotd heartbeat` is not running" if self._hardware.at_rest else "a wheel may be turning"
            log.say(f"The heartbeat ends, as {why}. The relay will cut the motors' power.")
