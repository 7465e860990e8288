"""`robotd reload`: check the files here, then have the guardian read them itself."""

import json
import socket
from pathlib import Path
from typing import Any

from robotd.common.errors import SetupError
from robotd.terminal.output import FAILED, complain, report_failure, say, say_json


def reload(path: Path, as_json: bool) -> int:
    from robotd.config.load import load_config
    from robotd.gateway.catalog import Catalog

    try:
        config = load_config(path)
    except SetupError as error:
        raise SetupError(f"{error} Nothing was reloaded, so the old grants stay.") from None
    report = _ask_guardian(config.state_dir)
    if "error" in report:
        report_failure("reload.failed", report["error"], as_json)
        return FAILED
    warnings = [*config.warnings, *Catalog(config).survey()[1]]
    if as_json:
        say_json(report | {"warnings": warnings})
        return 0
    for warning in warnings:
        complain(f"Warning: {warning}")
    local = "no local grant" if report["local_grant"] is None else f'local grant "{report["local_grant"]}"'
    done = "Reloaded" if report["changed"] else "The grants are unchanged in"
    say(f'{done} {report["config"]}: ceiling "{report["ceiling"]}", {local}.')
    if report["needs_restart"]:
        complain(f"Changed too, and not in force until a restart: {', '.join(report['needs_restart'])}.")
    return 0


def _ask_guardian(state_dir: str) -> dict[str, Any]:
    from robotd.guardian import sockets
    from robotd.guardian.reload import PATIENCE_S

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
