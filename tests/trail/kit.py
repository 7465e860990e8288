"""Trails for tests: written by hand, or by the real planner and tick."""

import asyncio

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from robotd.authority.identity import Caller
from robotd.body.description import Description
from robotd.common.errors import Refusal
from robotd.envelope.grant import Grant
from robotd.trail import events as ev
from robotd.trail import lines
from robotd.trail.recorder import Recorder
from robotd.trail.writer import Trail
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep

KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PUBLIC = KEY.public_key()
ROBOT = Description("bare", (), {}, None, None, (), ())
GRANT = Grant("watcher", frozenset({"observe"}))


def opened(folder, key=KEY, **options):
    return Trail(folder, key, ROBOT, GRANT, **options)


def mark(number):
    return ev.Operated("mark", {"n": number})


def marks(folder):
    return [event.args["n"] for event in events(folder, ev.Operated)]


def entries(path):
    files = lines.segments(path) if path.is_dir() else [path]
    return [e for file in files for line in file.read_bytes().splitlines(True) if (e := lines.parse(line))]


def events(path, kind):
    return [entry.event for entry in entries(path) if isinstance(entry.event, kind)]


def codes(findings):
    return {finding.code for finding in findings.first}


def forge(source, output, edit, key=KEY):
    """Rewrite a trail with right hashes. `edit` turns each event into a list of them."""
    chain, data = lines.Chain(), b""
    for entry in entries(source):
        stamp = entry.at, entry.t
        for event in edit(entry.event):
            if isinstance(event, ev.Checkpoint) and key:
                data += chain.checkpoint(stamp, event.reason, key)
            else:
                data += chain.line(stamp, msgspec.json.encode(event))
    output.write_bytes(data)
    return output


class Run:
    """Plays the gateway over a Lockstep."""

    def __init__(self, folder, file_bytes=None, **world):
        self.sim = sim = Lockstep(**{"physics": False} | world)
        clock = lambda: (1.8e9 + sim.now_s, sim.now_s)  # noqa: E731
        self.trail = Trail(folder, KEY, sim.config.description, sim.grant, clock=clock, file_bytes=file_bytes)
        self.recorder = Recorder(self.trail)
        self.caller = Caller("test", sim.grant)
        self._ticks = 0
        sim.watchers.append(self._watch)
        sim.enable()

    def _watch(self, _, outputs):
        self._ticks += 1
        if outputs.results or self._ticks % 5 == 0:
            self.recorder.observe(self.sim.snapshot())

    def narrow(self, **limits):
        self.caller = Caller("test", self.sim.narrow(capsule(**limits)))

    def do(self, skill, method, *args, during=None, **named):
        try:
            plan = self.sim.plan(method, *args, grant=self.caller.grant, **named)
        except Refusal as refusal:
            self.trail.append(ev.Refused("test", skill, refusal.code, refusal.detail))
            return "denied"
        request = dict(zip(("arm", "x", "y", "z"), args, strict=True)) if skill == "move_arm" else {}
        action = self.recorder.begin(self.caller, skill, request, plan)
        asyncio.run(self.recorder.ready(action))
        started = self.sim.start(plan.motion, plan.timeout_s, self.caller.grant)
        if during:
            self.sim.run(0.5)
            during()
        result = self.sim.wait(started)
        self.recorder.end(action, result.outcome, result.code, result.detail, result.grip)
        return result.outcome

    def stream(self, seconds, vx, omega=0.0):
        for _ in range(round(seconds * 10)):
            self.do("set_base_velocity", "drive_velocity", vx, 0.0, omega, False)
            self.sim.run(0.09)
        self.sim.run(1.2)

    def close(self):
        self.recorder.close()
        assert self.trail.close(30)
