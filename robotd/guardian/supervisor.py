"""Watching control and the gateway. Whichever fails, the robot is stopped and that process replaced."""

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from robotd.common import processes
from robotd.common.errors import not_at_rest
from robotd.guardian import heartbeat, log
from robotd.guardian.adapters import Adapters
from robotd.guardian.clock import Clock
from robotd.guardian.halt import Round
from robotd.guardian.handover import Handover
from robotd.guardian.hardware import Hardware
from robotd.guardian.notify import Notifier, describe
from robotd.guardian.plan import Plan
from robotd.guardian.process import Process
from robotd.guardian.reload import Offers
from robotd.guardian.restarts import Restarts

_POLL_S = 0.02
_START_S = 30.0  # for a first heartbeat: a Pi with a cold disk cache is slow, and the robot is still
_GATEWAY_KILL_S = 2.0  # the robot is stopped long before; this only gives a busy gateway its chance
_REPLUG_S = 0.25
_REAP_S = 0.1  # one that is stuck on a dead disk is not waited for: the watchdog must go on
_BUS_IDLE_S = 0.005  # the longest read that control may have left in flight
_LATE_S = 0.002  # a wait that overruns by more than this was a pause of the whole machine
_CONTROL_LEAVE_S, _GATEWAY_LEAVE_S = 3.0, 4.0  # together under the unit's TimeoutStopSec

Spawn = Callable[[str, processes.Wiring], Process]


class Ending(NamedTuple):
    why_given_up: str | None
    unconfirmed: list[str]
    pose_known: bool


@dataclass
class _Child:
    """A running process, and the socket that it speaks on."""

    process: Process
    channel: socket.socket
    far_end: socket.socket
    started_s: float
    sent: int  # the edition of the config that it was last given
    using: int | None = None  # the edition that it says is in force


class Supervisor:
    def __init__(
        self,
        plan: Plan,
        adapters: Adapters,
        listener: socket.socket,
        notifier: Notifier,
        hardware: Hardware,
        offers: Offers,
        clock: Clock,
        spawn: Spawn,
    ) -> None:
        self._plan, self._adapters, self._listener, self._offers = plan, adapters, listener, offers
        self._notifier, self._hardware, self._clock, self._spawn = notifier, hardware, clock, spawn
        # These outlive the children, so that either can be replaced without the other.
        self._control_link, self._gateway_link = _pair()
        self._stops_in, self._stops_out = _pair()
        self._flight_fd = os.memfd_create("robotd-flight")
        self._config_fd, self._settings_fd = plan.config_fd, plan.settings_fd
        self._reloading: threading.Event | None = None
        self._control: _Child | None = None
        self._gateway: _Child | None = None
        self._control_restarts, self._gateway_restarts = Restarts("control"), Restarts("gateway")
        wheels = [name for name, _, _, role in plan.servos if role == "wheel"]
        self._handover = Handover(plan.cause, plan.pose, wheels, clock.now_s())
        self._beat: dict[str, Any] | None = None  # the latest from the present control
        self._left_s = _START_S  # until control's deadline
        self._replug_due_s = clock.now_s()
        self._leaving = False
        self._reported: tuple[str, Any] | None = None

    def run(self) -> Ending:
        """Returns with the robot halted, after `leave` or once a child has failed too often."""
        try:
            while not (self._leaving or self._why_given_up()):
                self._start_what_is_due()
                self._watch()
        finally:
            unconfirmed = self._shut_down()
        return Ending(self._why_given_up(), unconfirmed, self._handover.pose["known"])

    def leave(self) -> None:
        """Safe to call from a signal handler."""
        self._leaving = True
        self._send_stop(processes.SHUTDOWN, "robotd is shutting down.")

    def _why_given_up(self) -> str | None:
        return self._control_restarts.why_given_up or self._gateway_restarts.why_given_up

    def _watch(self) -> None:
        control, gateway = self._control, self._gateway
        restarts = ((control, self._control_restarts), (gateway, self._gateway_restarts))
        due_in_s = [max(0, it.due_s - self._clock.now_s()) for child, it in restarts if not child]
        ended = self._wait([child for child in (control, gateway) if child], *due_in_s)
        if self._leaving:
            return
        if control in ended:
            end, unconfirmed = self._take_over()
            self._control_failed("control.died", f"died ({end})", unconfirmed)
        elif control and self._left_s <= 0:
            deadline_s = self._plan.watchdog_s if self._beat else _START_S
            missed = f"missed its {deadline_s * 1000:.0f} ms deadline"
            self._control_failed("control.frozen", missed, self._take_over()[1])
        elif gateway and (gateway in ended or self._is_stuck(gateway)):
            self._end_gateway(gateway)
        else:
            self._mend_buses()
            self._reload()

    def _wait(self, children: list[_Child], *limits_s: float) -> list[_Child]:
        """Sleep until something happens, hear the children, and give those that have ended."""
        watched: list[Any] = [it for child in children for it in (child.channel, child.process)]
        if self._hardware.button:
            watched.append(self._hardware.button)
        timeout_s = min(_POLL_S, self._left_s if self._control else _POLL_S, *limits_s)
        before_s = self._clock.now_s()
        ready = self._clock.wait(watched, timeout_s)
        # If the guardian itself overslept, the machine paused, and control had no chance to run.
        self._left_s -= min(self._clock.now_s() - before_s, timeout_s + _LATE_S)
        self._attend()
        ended = [child for child in children if child.process in ready]
        if self._control and self._control.channel in ready and not self._hear_control(self._control):
            ended.append(self._control)
        if self._gateway and self._gateway.channel in ready:
            self._hear_gateway(self._gateway)
        return ended

    def _attend(self) -> None:
        """What must go on whatever else the guardian is doing, or waiting for."""
        now_s = self._clock.now_s()
        if held := self._hardware.attend(now_s):
            self._send_stop(*processes.HELD_STOPS[held])
        self._notifier.feed(now_s)

    def _hear_control(self, control: _Child) -> bool:
        """Whether its socket is still open."""
        beats, is_open = _receive(control.channel)
        now_s = self._clock.now_s()
        for beat in beats:
            self._hardware.note_wheels(now_s, beat["state"] != "enabled", beat["driven"], beat["resting"])
            self._hardware.note_speeds(beat["speeds"])
        if beats:
            self._beat, self._left_s = beats[-1], self._plan.watchdog_s
            control.using = self._beat["edition"]
            self._handover.note_beats(beats, now_s)
            self._control_restarts.note_working(now_s)
            with contextlib.suppress(OSError):
                control.channel.send(self._hardware.held)
            self._report(self._beat["state"])
        return is_open

    def _hear_gateway(self, gateway: _Child) -> None:
        with contextlib.suppress(OSError, ValueError):
            gateway.using = int(gateway.channel.recv(32))
            self._gateway_restarts.note_working(self._clock.now_s())
            self._notifier.tell(READY="1")

    def _report(self, state: str) -> None:
        cause = self._handover.cause
        if (state, cause) != self._reported:
            self._reported = (state, cause)
            self._notifier.tell(STATUS=describe(state, cause))
            log.note_state(state, cause)
            if state == "enabled":  # it takes both children and an operator, so this is no crash loop
                self._control_restarts.forgive()
                self._gateway_restarts.forgive()

    def _is_stuck(self, gateway: _Child) -> bool:
        if not self._beat:
            return False  # it is control that hears the gateway
        pid, quiet_s = self._beat["gateway"]
        if pid == gateway.process.pid:
            return bool(quiet_s >= _GATEWAY_KILL_S)
        return bool(min(quiet_s, self._clock.now_s() - gateway.started_s) >= _START_S)

    def _take_over(self) -> tuple[str, list[str]]:
        """End control and stop the robot. Returns how control ended, and what is unconfirmed."""
        control = self._control
        assert control
        control.process.kill()
        began_s = self._clock.now_s()
        self._clock.wait((), _BUS_IDLE_S)
        self._hear_control(control)
        # Control may have driven them since its last heartbeat.
        driven = self._beat["wheels"] if self._beat and self._beat["state"] == "enabled" else ()
        self._hardware.note_wheels(began_s, True, driven, ())
        if self._beat:
            lost = [name for name, bus, _, _ in self._plan.servos if bus in self._beat["lost"]]
            self._handover.note_unplugged(lost)
        unconfirmed = self._halt()
        for beat in _receive(control.channel)[0]:
            self._handover.note_last_words(beat)
        self._control = self._beat = None
        return self._reap(control), unconfirmed

    def _halt(self) -> list[str]:
        unconfirmed = self._adapters.halt(self._handover.known_wheels, self._halting)
        self._handover.note_halt(unconfirmed)
        return unconfirmed

    def _halting(self, seen: Round) -> None:
        now_s = self._clock.now_s()
        self._handover.note_round(seen.resting, seen.turning, now_s)
        self._hardware.note_wheels(now_s, True, (), seen.resting)
        self._hardware.note_speeds(seen.speeds)
        self._attend()

    def _reap(self, child: _Child) -> str:
        child.process.kill()
        self._clock.wait([child.process], _REAP_S)
        child.channel.close()
        child.far_end.close()
        return child.process.close()

    def _control_failed(self, code: str, what: str, unconfirmed: list[str]) -> None:
        done = not_at_rest(unconfirmed) if unconfirmed else "The guardian stopped the robot."
        detail = f"The control process {what}. {done} Check the robot, then reset."
        self._handover.cause = self._handover.cause or {"code": code, "detail": detail}
        self._report("stopped")
        log.say(detail)
        now_s = self._clock.now_s()
        self._control_restarts.note_failure(now_s, what)
        if self._control_restarts.due_s > now_s:
            self._handover.note_unwatched()

    def _end_gateway(self, gateway: _Child) -> None:
        detail = "The gateway process died, so a stop could not have been heard. Reset to go on."
        self._send_stop("gateway.died", detail)
        self._gateway = None
        self._gateway_failed(f"ended ({self._reap(gateway)})")

    def _gateway_failed(self, what: str) -> None:
        log.say(f"The gateway {what}. The robot is stopped.")
        self._gateway_restarts.note_failure(self._clock.now_s(), what)

    def _mend_buses(self) -> None:
        """Take up a replugged adapter. With no control, go on halting any wheel that may be turning."""
        lost = self._beat["lost"] if self._beat else ()
        unattended = self._handover.turning and not self._control
        if not (lost or unattended) or self._clock.now_s() < self._replug_due_s:
            return
        self._replug_due_s = self._clock.now_s() + _REPLUG_S
        self._adapters.reopen()
        if unattended:
            self._halt()
        elif any(name in self._adapters.ports for name in lost):
            self._take_over()  # a new control takes the adapter on, in the state that the old had

    def _reload(self) -> None:
        """From now on, a child that is replaced starts with the new config too."""
        if not self._offers.empty():
            os.close(self._config_fd)
            os.close(self._settings_fd)
            self._config_fd, self._settings_fd, self._reloading = self._offers.get()
        if self._reloading and all(
            [_is_using(self._control, self._settings_fd), _is_using(self._gateway, self._config_fd)]
        ):
            self._reloading.set()
            self._reloading = None

    def _send_stop(self, code: str, detail: str) -> None:
        # A full socket holds earlier stops, and a control that does not read them will be replaced.
        with contextlib.suppress(OSError):
            self._stops_out.send(processes.stop_message(code, detail), socket.MSG_DONTWAIT)

    def _start_what_is_due(self) -> None:
        if not self._control and self._clock.now_s() >= self._control_restarts.due_s:
            try:
                self._start_control()
            except OSError as error:
                self._control_failed("control.died", f"could not be started ({error})", self._halt())
        if not self._gateway and self._clock.now_s() >= self._gateway_restarts.due_s:
            try:
                self._start_gateway()
            except OSError as error:
                self._gateway_failed(f"could not be started ({error})")

    def _start_control(self) -> None:
        ours, theirs = _pair()
        given = processes.ControlWiring(
            config_fd=self._settings_fd,
            link_fd=self._control_link.fileno(),
            stop_fd=self._stops_in.fileno(),
            guardian_fd=theirs.fileno(),
            ports=self._adapters.ports,
            cause=self._handover.cause,
            pose=self._handover.pose,
            pose_slack_ticks=self._handover.slack_ticks,
            flight_fd=self._flight_fd,
        )
        self._control = self._start("robotd.control", given, ours, theirs)
        theirs.close()  # so that a control which is on its way out is known of before it has gone
        self._left_s = _START_S

    def _start_gateway(self) -> None:
        ours, theirs = _pair()
        given = processes.GatewayWiring(
            config_fd=self._config_fd,
            link_fd=self._gateway_link.fileno(),
            stop_fd=self._stops_out.fileno(),
            listen_fd=self._listener.fileno(),
            lifeline_fd=theirs.fileno(),
            guardian_pid=os.getpid(),
            flight_fd=self._flight_fd,
        )
        # The far end stays open here too, so that a gateway's death is learnt from its process alone.
        self._gateway = self._start("robotd.gateway", given, ours, theirs)

    def _start(
        self, module: str, given: processes.Wiring, ours: socket.socket, theirs: socket.socket
    ) -> _Child:
        try:
            process = self._spawn(module, given)
        except OSError:
            ours.close()
            theirs.close()
            raise
        ours.setblocking(False)
        return _Child(process, ours, theirs, self._clock.now_s(), processes.edition(given.config_fd))

    def _shut_down(self) -> list[str]:
        """Control holds the robot and leaves, still under the watchdog; then the stop is checked here."""
        self.leave()
        self._notifier.tell(STOPPING="1")
        give_up_s = self._clock.now_s() + _CONTROL_LEAVE_S
        while self._control and self._left_s > 0 and self._clock.now_s() < give_up_s:
            if self._wait([self._control]):
                break
        self._adapters.reopen()
        unconfirmed = self._take_over()[1] if self._control else self._halt()
        if unconfirmed:
            log.say(not_at_rest(unconfirmed))
        self._leave_heartbeat()
        if self._gateway:
            self._dismiss(self._gateway)
        return unconfirmed

    def _leave_heartbeat(self) -> None:
        pin = self._hardware.pin
        if pin and not (self._hardware.at_rest and heartbeat.hand_over(self._plan.state_dir, pin)):
            why = "`robotd heartbeat` is not running" if self._hardware.at_rest else "a wheel may be turning"
            log.say(f"The heartbeat ends, as {why}. The relay will cut the motors' power.")

    def _dismiss(self, gateway: _Child) -> None:
        gateway.channel.shutdown(socket.SHUT_WR)
        give_up_s = self._clock.now_s() + _GATEWAY_LEAVE_S
        while not self._clock.wait([gateway.process], _POLL_S) and self._clock.now_s() < give_up_s:
            self._notifier.feed(self._clock.now_s())  # each feed since the stop began has armed the watchdog
        self._reap(gateway)


def _pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def _receive(heart: socket.socket) -> tuple[list[dict[str, Any]], bool]:
    """The beats that are waiting, and whether more can come."""
    beats = []
    try:
        while message := heart.recv(1 << 16):
            beats.append(json.loads(message))
    except OSError as error:
        return beats, isinstance(error, BlockingIOError)
    return beats, False


def _is_using(child: _Child | None, config_fd: int) -> bool:
    """Sends it the config, if it has not had it. A socket that is full is tried again."""
    edition = processes.edition(config_fd)
    if child and child.sent != edition:
        with contextlib.suppress(OSError):
            socket.send_fds(child.channel, [processes.RELOAD], [config_fd])
            child.sent = edition
    return bool(child and child.using == edition)
