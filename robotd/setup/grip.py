"""How hard a gripper really grips, by a kitchen scale."""

import math

from firmware_limits.floors import Floors
from robotd.body.description import Motor
from robotd.config.load import load_config
from robotd.control.gripper import grip_torque_nm
from robotd.setup import config_file
from robotd.setup.home import Home
from robotd.setup.jog import PROBE_EFFORT, Jog
from robotd.setup.owner import Owner, confirm
from robotd.setup.report import Report

_GRIP_N, _N_PER_GRAM = 10.0, 0.00981


def check(home: Home, jog: Jog, owner: Owner, report: Report) -> None:
    owner.step("Grip force")
    if not confirm(
        owner, "scale", "Grip force is only estimated. Measure it with a flat kitchen scale?", False
    ):
        return
    config, ratios = load_config(home.config), []
    for jaw in (motor for motor in jog.axes if motor.role == "gripper"):
        jog.energise(jaw)
        mirrored = bool(config.calibration[jaw.name].drive_mode)
        ratios.append(_weigh(jog, owner, report, jaw, mirrored) or 0.0)
    loosest_n = Floors().max_grip_force_n
    floor_n = max(loosest_n / 20, math.floor(10 * loosest_n / max(*ratios, 1.0)) / 10)
    if max(ratios) > 1.1 and floor_n < config.floors.max_grip_force_n:
        config_file.change(home, {("floors", "max_grip_force_n"): floor_n})
        report.changes.append(f"floors.max_grip_force_n to {floor_n:g}")
        owner.say(
            f"The grip floor is now {floor_n:g} N, so that the true force stays under {loosest_n:g} N. "
            f"A grant's or a caller's newtons press {max(ratios):.1f} times as hard as they say.",
            "note",
        )


def _weigh(jog: Jog, owner: Owner, report: Report, jaw: Motor, mirrored: bool) -> float | None:
    """How many times harder than estimated the gripper presses. None if that was not shown."""
    axis, code = jog.axes[jaw], f"grip_force.{jaw.name}"
    shut, wide = axis.allowed[::-1] if mirrored else axis.allowed
    force_n = min(_GRIP_N, jog.config.floors.max_grip_force_n)
    jog.move(jaw, round(shut + 0.6 * (wide - shut)), PROBE_EFFORT)
    owner.wait(
        f"scale.place.{jaw.name}",
        f"Zero the scale, and hold its edge between the fingertips of {jaw.name}, one on the pan and one "
        "underneath. Keep your own fingers clear: it will close.",
    )
    # The effort that the daemon gives a grasp of this force.
    effort = axis.variant.duty_for_torque(grip_torque_nm(axis.variant, axis.travel, force_n), axis.voltage_v)
    try:
        jog.move(jaw, shut, min(effort, PROBE_EFFORT))
        if abs(axis.position - shut) < 60:
            report.add(code, "warn", f"{jaw.name} closed on nothing, so its force was not measured.")
            return None
        jog.move(jaw, shut, effort)
        grams = owner.number(
            f"scale.grams.{jaw.name}", "How many grams does the scale show?", 50, 10000, None
        )
    except BaseException:
        jog.send(jaw, jog.gate.hold(axis, 0))  # a stop leaves a grip alone, and this one is only a trial
        raise
    jog.move(jaw, round(shut + 0.6 * (wide - shut)), PROBE_EFFORT)
    ratio = grams * _N_PER_GRAM / force_n
    detail = f"Asked for {force_n:g} N, {jaw.name} pressed with {grams * _N_PER_GRAM:.1f} N."
    report.add(code, "ok" if 0.8 <= ratio <= 1.1 else "note", detail)
    return ratio
