"""The servo habits that robotd was built on, tried on one gripper and one wheel.

`note` is a habit that differs from the simulator's but that robotd allows for. `fail` is one it relies on.
"""

import time

from firmware_limits import registers, writes
from robotd.body.description import Motor
from robotd.bus.wire import WRITE_GAP_S, Bus, read_registers
from robotd.common.errors import SetupError
from robotd.setup.chain import apart
from robotd.setup.jog import PROBE_EFFORT, Jog
from robotd.setup.owner import uninterrupted
from robotd.setup.report import Report

_STEP_TICKS = 60  # 5 degrees
_WHEEL_SPEED = 600
_RACES = 4
_START_DUTY = 16  # register 24, which the servo adds to any error
_RESTART, _RESTART_S = 0x08, 5.0
_MAX_TEMPERATURE = 13


def try_joint(jog: Jog, report: Report, jaw: Motor) -> None:
    jog.release(jaw)
    if jog.energise(jaw):
        report.add("goal_gives_torque", "ok", "A goal turns a limp servo's torque on.")
    else:
        report.add(
            "goal_gives_torque",
            "note",
            "A goal leaves a limp servo limp. robotd then turns torque on itself.",
        )
    if abs(jog.move(jaw, jog.inward(jaw, 3 * _STEP_TICKS), PROBE_EFFORT)) < _STEP_TICKS:
        report.add(
            "follows_goal", "fail", f"{jaw.name} does not follow its goal, so its habits cannot be tried."
        )
        return
    for trial in (_effort, _torque_on, _races, _limits, _restart):
        trial(jog, report, jaw)


def _effort(jog: Jog, report: Report, jaw: Motor) -> None:
    """With no effort allowed the jaw must stay put. A little effort then gives the loop an error to show."""
    start = jog.look(jaw).position
    jog.send(jaw, jog.leap(jaw, goal := jog.inward(jaw, _STEP_TICKS), 0))
    time.sleep(0.3)
    seen = jog.settle(jaw)
    moved = abs(seen.position - start)
    capped = moved <= 10 and seen.load <= 10
    report.add(
        "torque_limit",
        "ok" if capped else "fail",
        f"With a torque limit of 0 the duty was {seen.load / 10:g}%, and the jaw moved {moved} ticks."
        + " Every force limit depends on that register." * (not capped),
    )
    if abs(seen.target - goal) <= 5:
        report.add("target_register", "ok", "Register 67 shows the goal in use.")
    else:
        detail = f"Register 67 read {seen.target} for a goal of {goal}."
        if seen.target:
            report.add("target_register", "fail", f"{detail} Enabling will take that for a lurch.")
        else:
            report.add("target_register", "note", f"{detail} robotd goes by positions alone.")

    errors = duties = 0
    for _ in range(3):
        jog.move(jaw, start, PROBE_EFFORT)
        jog.send(jaw, jog.leap(jaw, jog.inward(jaw, 16), PROBE_EFFORT))
        end_s = time.monotonic() + 0.15
        while time.monotonic() < end_s:
            seen = jog.look(jaw)
            if 3 <= (error := abs(seen.target - seen.position)) <= 30 and seen.load < seen.effort:
                errors, duties = errors + error - 1, duties + seen.load - _START_DUTY
    if not errors:
        report.add("position_gain", "warn", "The position loop's gain could not be measured.")
        return
    gain = jog.axes[jaw].variant.position_gain(jog.config.position_gain)
    share = duties / errors / (gain / 4)
    detail = f"A tick of error gives {duties / errors / 10:.2f}% duty; robotd assumes {gain / 40:g}%."
    if 0.6 <= share <= 1.6:
        report.add("position_gain", "ok", detail)
    else:
        report.add(
            "position_gain", "note", f"{detail} Arms will sag or lift a little; force limits still hold."
        )


def _torque_on(jog: Jog, report: Report, jaw: Motor) -> None:
    """The goal that is left behind is the gate's, five degrees away, so a jump is harmless."""
    chain = jog.chains[jaw.bus]
    start = jog.settle(jaw).position
    command = jog.leap(jaw, jog.inward(jaw, _STEP_TICKS), PROBE_EFFORT)
    assert command is not None
    jog.send(jaw, command._replace(effort=0))
    jog.release(jaw)
    chain.write(jaw.id, {registers.EFFORT: writes.word(command.effort), registers.TORQUE: b"\1"})
    time.sleep(0.2)
    if abs(jog.settle(jaw).position - start) < _STEP_TICKS / 2:
        report.add("torque_on_jumps", "ok", "Torque alone holds a servo where it is.")
    else:
        report.add(
            "torque_on_jumps",
            "note",
            "Torque alone sends a servo to its old goal. robotd writes a goal first.",
        )
    jog.move(jaw, start, PROBE_EFFORT)


def _cancelled(jog: Jog, jaw: Motor, gap_s: float) -> int:
    """How many goals were lost to a harmless write that came this long after."""
    chain, lost = jog.chains[jaw.bus], 0
    second = writes.sync_write(registers.LOCK, {jaw.id: b"\1"})
    for _ in range(_RACES):
        start = jog.settle(jaw).position
        first = jog.packet(jaw, command := jog.leap(jaw, jog.inward(jaw, _STEP_TICKS), PROBE_EFFORT))
        chain.send(*((first, second) if gap_s else (first + second,)))
        time.sleep(0.3)
        seen = jog.look(jaw)  # a stiff jaw moves little, so its target is the better witness, where it shows
        if abs((seen.target or seen.position) - start) < _STEP_TICKS / 4:
            lost += 1
            jog.send(jaw, command)
        jog.move(jaw, start, PROBE_EFFORT)
    return lost


def _races(jog: Jog, report: Report, jaw: Motor) -> None:
    if lost := _cancelled(jog, jaw, 0):
        report.add(
            "write_race", "ok", f"A write straight after a goal cancelled it {lost} times in {_RACES}."
        )
    else:
        report.add(
            "write_race",
            "note",
            "A write straight after a goal did not cancel it. robotd leaves a gap anyway.",
        )
    lost = _cancelled(jog, jaw, WRITE_GAP_S)
    detail = f"A write {WRITE_GAP_S * 1000:g} ms after a goal, as robotd's are, cancelled {lost} of {_RACES}."
    # A computer that is held up sends two packets as one, so a single loss proves nothing.
    report.add(
        "write_gap", "fail" if lost > 1 else "ok", detail + " A stop could be lost that way." * (lost > 1)
    )


def _limits(jog: Jog, report: Report, jaw: Motor) -> None:
    """The servo's limit is drawn in, so that a goal beyond it is still well within the real range."""
    start = jog.settle(jaw).position
    goal = jog.inward(jaw, 2 * _STEP_TICKS)
    limit, address = (start + goal) // 2, registers.TRAVEL[goal > start]
    try:
        jog.chains[jaw.bus].write(jaw.id, {address: writes.word(limit)})
        past = abs(jog.move(jaw, goal, PROBE_EFFORT)) - _STEP_TICKS
        jog.move(jaw, start, PROBE_EFFORT)
    finally:
        with uninterrupted():
            jog.prepare(jaw)
    if past < _STEP_TICKS / 3:
        report.add("position_limits", "ok", "A servo stops at its own position limit.")
    else:
        report.add("position_limits", "fail", f"A servo went {past} ticks past its own position limit.")


def _restart(jog: Jog, report: Report, jaw: Motor) -> None:
    chain = jog.chains[jaw.bus]
    limit_c = chain.table(jaw.id).data[_MAX_TEMPERATURE]
    marked = limit_c - 7
    chain.write(jaw.id, {registers.LOCK: b"\1", _MAX_TEMPERATURE: bytes([marked])})
    chain.tell(jaw.id, _RESTART)
    jog.axes[jaw].live = False
    give_up_s = time.monotonic() + _RESTART_S
    time.sleep(0.1)
    while not (table := chain.read(jaw.id)):
        if time.monotonic() > give_up_s:
            raise SetupError(f"{jaw.name} did not come back from a restart. Switch the servos off and on.")
    seen = table.feedback
    kept = table.data[_MAX_TEMPERATURE] == marked
    jog.prepare(jaw)
    if seen.torque and seen.acceleration and kept:
        report.add(
            "restart_shows", "warn", "The servo ignores the restart instruction, so a restart was not tried."
        )
        return
    if not seen.acceleration or (not seen.torque and seen.effort == jog.axes[jaw].power_up_effort):
        report.add("restart_shows", "ok", "A restart shows in the registers that robotd watches.")
    else:
        report.add("restart_shows", "fail", "A restart does not show, so robotd would miss a brown-out.")
    if kept:
        report.add(
            "eeprom_lock", "fail", "A locked setting outlived a restart, so enabling wears the EEPROM."
        )
    else:
        report.add("eeprom_lock", "ok", "Settings written under the lock are forgotten at a restart.")


def try_bus(jog: Jog, report: Report) -> None:
    bus, motors = next(iter(jog.robot.bus_motors.items()))
    ids = [motor.id for motor in motors]
    asked = [*ids[:1], next(unused for unused in range(200, 0, -1) if unused not in ids), *ids[1:]]
    wire, heard = Bus(jog.chains[bus].fd, asked), set[int]()
    for _ in range(10):
        heard |= read_registers({wire: asked}, registers.TORQUE, 2)[0].keys()
        time.sleep(0.02)
    if heard == set(ids):
        report.add("mute_slot", "ok", "The servos after a mute one still answer a group read.")
    else:
        report.add(
            "mute_slot",
            "note",
            "A mute servo silences those after it. robotd still stops, but names them all.",
        )
    echoing = [name for name, chain in jog.chains.items() if chain.echoes]
    if echoing:
        report.add(
            "echo", "note", f"These adapters echo what is sent, which robotd drops: {', '.join(echoing)}."
        )
    else:
        report.add("echo", "ok", "No adapter echoes what is sent.")


def try_wheel(jog: Jog, report: Report, wheel: Motor) -> None:
    """Nothing is shown until the wheel has stopped, since a terminal can keep a writer waiting."""
    jog.energise(wheel)
    rates: list[float] = []
    told = reported = resumed = 0

    def turning() -> None:
        nonlocal told, reported, resumed
        told = jog.axes[wheel].goal_speed
        seen, seen_s = jog.look(wheel), time.monotonic()
        for _ in range(3):  # with nothing sent meanwhile
            time.sleep(0.3)
            before, before_s, seen, seen_s = seen, seen_s, jog.look(wheel), time.monotonic()
            rates.append(apart(seen.position, before.position) / (seen_s - before_s))
        reported = seen.speed
        jog.release(wheel)
        jog.settle(wheel)
        jog.chains[wheel.bus].write(wheel.id, {registers.TORQUE: b"\1"})
        time.sleep(0.3)
        resumed = jog.look(wheel).speed

    jog.spin(wheel, _WHEEL_SPEED, 0.6, turning)
    rate = sorted(rates)[1]  # the middle one is proof against one late reading
    right = abs(rate - told) <= 0.2 * told and abs(reported - rate) <= 0.2 * told + 50
    detail = f"Told {told} tick/s, a wheel turned at {rate:.0f} and reported {reported}."
    report.add(
        "wheel_speed", "ok" if right else "fail", detail + " Speed limits depend on these." * (not right)
    )
    if abs(rates[-1]) > told / 4:
        report.add("no_bus_timeout", "ok", "A wheel runs on when commands cease, so only a stop stops it.")
    else:
        report.add("no_bus_timeout", "note", "A wheel stopped by itself when commands ceased.")
    if abs(resumed) > told / 4:
        detail = "Given torque again, a wheel resumes its old speed; robotd zeroes it first."
        report.add("wheel_resumes", "ok", detail)
    else:
        report.add("wheel_resumes", "note", "Given torque again, a wheel stays still.")
    report.add("wheel_stops", "ok", "A speed of zero stops a wheel.")
