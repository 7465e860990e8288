"""`robotd check`, and `robotd reload`, which checks the files here and has the guardian read them itself."""

import json
import socket
from typing import Any

from robotd.body.doubt import ArmDoubt
from robotd.body.zeros import arm_step, faults
from robotd.cli.local import load_ready
from robotd.common.errors import SetupError
from robotd.config import model
from robotd.config.load import load_config
from robotd.envelope.robot import Robot
from robotd.gateway.catalog import Catalog
from robotd.guardian import sockets
from robotd.guardian.reload import PATIENCE_S
from robotd.terminal.options import AsJson, Config, command
from robotd.terminal.output import BAD_SETUP, FAILED, complain, report, report_failure, say, say_json


@command
def check(path: Config, as_json: AsJson = False) -> int:
    """Check a config, its grants and its calibration."""
    config = load_ready(path)
    robot, warnings = config.description, _warnings(config, as_json)
    if found := faults(robot, config.calibration, config.zeros):
        limbs = " and the ".join(dict.fromkeys(fault.limb.replace("_", " ") for fault in found))
        for fault in () if as_json else found:
            complain(fault.detail)
        detail = f"robotd will start, but the {limbs} may not move."
        report_failure(found[0].code, detail, as_json, {"faults": [fault._asdict() for fault in found]})
        return BAD_SETUP
    doubts = Robot(config).doubts
    local = f'local grant "{config.local_grant.name}"' if config.local_grant else "no local grant"
    report(
        as_json,
        {"ok": True, "robot": robot.name, "servos": len(robot.motors), "warnings": warnings}
        | {"doubt_mm": {name: round(doubt.most_m * 1000) for name, doubt in doubts.items()}},
        f'{path} is good: {robot.name}, {len(robot.motors)} servos, ceiling "{config.grant.name}", {local}.',
        *(_doubt_line(config, name, doubt) for name, doubt in doubts.items()),
        "No port was opened; the servos are checked when the robot is enabled.",
    )
    return 0


def _doubt_line(config: model.Config, arm: str, doubt: ArmDoubt) -> str:
    line = f"At full reach, the {arm} gripper may be {doubt.most_m * 1000:.0f} mm from where robotd puts it."
    if not doubt.roll_known:
        line += (
            " Its wrist roll's zero is not known, so `roll`, picking and a wrist camera's pose are denied."
        )
    if doubt.roll_known and config.zeros.keys() >= set(config.description.arms[arm].motors[:5]):
        return line
    return f"{line} {arm_step(config.description, arm)}"


@command
def reload(path: Config, as_json: AsJson = False) -> int:
    """Give the running daemon the grants now on disk."""
    try:
        config = load_config(path)
    except SetupError as error:
        raise SetupError(f"{error} Nothing was reloaded, so the old grants stay.") from None
    reply = _ask_guardian(config.state_dir)
    if "error" in reply:
        report_failure("reload.failed", reply["error"], as_json)
        return FAILED
    warnings = _warnings(config, as_json)
    if as_json:
        say_json(reply | {"warnings": warnings})
        return 0
    local = "no local grant" if reply["local_grant"] is None else f'local grant "{reply["local_grant"]}"'
    done = "Reloaded" if reply["changed"] else "The grants are unchanged in"
    say(f'{done} {reply["config"]}: ceiling "{reply["ceiling"]}", {local}.')
    if reply["needs_restart"]:
        complain(f"Changed too, and not in force until a restart: {', '.join(reply['needs_restart'])}.")
    return 0


def _warnings(config: model.Config, as_json: bool) -> list[str]:
    """A person is told them at once."""
    warnings = [*config.warnings, *Catalog(config).survey()[1]]
    if not as_json:
        for warning in warnings:
            complain(f"Warning: {warning}")
    return warnings


def _ask_guardian(state_dir: str) -> dict[str, Any]:
    try:
        with sockets.address(state_dir, sockets.RELOAD) as path, socket.socket(socket.AF_UNIX) as guardian:
            guardian.settimeout(2 * PATIENCE_S + 5)
            guardian.connect(path)
            with guardian.makefile("rb") as reply:
                return dict(json.load(reply))
    except (FileNotFoundError, ConnectionRefusedError):
        why = f"No daemon is running on {state_dir}. Start it, or restart it if `state_dir` has changed."
    except PermissionError:
        why = f"{state_dir} is closed to this user. Run this as the daemon's user, or with sudo."
    except (OSError, ValueError):
        why = "The daemon did not answer, so the old grants may still be in force. Restart it."
    return {"error": why}
