"""What about this computer gets in a robot's way."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from robotd.common import confinement, processes
from robotd.setup.diagnosis import Finding

SYSFS = Path("/sys")
_UNDER_VOLTAGE_NOW, _UNDER_VOLTAGE_SINCE_BOOT = 1 << 0, 1 << 16  # the Pi firmware's throttling flags
_FULL_BYTES, _LOW_BYTES = 10 << 20, 200 << 20
_SLOW_SYNC_S = 0.05  # a choice: each motion waits for one before it starts
_SYNCS = 9
_TRY_CONFINING = """
import sys
from pathlib import Path
from robotd.common.confinement import confine
sys.exit(not confine((), (), Path("/dev/null"), False))
"""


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
    if alarms or flags:
        return [Finding("ok", "host.under_voltage", "The Pi's supply is good.")]
    if _read(sysfs / "firmware/devicetree/base/model").startswith("Raspberry Pi"):
        cause = "It cannot be told whether the Pi's supply is good, since this kernel has no sensor for it."
        return [Finding("note", "host.under_voltage", cause, fix)]
    return []


def wifi_findings(sysfs: Path) -> list[Finding]:
    """One for each Wi-Fi link that is up."""
    findings = []
    for link in (path.parent for path in sysfs.glob("class/net/*/wireless")):
        if _read(link / "operstate") != "up":
            continue
        iw = shutil.which("iw", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
        command = [str(iw), "dev", link.name, "get", "power_save"]
        said = subprocess.run(command, capture_output=True, text=True).stdout.split() if iw else []
        fix = f"`sudo iw dev {link.name} set power_save off` ends it until the next boot."
        harm = "Its pauses can be longer than a streamed command lasts."
        if said[-1:] == ["off"]:
            findings.append(Finding("ok", "host.wifi", f"Power saving is off on {link.name}."))
        elif said[-1:] == ["on"]:
            findings.append(Finding("warn", "host.wifi", f"Power saving is on for {link.name}. {harm}", fix))
        else:
            cause = f"It cannot be told whether {link.name} saves power. {harm}"
            findings.append(Finding("note", "host.wifi", cause, f"Install `iw`. {fix}"))
    return findings


def confinement_finding() -> Finding:
    if confinement.landlock_version() > 0:
        return Finding("ok", "host.confinement", "Policies and drivers are confined by Landlock.")
    if not subprocess.run([sys.executable, "-c", _TRY_CONFINING], cwd=processes.IMPORT_ROOT).returncode:
        return Finding("ok", "host.confinement", "There is no Landlock, but namespaces can confine workers.")
    cause = "Neither Landlock nor user namespaces can be used, so policies and drivers will be refused."
    return Finding("note", "host.confinement", cause, "If you need them, use a kernel that has either.")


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


def _nearest(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))


def sync_finding(state_dir: Path) -> Finding:
    """With a file that has no name, so that nothing is left behind."""
    times_s = []
    try:
        with tempfile.TemporaryFile(dir=_nearest(state_dir), buffering=0) as file:
            for _ in range(_SYNCS):
                began_s = time.monotonic()
                file.write(bytes(512))
                os.fsync(file.fileno())
                times_s.append(time.monotonic() - began_s)
    except OSError as error:
        cause = f"It cannot be told how quick the disk of {state_dir} is: {error.strerror}."
        return Finding("note", "host.fsync", cause, "Run this with `sudo`.")
    usual_s = statistics.median(times_s)
    cause = f"A write to the disk takes {usual_s * 1000:.1f} ms, and took {max(times_s) * 1000:.1f} at most."
    if usual_s > _SLOW_SYNC_S:
        fix = "Use a card of class A1 or A2, or an SSD."
        return Finding("warn", "host.fsync", f"{cause} Every motion waits for one before it starts.", fix)
    return Finding("ok", "host.fsync", cause)


def disk_finding(state_dir: Path) -> Finding:
    free = shutil.disk_usage(_nearest(state_dir)).free
    room = f"{free >> 20} MB free for {state_dir}"
    fix = "Delete old recordings and logs there. `du -xh` on that disk shows what takes the room."
    if free < _FULL_BYTES:
        return Finding(
            "fail", "host.disk", f"The disk is full: {room}. robotd will not enable without it.", fix
        )
    if free < _LOW_BYTES:
        return Finding("warn", "host.disk", f"The disk is nearly full: {room}.", fix)
    return Finding("ok", "host.disk", f"There are {room}.")
