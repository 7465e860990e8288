"""Finding the serial adapters, each under a name that will be the same after a reboot."""

import os
import re
from pathlib import Path

# Boards without a serial number all get one name under by-id, which goes to whichever came up last.
_HAS_SERIAL_NUMBER = re.compile(r"_(?=[A-Za-z]*\d)[A-Za-z0-9]{6,}-if\d\d")


def find_adapters(folder: Path) -> list[str]:
    """The devices in `folder`, or in its by-id and by-path as in /dev/serial. Opens none of them."""
    by_id = _devices(folder / "by-id")
    unique = [path for path in by_id if _HAS_SERIAL_NUMBER.search(path.name)]
    best: dict[str, str] = {}
    for path in (*unique, *_devices(folder / "by-path"), *by_id, *_devices(folder)):
        best.setdefault(os.path.realpath(path), str(path.absolute()))
    return list(best.values())


def stable_name(path: str, folder: Path) -> str:
    """The name that `folder` has for a device such as /dev/ttyACM0, if it has one."""
    device = os.path.realpath(path)
    if Path(path).is_symlink():
        return str(Path(path).absolute())
    return next((name for name in find_adapters(folder) if os.path.realpath(name) == device), device)


def _devices(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.is_char_device())
    except OSError:
        return []
