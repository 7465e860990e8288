"""`robotd status` and `robotd skills`."""

import time

from rich.console import Console
from rich.table import Table
from rich.text import Text

from robotd.client import Client, NotAllowed
from robotd.client.results import Json
from robotd.common.errors import not_at_rest
from robotd.terminal.options import asks
from robotd.terminal.output import clean

_STATE_STYLES = {"enabled": "bold green", "disabled": "bold yellow", "stopped": "bold red"}
_NEXT = {
    "disabled": "`robotd enable` lets callers move it",
    "problem": "mend the problem, then `robotd enable`",
    "stopped": "remove the cause, then `robotd reset` and `robotd enable`",
}
_JOINTS = ("pan", "lift", "elbow", "wrist", "roll")
_MUTE_S = 0.1  # As for control, which stops the robot then.


def show_status(status: Json) -> None:
    console = Console()
    summary = Table.grid(padding=(0, 2))
    summary.add_column(style="bold", no_wrap=True)
    summary.add_column(overflow="fold")
    summary.add_row("State", _text(status["state"], _STATE_STYLES.get(status["state"], "")))
    for label, line, style in _summary(status):
        summary.add_row(label, _text(line, style))
    console.print(summary)
    if status.get("joints"):
        console.print()
        console.print(_joints(status["joints"]))
    if status.get("servos"):
        console.print()
        console.print(_servos(status["servos"]))
    if status.get("operator") is False:
        hint = "For more, give the operator's token: --config, --state-dir or --token-file."
        console.print()
        console.print(_text(hint, "dim"))


def _summary(status: Json) -> list[tuple[str, str, str]]:
    cause, problem = status.get("cause"), status.get("problem")
    rows = [("DANGER", not_at_rest(servos), "bold red")] if (servos := status.get("unconfirmed")) else []
    if cause:
        rows.append(("Cause", _WHY.format_map(cause), "red"))
    if problem:
        rows.append(("Problem", "it is still there" if problem == cause else _WHY.format_map(problem), "red"))
    if battery := status.get("battery"):
        charge = "" if battery["percent"] is None else f", about {battery['percent']}%"
        rows.append(
            (
                "Supply",
                battery["warning"] or f"{battery['voltage_v']} V{charge}",
                "red" * bool(battery["warning"]),
            )
        )
    for limb, why in status.get("denied", {}).items():
        rows.append(("Denied", f"the {limb.replace('_', ' ')}: {_WHY.format_map(why)}", "yellow"))
    if status.get("saving_failure"):
        rows.append(("Disk", f"the state cannot be saved: {status['saving_failure']}", "red"))
    for key, what in (("trail_failure", "the trail"), ("authority_failure", "tokens and budgets")):
        if failure := status.get("records", {}).get(key):
            rows.append(("Disk", f"{what} cannot be written: {failure}", "red"))
    if since := status.get("records", {}).get("whole_since"):
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(since))
        rows.append(("Trail", f"it has rotated, and is whole since {when}", ""))
    if status["state"] in _NEXT:
        rows.append(("Next", _NEXT["problem" if problem and not cause else status["state"]], ""))
    if busy := status.get("busy"):
        rows.append(("Moving", ", ".join(f"{limb} for {owner}" for limb, owner in busy.items()), ""))
    parts = [(f"{arm.capitalize()} gripper", pose, _GRIPPER) for arm, pose in status.get("arms", {}).items()]
    for label, reading, form in (
        *parts,
        ("Head", status.get("head"), _HEAD),
        ("Base", status.get("base"), _BASE),
    ):
        if reading and "error" in reading:
            stale = reading["code"] == "reading.stale"
            rows.append((label, "a servo is not answering" if stale else reading["error"], "yellow"))
        elif reading:
            doubt = f", within {reading['doubt_mm']} mm" if reading.get("doubt_mm") else ""
            rows.append((label, form.format_map(reading) + doubt, ""))
    for name, camera in status.get("cameras", {}).items():
        mode = " {width}x{height} {format}".format_map(camera) if camera["width"] else ""
        rate = f", {camera['measured_fps']:g} fps" if camera["measured_fps"] else ""
        line = camera["detail"] or f"{camera['state']}{mode}{rate}"
        rows.append((f"{name.capitalize()} camera", line, "yellow" if camera["detail"] else ""))
    for name, driver in status.get("drivers", {}).items():
        facts = [driver["state"], *["mock"] * driver["mock"], *["unconfined"] * (driver["confined"] is False)]
        facts += [f"restarted {driver['restarts']} times"] * bool(driver["restarts"])
        facts += ["NO STOP CONFIRMED: check the device"] * driver["unconfirmed"]
        why = f". {_WHY.format_map(driver['problem'])}" if driver["problem"] else ""
        rows.append((f"Driver {name}", ", ".join(facts) + why, "red" if driver["problem"] else ""))
    if status.get("loop", {}).get("rate_hz"):
        priority = "real-time" if status["loop"]["realtime"] else "ordinary"
        rows.append(("Loop", _LOOP.format_map(status["loop"]) + f", {priority} priority", ""))
    return rows


_WHY = "{detail} ({code})"
_GRIPPER = "x {x:z.3f}  y {y:z.3f}  z {z:z.3f} m, pitch {pitch:z.0f} deg, grip {grip}"
_HEAD = "pan {pan:z.1f}  tilt {tilt:z.1f} deg"
_BASE = "x {x:z.3f}  y {y:z.3f} m (within {uncertainty_m:.3f}), heading {heading:z.3f} rad"
_LOOP = "{rate_hz} Hz, {late_ticks} of {ticks} ticks late"


def _joints(arms: Json) -> Table:
    table = _table("Arm (deg)", *_JOINTS, "gripper %")
    for arm, reading in arms.items():
        values = [f"{value:z.1f}" for value in reading.get("positions", ())] or ["?"] * 6
        table.add_row(*map(_text, (arm, *values)))
    return table


def _servos(servos: Json) -> Table:
    table = _table("Servo", "id", "temp C", "volts", "load %", "torque", "health")
    for name, servo in servos.items():
        if servo["age_s"] is None or servo["age_s"] > _MUTE_S:
            table.add_row(_text(name), _text(servo["id"]), "", "", "", "", _text("not answering", "red"))
            continue
        volts, load = f"{servo['voltage_v']:.1f}", f"{servo['load_pct']:z.0f}"
        figures = servo["id"], servo["temperature_c"], volts, load
        health = _text(", ".join(servo["faults"]), "red") if servo["faults"] else _text("ok", "green")
        table.add_row(_text(name), *map(_text, figures), "on" if servo["torque"] else "off", health)
    return table


def show_skills(reply: Json) -> None:
    table = Table("Skill", "What it does; [optional] arguments", box=None, pad_edge=False)
    table.columns[0].no_wrap = True
    table.columns[1].header = _text(table.columns[1].header)
    for skill in reply["skills"]:
        schema = skill["arguments"]
        required = schema.get("required", ())
        others = {name: shape for name, shape in schema.get("properties", {}).items() if name not in required}
        optional = [_optional(name, others[name]) for name in sorted(others, key=lambda name: name == "wait")]
        about = _text(skill["summary"])
        if required or optional:
            about = Text("\n").join([about, _text(" ".join([*required, *optional]), "cyan")])
        names = [_text(skill["name"], "bold"), *(_text(f" or {alias}", "dim") for alias in skill["aliases"])]
        table.add_row(Text("\n").join(names), about)
    Console().print(table)


def _optional(name: str, shape: Json) -> str:
    default = shape.get("default")
    return f"[{name}]" if default is None else f"[{name}={str(default).lower()}]"


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for heading in others:
        table.add_column(heading, justify="right")
    return table


def _text(value: object, style: str = "") -> Text:
    """Never markup: a name such as `[red]` is shown as it is."""
    return Text(clean(value), style)


@asks(show_status)
def status(robot: Client) -> Json:
    """Show the state, arms, base and servo health."""
    # The operator's `/state`, or else as much of it as this caller may read.
    try:
        return robot.state()
    except NotAllowed as error:
        if error.status == 401 and error.code != "token.missing":
            raise
        identified = error.status == 403
    health = robot.health()
    known: Json = {"ok": health.ok, "state": health.state, "operator": False}
    if health.unconfirmed:
        known["unconfirmed"] = health.unconfirmed
    if not identified:
        return known
    if "error" not in (seen := robot.call("observe")):
        return seen | known
    for part, skill in (("joints", "read_joints"), ("arms", "read_arm_pose")):
        readings = {arm: robot.call(skill, arm=arm) for arm in ("left", "right")}
        known[part] = {arm: reading for arm, reading in readings.items() if _exists(reading)}
    if _exists(base := robot.call("read_base")):
        known["base"] = base
    return known


def _exists(reading: Json) -> bool:
    return reading.get("outcome") != "denied" and reading.get("code") != "limb.unknown"


@asks(show_skills)
def skills(robot: Client) -> Json:
    """List the skills that you may call."""
    return {"skills": robot.skills()}
