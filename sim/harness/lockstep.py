"""The real tick on the emulator's bytes, in one thread and on the simulator's clock."""

import itertools
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import msgspec

from firmware_limits import registers
from robotd.bus import packets
from robotd.common.errors import Refusal
from robotd.config.load import load_config
from robotd.config.model import Config
from robotd.control import view
from robotd.control.state import Inputs, Outputs, State, Stop, initial_state
from robotd.control.tick import Tick
from robotd.envelope import messages as m
from robotd.envelope.capsule import grant_from_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.robot import Robot
from robotd.motion.plan import Plan
from robotd.motion.planner import Planner
from sim.errors import SimError
from sim.harness.files import START_POSE, Capsule, write_config
from sim.rig import Rig

_READ_S = 0.004  # of each period, before the write


class Lockstep:
    """Plays the loop and the gateway. `watchers` are called after every tick."""

    def __init__(
        self,
        robot: str = "xlerobot",
        *,
        ceiling: Capsule | None = None,
        extra: str = "",
        start_pose: Sequence[float] = START_POSE,
        edit_calibration: Callable[[dict[str, dict[str, int]]], object] | None = None,
        zeros: bool = True,
        **world: Any,
    ) -> None:
        self.rig = Rig(robot, start_pose=start_pose, **world)
        calibration = self.rig.calibration()
        if edit_calibration:
            edit_calibration(calibration)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "calibration.json").write_text(json.dumps(calibration))
            path = write_config(
                folder,
                {bus: folder / bus for bus in self.rig.buses},
                folder / "calibration.json",
                robot=robot,
                start_pose=start_pose,
                ceiling=ceiling,
                extra=extra,
                layout=self.rig.layout,
                zeros=zeros,
            )
            self._attach(load_config(path), start_pose)

    @classmethod
    def on(cls, rig: Rig, config: Config, start_pose: Sequence[float]) -> Self:
        """For a robot that has a past, and a config of its own."""
        self = cls.__new__(cls)
        self.rig = rig
        self._attach(config, start_pose)
        return self

    def _attach(self, config: Config, start_pose: Sequence[float]) -> None:
        self.config = config
        self.robot, self.planner = Robot(self.config), Planner(self.config)
        self.grant = self.config.grant
        self.wires = dict(self.rig.buses)  # by the name that robotd knows each under
        self.results: dict[int, m.Result] = {}
        self.watchers: list[Callable[[Inputs, Outputs], None]] = []
        self.noise = packets.Noise()
        self.gateway_alive = self.guardian_alive = True
        self._ids = itertools.count(1)
        x, y, heading = start_pose
        self.restart(m.Pose(x, y, heading, known=True) if self.robot.drive else m.Pose())

    def restart(self, pose: m.Pose | None = None) -> None:
        """A new control process on the same servos."""
        self.tick = Tick(self.robot)
        self.state: State = initial_state(self.robot, self.now_s, None, pose or self.state.pose, 1800)
        self._audit: dict[str, int] = {}
        self._intents: list[m.Intent] = []

    @property
    def now_s(self) -> float:
        return self.rig.time_s

    def snapshot(self) -> m.Snapshot:
        return view.snapshot(self.tick.context(self.state))

    def narrow(self, capsule: Capsule) -> Grant:
        return intersect(grant_from_capsule(capsule, "caller"), self.config.grant)

    def step(self) -> Outputs:
        settings = {
            bus: {i: reply[1:] for i, reply in self._read(bus, [servo], 0, registers.SETTINGS_LENGTH).items()}
            for bus, servo in self._audit.items()
        }
        feedback = {}
        for bus, motors in self.robot.bus_motors.items():
            replies = self._read(bus, [one.id for one in motors], registers.TORQUE, registers.FEEDBACK_LENGTH)
            feedback[bus] = {i: registers.decode_feedback(reply) for i, reply in replies.items()}
        self.rig.step(_READ_S)
        intents, self._intents = self._intents, []
        if self.gateway_alive:
            intents.append(m.Ping(1))
        outputs = self._apply(Inputs(self.now_s, feedback, settings, [], intents, self.guardian_alive))
        self._audit = outputs.audit
        self.rig.step(self.robot.period_s - _READ_S)
        return outputs

    def run(self, seconds: float) -> None:
        for _ in range(round(seconds / self.robot.period_s)):
            self.step()

    def estop(self) -> None:
        """Between two ticks, as the loop would take it."""
        self._apply(Inputs(self.now_s, stops=[Stop("estop", "Stopped by a test.")]))

    def send(self, kind: Callable[..., m.Intent], *fields: Any, **named: Any) -> int:
        """Queue an intent for the next tick. Returns its id."""
        request_id = next(self._ids)
        self._intents.append(kind(request_id, *fields, **named))
        return request_id

    def wait(self, request_id: int, timeout_s: float = 120.0) -> m.Result:
        give_up_s = self.now_s + timeout_s
        while request_id not in self.results:
            if self.now_s > give_up_s:
                raise SimError(f"Control did not answer within {timeout_s:g} s.")
            self.step()
        return self.results[request_id]

    def enable(self) -> m.Result:
        while not self.state.surveyed:
            self.step()
        return self.wait(self.send(m.Enable, self.state.latch.epoch))

    def reset(self) -> m.Result:
        return self.wait(self.send(m.Reset, self.state.latch.epoch))

    def plan(self, method: str, *args: Any, grant: Grant | None = None, **named: Any) -> Plan:
        """Call a method of the planner. Raises Refusal."""
        plan: Plan = getattr(self.planner, method)(grant or self.grant, self.snapshot(), *args, **named)
        return plan

    def start(
        self, motion: m.Motion, timeout_s: float = 60.0, grant: Grant | None = None, **named: Any
    ) -> int:
        """Hand control a motion, planned or not."""
        packed = msgspec.msgpack.encode(grant or self.grant)
        epoch = self.state.latch.epoch
        return self.send(m.Start, epoch, "test", packed, motion, self.now_s + timeout_s, **named)

    def begin(self, method: str, *args: Any, grant: Grant | None = None, **named: Any) -> int:
        """Plan a motion and start it. A refusal becomes its `denied` result."""
        try:
            plan = self.plan(method, *args, grant=grant, **named)
        except Refusal as refusal:
            request_id = next(self._ids)
            self.results[request_id] = m.Result(request_id, "denied", refusal.detail, refusal.code)
            return request_id
        return self.start(plan.motion, plan.timeout_s, grant)

    def do(self, method: str, *args: Any, **named: Any) -> m.Result:
        return self.wait(self.begin(method, *args, **named))

    def _read(self, bus: str, ids: list[int], address: int, length: int) -> dict[int, bytes]:
        replies: dict[int, bytes] = {}
        data = self.wires[bus].exchange(packets.sync_read(ids, address, length))
        packets.take_replies(data, length, replies, self.noise)
        return replies

    def _apply(self, inputs: Inputs) -> Outputs:
        outputs = self.tick.step(self.state, inputs)
        for bus, packet in outputs.packets.items():
            self.wires[bus].exchange(packet)
        for result in outputs.results:
            if self.results.setdefault(result.id, result) is not result:
                raise SimError(f"Control answered twice: {result}")
        for watcher in self.watchers:
            watcher(inputs, outputs)
        return outputs
