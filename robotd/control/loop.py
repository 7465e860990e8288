"""The fixed-rate loop around the tick. It touches nothing but the buses and its three sockets."""

import os
import select
import socket
import time
from bisect import bisect_left
from collections import deque

import msgspec

from firmware_limits.latch import Cause
from robotd.bus import rate
from robotd.bus.wire import PATIENCE_S, Bus, read_feedback
from robotd.common.processes import HELD_STOPS, SHUTDOWN, ControlWiring, edition, read_all
from robotd.control import hold, ring_writer, samples, view
from robotd.control.state import Inputs, Outputs, State, Stop
from robotd.control.tick import LONGEST_TICK, Tick
from robotd.envelope import messages as m
from robotd.envelope.grant import Grant
from robotd.envelope.settings import Settings

_SNAPSHOT_PERIOD_S = 0.05
_INTENTS_PER_TICK = 8  # a flood waits in the socket, and cannot lengthen a tick
_WRITE_TIME_S = 0.0015  # kept free at the end of a tick, even when a servo is mute
_LAST_HOLD_S = (0.45, 1.0)  # before exiting, hold for at least the first and at most the second
_GUARDIAN_DIED = "guardian.died"
_FINAL = (SHUTDOWN, _GUARDIAN_DIED)
_HELD = {answer: Cause(*stop) for answer, stop in HELD_STOPS.items()}


class Loop:
    def __init__(self, tick: Tick, state: State, wiring: ControlWiring, realtime: bool) -> None:
        self._tick, self._state, self._realtime = tick, state, realtime
        self._period_s = tick.robot.period_s
        self._buses = {
            name: Bus(wiring.ports.get(name), [motor.id for motor in motors])
            for name, motors in tick.robot.bus_motors.items()
        }
        self._link, self._stops, self._guardian = (
            socket.socket(fileno=fd) for fd in (wiring.link_fd, wiring.stop_fd, wiring.guardian_fd)
        )
        self._waiting = select.poll()
        for channel in (self._link, self._stops, self._guardian):
            channel.setblocking(False)
            self._waiting.register(channel, select.POLLIN)
        self._flight = ring_writer.Writer(wiring.flight_fd, state)
        self._encode = msgspec.msgpack.Encoder().encode
        self._decode_intent = msgspec.msgpack.Decoder(m.Intent).decode
        self._unsent: deque[m.Result] = deque(maxlen=1024)
        self._samples: deque[m.Sample] = deque(maxlen=samples.MOST_UNSENT)
        self._audit: dict[str, int] = {}
        self._published = (0.0, 0)
        self._local_stops: list[Stop] = []
        self._stops_closed = self._told_driving = False
        self._held: Cause | None = None
        self._slow: Cause | None = None
        self._offered: Grant | None = None
        self._edition = edition(wiring.config_fd)
        self._closing_at_s: float | None = None
        self._beat_due_s, self._beat_period_s = 0.0, min(0.025, tick.robot.config.watchdog_ms / 6000)
        self._late_ticks = 0
        self._lateness_s = 0.0
        self._lateness_counts = [0] * (len(m.LATENESS_BUCKETS_S) + 1)
        self._cpu_at_start_s = time.process_time()

    def shut_down(self) -> None:
        """Hold the robot and end the loop. Safe to call from a signal handler."""
        self._local_stops.append(Stop(SHUTDOWN, "robotd is shutting down."))

    def run(self) -> None:
        _drain(self._link, 1 << 12)  # meant for an earlier control; not every intent carries an epoch
        due_s = time.monotonic()
        while not self._finished():
            started_s = time.monotonic()
            self._note_lateness(started_s - due_s)
            # Ticks that were missed are not made up for: a burst of them would move the robot faster.
            due_s = max(due_s, started_s - self._period_s / 4) + self._period_s
            self._full_tick(due_s - _WRITE_TIME_S)
            self._sleep_until(due_s)
        self._publish()

    def _full_tick(self, read_by_s: float) -> None:
        buses, asked_s = self._buses, time.monotonic()
        feedback = dict(zip(buses, read_feedback(list(buses.values()), read_by_s), strict=True))
        settings = {name: buses[name].settings for name in self._audit}
        ready = {fd for fd, _ in self._waiting.poll(0)}
        heard = self._guardian.fileno() in ready and self._hear_guardian()
        stops = self._take_stops(self._stops.fileno() in ready)
        intents = self._take_intents() if self._link.fileno() in ready else []
        ceiling, self._offered = self._offered, None
        lost, held = self._lost(), self._held
        now_s = time.monotonic()
        inputs = Inputs(now_s, feedback, settings, stops, intents, heard, lost, held, ceiling, self._slow)
        self._audit = self._step(inputs).audit
        self._samples.append(samples.sample(self._tick.robot, self._state, (asked_s + now_s) / 2))

    def _sleep_until(self, due_s: float) -> None:
        """A stop does not wait for the next tick."""
        while (left_s := due_s - time.monotonic()) > 0:
            if not select.select([] if self._stops_closed else [self._stops], (), (), left_s)[0]:
                return
            if stops := self._take_stops(readable=True):
                self._step(Inputs(time.monotonic(), stops=stops, lost_buses=self._lost()))

    def _step(self, inputs: Inputs) -> Outputs:
        state = self._state
        try:
            outputs = self._tick.step(state, inputs)
        except Exception:
            self._flight.record(state, inputs, None)
            raise
        for name, packet in outputs.packets.items():
            self._buses[name].write(packet)
        for name, servo_id in outputs.audit.items():
            self._buses[name].ask_settings(servo_id)
        set_off = not self._told_driving and any(state.base.wheels)
        if (
            inputs.now_s >= self._beat_due_s
            or inputs.stops
            or set_off
            or self._published[1] != state.latch.epoch
        ):
            self._beat()
        self._flight.record(state, inputs, outputs)
        self._unsent += outputs.results
        published_s, epoch = self._published
        if (
            self._unsent
            or epoch != state.latch.epoch
            or inputs.now_s - published_s > _SNAPSHOT_PERIOD_S - 0.004
        ):
            self._publish()
        if self._closing_at_s is None and any(stop.code in _FINAL for stop in inputs.stops):
            self._closing_at_s = inputs.now_s
        return outputs

    def _lost(self) -> tuple[str, ...]:
        return tuple([name for name, bus in self._buses.items() if bus.lost])

    def _too_slow(self) -> Cause | None:
        """By the quickest of the last reads, since a busy computer can delay any one of them.

        The last bus is listened to first, so its latency is in that of the others too.
        """
        for name, bus in reversed(self._buses.items()):
            if len(bus.latencies_s) == bus.latencies_s.maxlen:
                latency_s = min(bus.latencies_s)
                if (needed_s := rate.tick_s(len(bus.ids), latency_s)) > LONGEST_TICK * self._period_s:
                    size = "over " * (latency_s >= PATIENCE_S) + f"{latency_s * 1000:.0f} ms"
                    lower = rate.rate_for(needed_s)
                    otherwise = f" Or set `rate_hz = {lower}`, and restart robotd."
                    return Cause(
                        "bus.slow",
                        f"The {name} bus's adapter has a USB latency of {size}, which is too much for "
                        f"{1 / self._period_s:.0f} Hz. {rate.ADVICE}"
                        + otherwise
                        * (needed_s <= LONGEST_TICK / lower),
                    )
        return None

    def _hear_guardian(self) -> bool:
        for _ in range(64):
            try:
                answer, fds, _, _ = socket.recv_fds(self._guardian, 16, 1)
            except BlockingIOError:
                return True
            except OSError:
                break
            if not answer:
                break
            if fds:
                self._offered = msgspec.msgpack.decode(read_all(fds[0]), type=Settings).grant
                self._edition = edition(fds[0])
                os.close(fds[0])
            else:
                self._held = _HELD.get(answer)
        else:
            return True
        self._waiting.unregister(self._guardian)
        detail = "The guardian process died, so nothing watched the control loop. Restart robotd, then reset."
        self._local_stops.append(Stop(_GUARDIAN_DIED, detail))
        return False

    def _take_stops(self, readable: bool) -> list[Stop]:
        stops, self._local_stops = self._local_stops, []
        for message in _drain(self._stops, 64) if readable else ():
            if not message:
                self._stops_closed = True
                break
            try:
                stops.append(msgspec.json.decode(message, type=Stop))
            except msgspec.DecodeError:
                stops.append(Stop("estop", "An unreadable stop request was obeyed."))
        return stops

    def _take_intents(self) -> list[m.Intent]:
        intents = []
        for message in _drain(self._link, _INTENTS_PER_TICK):
            try:
                intents.append(self._decode_intent(message))
            except msgspec.DecodeError:
                if message:
                    self._local_stops.append(
                        Stop("gateway.garbled", "The gateway sent an unreadable message.")
                    )
        return [one for one in intents if isinstance(one, m.Ping)] if self._closing_at_s else intents

    def _beat(self) -> None:
        """Tell the guardian that the loop advances, and all that it would need to take over."""
        state = self._state
        # Waking the guardian is a tenth of a tick's cost. Its deadline runs from the last beat, so
        # fewer beats only make it strike sooner.
        busy = state.enabling or state.latch.state != "enabled"
        self._beat_due_s = 0.0 if busy else state.now_s + self._beat_period_s
        self._told_driving = any(state.base.wheels)
        driven, resting = hold.wheel_report(self._tick.robot, state)
        wheels = [state.servos[name] for name in self._tick.robot.wheels]
        beat = {
            "edition": None if state.next_ceiling else self._edition,
            "driven": driven,
            "resting": resting,
            "speeds": {wheel.name: wheel.speed for wheel in wheels if wheel.fresh},
            "state": state.latch.state,
            "cause": state.latch.cause,
            "pose": state.pose,
            "wheels": [wheel.name for wheel in wheels if hold.is_driven_wheel(wheel)],
            "lost": state.lost_buses,
            "gateway": (state.gateway_pid, state.gateway_quiet_s),
        }
        _offer(self._guardian, msgspec.json.encode(beat))

    def _publish(self) -> None:
        state = self._state
        self._published, self._slow = (state.now_s, state.latch.epoch), self._too_slow()
        loop = m.LoopView(
            self._tick.robot.config.rate_hz,
            state.ticks,
            self._late_ticks,
            self._realtime,
            time.process_time() - self._cpu_at_start_s,
            self._lateness_s,
            tuple(self._lateness_counts),
        )
        buses = {
            name: m.BusView(
                not bus.lost,
                bus.reads,
                bus.missed_replies,
                bus.noise.corrupt_replies,
                bus.noise.stray_bytes,
                bus.noise.echoes,
                min(bus.latencies_s, default=None),
            )
            for name, bus in self._buses.items()
        }
        snapshot = view.snapshot(self._tick.context(state))
        snapshot = msgspec.structs.replace(
            snapshot, pid=os.getpid(), loop=loop, buses=buses, samples=tuple(self._samples)
        )
        if _offer(self._link, self._encode(snapshot)):
            self._samples.clear()
            while self._unsent and _offer(self._link, self._encode(self._unsent[0])):
                self._unsent.popleft()

    def _note_lateness(self, late_s: float) -> None:
        self._late_ticks += late_s > self._period_s / 2
        self._lateness_s += max(0.0, late_s)
        self._lateness_counts[bisect_left(m.LATENESS_BUCKETS_S, late_s)] += 1

    def _finished(self) -> bool:
        if self._closing_at_s is None:
            return False
        least_s, most_s = _LAST_HOLD_S
        settled = self._state.halted_s > least_s and not any(hold.not_at_rest(self._state))
        return settled or self._state.now_s - self._closing_at_s > most_s


def _drain(channel: socket.socket, most: int) -> list[bytes]:
    """Waiting datagrams. An empty one at the end means that the far side has closed."""
    messages: list[bytes] = []
    while len(messages) < most and (not messages or messages[-1]):
        try:
            messages.append(channel.recv(m.MAX_DATAGRAM_BYTES))
        except BlockingIOError:
            break
        except OSError:
            messages.append(b"")
    return messages


def _offer(channel: socket.socket, message: bytes) -> bool:
    """Control never waits for another process."""
    try:
        channel.send(message)
    except OSError:
        return False
    return True
