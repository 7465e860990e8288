"""Running a recording through the tick again, and comparing what it decides."""

import zlib
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from robotd.audit.flight.read import MAX_UNPACKED_BYTES, Recording
from robotd.control.ring_writer import Step
from robotd.control.state import Outputs, State
from robotd.control.tick import Tick
from robotd.envelope import ring
from robotd.envelope.robot import Robot
from robotd.envelope.settings import Settings
from robotd.trail.flight.layout import Tape


class Run(NamedTuple):
    """Steps without a gap, and the packed state before the first."""

    opening: bytes
    steps: list[Step]

    def state(self) -> State:
        return msgspec.msgpack.decode(self.opening, type=State)


class Player:
    """Raises whatever decoding does, if this release's tick cannot take the recording's data."""

    def __init__(self, recording: Recording) -> None:
        unpacked = zlib.decompressobj().decompress(recording.packed_tape, MAX_UNPACKED_BYTES)
        tape = msgspec.msgpack.decode(unpacked, type=Tape)
        setup = msgspec.structs.asdict(tape.setup)
        self.robot = Robot(Settings(**setup, path="", buses=dict.fromkeys(tape.setup.description.buses, "")))
        self.stopped_s = tape.stopped_s
        self.runs: list[Run] = []
        for kind, payload in tape.records:
            if kind == ring.OPENING:
                self.runs.append(Run(bytes(payload), []))
                self.runs[-1].state()
            else:
                self.runs[-1].steps.append(msgspec.msgpack.decode(payload, type=Step))
        if sum(len(run.steps) for run in self.runs) != len(recording.ticks):
            raise ValueError("its replay data and its channels hold different steps")


class Difference(msgspec.Struct):
    step: int
    time_s: float
    what: str
    recorded: str
    replayed: str


class Verdict(msgspec.Struct):
    verdict: Literal["identical", "different", "unreadable"]
    steps: int = 0  # that were identical
    difference: Difference | None = None
    detail: str = ""


def _pathless(outputs: Outputs) -> Outputs:
    """A recording leaves out the config's paths, so a sentence that names one cannot be made again."""
    named = ("bus.lost", "bus.swapped", "calibration.mismatch", "state.stopped")
    results = [replace(one, detail="") if one.code in named else one for one in outputs.results]
    return replace(outputs, results=results)


def differences(recorded: Outputs, replayed: Outputs) -> Iterator[tuple[str, str, str]]:
    for bus in sorted(recorded.packets.keys() | replayed.packets.keys()):
        was, now = (outputs.packets.get(bus, b"").hex() or "nothing" for outputs in (recorded, replayed))
        if was != now:
            yield f"the packet for the {bus} bus", was, now
    if recorded.results != replayed.results:
        yield "the results", str(recorded.results), str(replayed.results)
    if recorded.audit != replayed.audit:
        yield "the settings to read next", str(recorded.audit), str(replayed.audit)


def replay(recording: Recording) -> tuple[Verdict, Player | None]:
    """The player is given only if every step was identical."""
    try:
        player = Player(recording)
    except Exception as error:  # another release's data may fail anywhere in this one's types
        return Verdict("unreadable", detail=str(error)[:300]), None
    count, crash = 0, ""
    for run in player.runs:
        tick, state = Tick(player.robot), run.state()
        for step in run.steps:
            found = None
            try:
                outputs = tick.step(state, step.inputs)
            except Exception as error:
                crash = f"{type(error).__name__}: {error}"[:300]
                if step.outputs:
                    found = ("whether the tick fails", "no error", crash)
            else:
                if step.outputs is None:
                    found = ("whether the tick fails", "an error", "no error")
                elif _pathless(outputs) != _pathless(step.outputs):
                    found = next(differences(step.outputs, outputs), ("the outputs", "", ""))
            if found:
                at_s = round(step.inputs.now_s - player.stopped_s, 4)
                return Verdict("different", count, Difference(count + 1, at_s, *found)), None
            count += 1
    return Verdict("identical", count, detail=crash and f"The tick fails again with {crash}"), player
