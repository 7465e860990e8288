"""The guardian's world on a virtual clock: its children, its ports, its GPIO lines and systemd.

The sockets are real, but no process is started and nothing sleeps.
"""

import contextlib
import heapq
import itertools
import json
import os
import queue
import select
import socket
import threading

from firmware_limits import registers
from robotd.bus import packets
from robotd.common import processes
from robotd.guardian import halt, heartbeat, log
from robotd.guardian.halt import Round, Servo
from robotd.guardian.hardware import Hardware
from robotd.guardian.plan import Plan
from robotd.guardian.supervisor import Supervisor
from sim.rig import Rig

START_S = 1000.0
BEAT_S = 0.02
WHEELS = ["left_wheel", "right_wheel"]
SERVOS = [
    ("elbow", "arms", 3, "joint"),
    ("left_wheel", "base", 9, "wheel"),
    ("right_wheel", "base", 10, "wheel"),
]
POSE = {"x": 1.0, "known": True}
DRIVING = {"state": "enabled", "wheels": WHEELS, "driven": WHEELS, "resting": []}
_OVERRUN_S = 1e-9  # a real wait never ends early, so no rounding may make this one


class Clock:
    """`t` counts from the start of the test. A wait runs whatever is planned until something is readable."""

    def __init__(self, limit_s=100.0):
        self.t, self.limit_s = 0.0, limit_s
        self.waits = []
        self._planned, self._order = [], itertools.count()

    def now_s(self):
        return START_S + self.t

    def after(self, delay_s, action):
        heapq.heappush(self._planned, (self.t + delay_s, next(self._order), action))

    def wait(self, watched, timeout_s):
        self.waits.append(timeout_s)
        assert self.t < self.limit_s and len(self.waits) < 20_000, "it should have ended by now"
        assert timeout_s >= 0
        until_s = self.t + timeout_s
        while not (ready := [it for it in watched if _is_readable(it)]):
            if not self._planned or self._planned[0][0] > until_s:
                self.t = max(self.t, until_s)
                break
            at_s, _, action = heapq.heappop(self._planned)
            self.t = max(self.t, at_s)
            action()
        self.t += _OVERRUN_S
        return ready

    def pause(self, seconds):
        """The whole machine: nothing that is planned happens meanwhile."""
        self.t += seconds
        self._planned = [(at_s + seconds, *rest) for at_s, *rest in self._planned]


def _is_readable(watched):
    if isinstance(watched, socket.socket):
        return bool(select.select([watched], (), (), 0)[0])
    return watched.readable


class Child:
    """Stands in for a `Process`, and for the program in it."""

    def __init__(self, world, given, channel_fd):
        self.world, self.given, self.pid = world, given, next(world.pids)
        self.started_s, self.killed_s, self.end = world.clock.t, None, None
        self.frozen = self.unkillable = self.closed = False
        self.edition, self.heard = processes.edition(given.config_fd), []
        self.channel = socket.socket(fileno=os.dup(channel_fd))
        self.channel.setblocking(False)
        world.closing.enter_context(self.channel)
        world.clock.after(BEAT_S, self._live)

    @property
    def readable(self):
        return self.end is not None

    def die(self, end="signal 11"):
        self.end = self.end or end
        self.channel.close()

    def freeze(self):
        self.frozen = True

    def kill(self):
        self.killed_s = self.killed_s or self.world.clock.t
        if not self.unkillable:
            self.die("signal 9")

    def close(self):
        self.closed = True
        return self.end or "stuck"

    def _live(self):
        if not (self.end or self.killed_s):
            self.world.clock.after(BEAT_S, self._live)
            if not self.frozen:
                self.act()

    def listen(self):
        with contextlib.suppress(BlockingIOError):
            while not self.heard or self.heard[-1]:
                message, fds, _, _ = socket.recv_fds(self.channel, 16, 1)
                self.heard.append(message)
                for fd in fds:
                    self.edition = processes.edition(fd)
                    os.close(fd)


class Control(Child):
    def __init__(self, world, given):
        super().__init__(world, given, given.guardian_fd)
        self.ports = dict(given.ports)
        self.says = {
            "state": "stopped" if given.cause else "disabled",
            "cause": given.cause,
            "pose": given.pose,
            "wheels": [],
            "driven": [],
            "resting": WHEELS,
            "speeds": {},
            "lost": [],
            "gateway": [0, 0.0],
        }
        self.obeys_shutdown, self.beat_s = True, None

    def act(self):
        self.listen()
        self.beat()
        if processes.SHUTDOWN in [stop["code"] for stop in self.world.stops] and self.obeys_shutdown:
            self.die("exit status 0")

    def beat(self, **news):
        self.says |= news
        self.beat_s = self.world.clock.t
        with contextlib.suppress(OSError):
            self.channel.send(json.dumps(self.says | {"edition": self.edition}).encode())


class Gateway(Child):
    def __init__(self, world, given):
        super().__init__(world, given, given.lifeline_fd)
        self.serving = None

    def act(self):
        self.listen()
        if b"" in self.heard:
            self.die("exit status 0")
        elif self.serving != self.edition:
            self.serving = self.edition
            self.channel.send(b"%d" % self.edition)


class Ports:
    """Stands in for `Adapters`. A halt finds the wheels turning for `braking_rounds`, 10 ms each."""

    def __init__(self, clock):
        self.clock, self.ports, self.plugged = clock, {"arms": 5, "base": 6}, {"arms": 5, "base": 6}
        self.halts, self.reopens = [], []
        self.braking_rounds, self.unheard, self.meanwhile = 0, [], lambda: None

    def halt(self, known_wheels, each_round):
        self.halts.append((self.clock.t, sorted(known_wheels)))
        self.meanwhile()
        unheard = [name for name, bus, _, _ in SERVOS if name in self.unheard or bus not in self.ports]
        heard = [wheel for wheel in WHEELS if wheel not in unheard]
        for _ in range(self.braking_rounds):
            each_round(Round([], heard, {}))
            self.clock.wait((), 0.01)
        self.braking_rounds = 0
        each_round(Round(heard, [], {}))
        return unheard

    def reopen(self):
        self.reopens.append(self.clock.t)
        self.ports = dict(self.plugged)


class World:
    """Also the button, the heartbeat's pin, systemd and the standby. `on_start` is given each new child."""

    def __init__(self, monkeypatch, closing):
        self.clock, self.closing, self.pids = Clock(), closing, itertools.count(100)
        self.adapters = Ports(self.clock)
        self.controls, self.gateways, self.refusals = [], [], []
        self.on_start = lambda child: None
        self.refusing = lambda module: False
        self.said, self.states, self.told, self.feeds, self.toggles, self.handed = [], [], [], [], [], []
        self.readable = self.is_pressed = False
        self.standby_runs = True
        self.offers = queue.SimpleQueue()
        self.hardware = Hardware(self, self)
        self.listener = closing.enter_context(socket.socket(socket.AF_UNIX))
        self.config_fds = self._new_config()
        self._stops, self._stops_in = [], None
        monkeypatch.setattr(log, "say", self.said.append)
        monkeypatch.setattr(log, "note_state", lambda *state: self.states.append(state))
        monkeypatch.setattr(heartbeat, "hand_over", self._hand_over)

    def run(self, seconds, watchdog_s=0.15, cause=None, servos=SERVOS):
        """Then it is asked to leave."""
        plan = Plan(
            "robotd.toml", *self.config_fds, {}, servos, "", 0, watchdog_s, cause, POSE, "state", "", "", 1, 2
        )
        parts = (self.adapters, self.listener, self, self.hardware, self.offers, self.clock, self._spawn)
        self.supervisor = Supervisor(plan, *parts)
        self.at(seconds, self.supervisor.leave)
        self.clock.limit_s = seconds + 10
        try:
            return self.supervisor.run()
        finally:
            for fd in (*self.config_fds, *{child.given.flight_fd for child in self.controls + self.gateways}):
                self.closing.callback(os.close, fd)

    def at(self, t, action):
        self.clock.after(t - self.clock.t, action)

    def offer(self):
        """New grants. Returns the event that is set once they are in force."""
        self.config_fds, in_force = self._new_config(), threading.Event()
        self.offers.put((*self.config_fds, in_force))
        return in_force

    @property
    def control(self):
        return self.controls[-1]

    @property
    def gateway(self):
        return self.gateways[-1]

    @property
    def stops(self):
        """All that were sent to any control."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._stops.append(json.loads(self._stops_in.recv(999, socket.MSG_DONTWAIT)))
        return self._stops

    def press(self):
        self.readable = self.is_pressed = True

    def pressed(self):
        self.readable = False
        return self.is_pressed

    def toggle(self):
        self.toggles.append(self.clock.t)

    def tell(self, **fields):
        self.told.append((self.clock.t, fields))

    def feed(self, now_s):
        self.feeds.append(now_s - START_S)

    def _new_config(self):
        return os.memfd_create("config"), os.memfd_create("settings")

    def _hand_over(self, state_dir, pin):
        self.handed.append((state_dir, pin))
        return self.standby_runs

    def _spawn(self, module, given):
        if module == "robotd.control" and not self._stops_in:
            self._stops_in = self.closing.enter_context(socket.socket(fileno=os.dup(given.stop_fd)))
        if self.refusing(module):
            self.refusals.append(self.clock.t)
            raise OSError(12, "Cannot allocate memory")
        kind, family = {
            "robotd.control": (Control, self.controls),
            "robotd.gateway": (Gateway, self.gateways),
        }[module]
        family.append(kind(self, given))
        self.on_start(family[-1])
        return family[-1]


class Wire:
    """Stands in for a `Bus`, on the emulator's bytes. Reading and writing take no time."""

    def __init__(self, bus, ids):
        self.bus, self.ids, self.lost = bus, ids, False

    def write(self, packet):
        return b"" if self.lost else self.bus.exchange(packet)

    def read(self, ids, address, length):
        replies = {}
        packets.take_replies(
            self.write(packets.sync_read(ids, address, length)), length, replies, packets.Noise()
        )
        return replies


class Emulated:
    """The real halt, on emulated servos that move with the clock. It can stand in for `Adapters`."""

    def __init__(self, monkeypatch, clock, names):
        self.rig, self.clock, self.ports = Rig("xlerobot", physics=False), clock, {}
        joints = [self.rig.joint(name) for name in names]
        self.servos = [Servo(it.name, it.bus, it.id, "wheel" if it.is_wheel else "joint") for it in joints]
        self.wires = {
            bus: Wire(self.rig.buses[bus], [it.id for it in joints if it.bus == bus])
            for bus in {it.bus for it in joints}
        }
        monkeypatch.setattr(halt, "read_feedback", self._read_feedback)
        monkeypatch.setattr(halt, "read_registers", self._read_registers)

    def catch_up(self):
        self.rig.step(max(0.0, self.clock.t - self.rig.time_s))

    def halt(self, known_wheels=(), each_round=lambda _: None):
        self.catch_up()
        return halt.halt(self.wires, self.servos, known_wheels, each_round, self.clock)

    def reopen(self):
        pass

    def set(self, motor, values):
        for address, value in values.items():
            self.rig.inject("write_register", motor=motor, address=address, value=value)

    def writes(self, motor):
        """When, in milliseconds, and to which registers."""
        return [
            (round(packet["time_s"] * 1000), write["registers"])
            for packet in self.rig.wire_log()
            for write in packet["writes"]
            if write["motor"] == motor
        ]

    def _read_feedback(self, wires):
        self.catch_up()
        found = [wire.read(wire.ids, registers.TORQUE, registers.FEEDBACK_LENGTH) for wire in wires]
        return [{i: registers.decode_feedback(reply) for i, reply in replies.items()} for replies in found]

    def _read_registers(self, asked, address, length):
        return [
            {i: it[1:] for i, it in wire.read(ids, address, length).items()} for wire, ids in asked.items()
        ]
