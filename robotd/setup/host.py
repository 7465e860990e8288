"""What about this computer gets in a robot's way."""

import os
import shutil
import threading
from pathlib import Path

from robotd.common import processes
from robotd.setup.diagnosis import Finding

SYSFS = Path("/sys")
_UNDER_VOLTAGE_NOW, _UNDER_VOLTAGE_SINCE_BOOT = 1 << 0, 1 << 16  # the Pi firmware's throttling flags
_FULL_BYTES, _LOW_BYTES = 10 << 20, 200 << 20


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except (OSError, ValueError):
        return ""


def power_findings(sysfs: Path) -> list[Finding]:
    """Nothing on a computer that is not a Raspberry Pi."""
    alarms = [
        _read(monitor / "in0_lcrit_alarm")
        for monitor in sysfs.glob("class/hwmon/*")
        if _read(monitor / "name") == "rpi_volt"
    ]
    flags = [
        int(_read(path) or "0", 16) for path in sysfs.glob("devices/platform/soc*/*firmware/get_throttled")
    ]
    fix = "Give the Pi its own 5.1 V supply, 3 A or 5 A for a Pi 5, on a short cable, apart from the servos'."
    if "1" in alarms or any(flag & _UNDER_VOLTAGE_NOW for flag in flags):
        cause = "The Pi's supply is too low now. It slows down, drops USB adapters and may reset."
        return [Finding("fail", "host.under_voltage", cause, fix)]
    if any(flag & _UNDER_VOLTAGE_SINCE_BOOT for flag in flags):
        return [Finding("warn", "host.under_voltage", "The Pi's supply has dipped since it booted.", fix)]
    return [Finding("ok", "host.under_voltage", "The Pi's supply is good.")] if alarms or flags else []


def may_take_priority() -> bool:
    """Tried on a thread of its own, which takes the priority with it when it ends."""
    granted: list[bool] = []
    trial = threading.Thread(
        target=lambda: granted.append(processes.take_realtime_priority(processes.GUARDIAN_PRIORITY))
    )
    trial.start()
    trial.join()
    return granted[0]


def priority_finding(granted: bool, running: bool) -> Finding:
    if granted:
        return Finding(
            "ok", "host.realtime", f"The loop {'has' if running else 'may take'} real-time priority."
        )
    return Finding(
        "warn",
        "host.realtime",
        f"The loop {'has no' if running else 'would get no'} real-time priority, so a busy computer can make "
        "it late and stop the robot.",
        "Run robotd as its systemd service, or allow this user `rtprio 50` in /etc/security/limits.conf.",
    )


def disk_finding(state_dir: Path) -> Finding:
    folder = next(path for path in (state_dir, *state_dir.parents) if os.access(path, os.F_OK))
    free = shutil.disk_usage(folder).free
    room = f"{free >> 20} MB free for {state_dir}"
    fix = "Delete old recordings and logs there. `du -xh` on that disk shows what takes the room."
    if free < _FULL_BYTES:
        return Finding(
            "fail", "host.disk", f"The disk is full: {room}. robotd will not enable without it.", fix
        )
    if free < _LOW_BYTES:
        return Finding("warn", "host.disk", f"The disk is nearly full: {room}.", fix)
    return Finding("ok", "host.disk", f"There are {room}.")
