"""From the ring's records to the bytes of one MCAP file."""

import io
import math
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from mcap.writer import Writer

from firmware_limits.registers import AMPS_PER_UNIT, Feedback
from robotd import __version__
from robotd.body.calibration import scale_for
from robotd.control import ring_writer
from robotd.control.ring_writer import Step
from robotd.envelope import messages as m
from robotd.envelope import ring
from robotd.trail.flight import AFTER_S, BEFORE_S, layout
from robotd.trail.flight.layout import Event, ServoRow, Setup, TickRow
from robotd.trail.flight.ring_reader import Record

_DEGREES_PER_TICK = 360 / 4096


def _last_step_s(records: Sequence[Record], mark: Record) -> float:
    """The time of a stop. After control's death the mark is its successor's, and comes too late."""
    steps = (r.time_s for r in records if r.kind == ring.STEP and r.end <= mark.place)
    return max(steps, default=mark.time_s)


def window(records: Sequence[Record], mark: Record) -> list[Record]:
    """The steps around a mark, with an opening at the start and wherever records were lost."""
    last_s = _last_step_s(records, mark)
    states = [r for r in records if r.kind in (ring.KEYFRAME, ring.OPENING)]
    first = max((r.place for r in states if r.time_s <= last_s - BEFORE_S), default=0)
    chosen, reached = [], -1
    for record in records:
        if record.place < first or record.time_s > mark.time_s + AFTER_S:
            continue
        if record.place != reached:
            if record.kind not in (ring.KEYFRAME, ring.OPENING):
                continue
            record = record._replace(kind=ring.OPENING)
        reached = record.end
        if record.kind in (ring.STEP, ring.OPENING):
            chosen.append(record)
    return chosen


def describe(motion: m.Motion) -> str:
    if isinstance(motion, m.ArmPath):
        goal = ", ".join(f"{math.degrees(q):.0f}" for last in motion.waypoints[-1:] for q in last)
        return f"{motion.arm} arm to ({goal}) degrees"
    if isinstance(motion, m.GripperMove):
        verb = "grasp" if motion.grasp else f"to {math.degrees(motion.jaw_rad):.0f} degrees"
        return f"{motion.arm} gripper {verb} with {motion.force_n:g} N"
    if isinstance(motion, m.HeadMove):
        return f"head to pan {math.degrees(motion.pan_rad):.0f}, tilt {math.degrees(motion.tilt_rad):.0f}"
    if isinstance(motion, m.Follow | m.Limp):
        return f"{motion.limb.replace('_', ' ')} {'limp' if isinstance(motion, m.Limp) else 'streamed'}"
    if isinstance(motion, m.DriveTo):
        return f"base to ({motion.x:.2f}, {motion.y:.2f}) at {motion.speed_mps:.2f} m/s"
    return f"base at vx {motion.vx:.2f}, vy {motion.vy:.2f}, omega {motion.omega:.2f}"


def _events(step: Step) -> Iterator[Event]:
    for stop in step.inputs.stops:
        yield Event("stop", stop.detail, str(stop.id), stop.code)
    for intent in step.inputs.intents:
        if isinstance(intent, m.Start):
            kind = "stream" if isinstance(intent.motion, m.DriveVelocity) else "motion"
            yield Event(kind, f"{describe(intent.motion)}, for {intent.owner}", str(intent.id))
        elif isinstance(intent, m.Aim):
            targets = (
                f"{limb} to ({', '.join('-' if q is None else f'{math.degrees(q):.1f}' for q in angles)})"
                for limb, angles in intent.targets.items()
            )
            yield Event("stream", f"{', '.join(targets)}, for {intent.owner}", str(intent.id))
        elif not isinstance(intent, m.Ping):
            yield Event("request", type(intent).__name__, str(intent.id))
    if step.outputs is None:
        yield Event("crash", "The tick raised an error on this step.")
    for result in step.outputs.results if step.outputs else ():
        yield Event(result.outcome, result.detail, str(result.id), result.code or "")


def _servo_row(seen: Feedback, zero_tick: float, per_tick: float) -> ServoRow:
    return ServoRow(
        position_deg=round((seen.position - zero_tick) * per_tick, 2),
        goal_deg=round((seen.goal - zero_tick) * per_tick, 2),
        speed_dps=round(seen.speed * per_tick, 2),
        goal_speed_dps=round(seen.goal_speed * _DEGREES_PER_TICK, 2),
        load_pct=seen.load / 10,
        effort_limit_pct=seen.effort / 10,
        voltage_v=seen.voltage_dv / 10,
        current_a=round(seen.current * AMPS_PER_UNIT, 4),
        temperature_c=seen.temperature_c,
        torque=seen.torque == 1,
        status=seen.status,
    )


def _messages(setup: Setup, records: Sequence[Record]) -> Iterator[tuple[float, str, object]]:
    motors = []
    for motor in setup.description.motors:
        scale = None if motor.role == "wheel" else scale_for(motor, setup.calibration[motor.name])
        units = (scale.zero_tick, math.degrees(scale.rad_per_tick)) if scale else (0, _DEGREES_PER_TICK)
        motors.append((motor, units))
    decode, full_s = msgspec.msgpack.Decoder(Step).decode, records[0].time_s
    for record in records:
        now_s = record.time_s
        if record.kind == ring.OPENING:
            full_s = now_s
            if record is not records[0]:
                yield now_s, layout.EVENTS, Event("gap", "Steps are missing before here.")
            continue
        step = decode(record.payload)
        feedback = step.inputs.feedback
        packets = step.outputs.packets if step.outputs else {}
        written = " ".join(f"{bus}={packet.hex()}" for bus, packet in sorted(packets.items()))
        since_ms = round((now_s - full_s) * 1e3, 3)
        yield now_s, layout.TICK, TickRow(step.state, feedback is not None, since_ms, *step.pose, written)
        if feedback is not None:
            full_s = now_s
            rows = {
                motor.name: _servo_row(seen, *units)
                for motor, units in motors
                if (seen := feedback.get(motor.bus, {}).get(motor.id))
            }
            yield now_s, layout.SERVOS, rows
        for event in _events(step):
            yield now_s, layout.EVENTS, event


def _schema(kind: type) -> dict[str, Any]:
    """Spelled out, since Foxglove does not follow references."""
    schema: dict[str, Any] = msgspec.json.schema(kind)["$defs"][kind.__name__]
    return schema


def to_mcap(setup: Setup, records: Sequence[Record], mark: Record) -> bytes:
    """`records` is a `window`, and not empty."""
    stop = msgspec.msgpack.decode(mark.payload, type=ring_writer.Mark)
    stopped_s = _last_step_s(records, mark)
    wall_ns = stop.wall_ns - round((mark.time_s - stopped_s) * 1e9)
    # A Pi may think that it is 1970, and MCAP has no time before that.
    stopped_ns = max(wall_ns, math.ceil((stopped_s - records[0].time_s + 1) * 1e9))
    file = io.BytesIO()
    writer = Writer(file, enable_data_crcs=True)
    writer.start(library=f"robotd {__version__}")
    cause, robot = stop.cause, setup.description
    about = layout.About(
        layout.FORMAT, __version__, layout.this_platform(), robot.name, cause.code, cause.detail, stopped_ns
    )
    writer.add_metadata(layout.METADATA, {key: str(v) for key, v in msgspec.structs.asdict(about).items()})
    servos = dict.fromkeys((motor.name for motor in robot.motors), _schema(ServoRow))
    channels = {}
    for topic, name, schema in (
        (layout.SERVOS, "robotd.Servos", {"type": "object", "properties": servos}),
        (layout.TICK, "robotd.Tick", _schema(TickRow)),
        (layout.EVENTS, "robotd.Event", _schema(Event)),
    ):
        schema_id = writer.register_schema(name, "jsonschema", msgspec.json.encode(schema))
        channels[topic] = writer.register_channel(topic, "json", schema_id)
    for time_s, topic, message in _messages(setup, records):
        time_ns = stopped_ns + round((time_s - stopped_s) * 1e9)
        writer.add_message(channels[topic], time_ns, msgspec.json.encode(message), time_ns)
    tape = layout.Tape(setup, stopped_s, [(r.kind, msgspec.Raw(r.payload)) for r in records])
    packed = zlib.compress(msgspec.msgpack.encode(tape), 3)
    writer.add_attachment(stopped_ns, stopped_ns, layout.ATTACHMENT, "application/zlib", packed)
    writer.finish()  # type: ignore[no-untyped-call]
    return file.getvalue()
