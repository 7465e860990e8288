"""`make lines`: how many of our own lines a running daemon has imported, blank ones and comments included."""

import argparse
import sys
import tempfile
from pathlib import Path

from robotd.common.processes import IMPORT_ROOT
from sim.harness.daemon import running

_PROCESSES = ("robotd.guardian", "robotd.control", "robotd.gateway")
# Each process notes every file that it runs, however that was imported.
_NOTING = """
import sys

def note(event, arguments):
    if event == "exec" and hasattr(arguments[0], "co_filename"):
        print(sys.orig_argv[2], arguments[0].co_filename, file=notes, flush=True)

notes = open({path!r}, "a")
sys.addaudithook(note)
"""


def _imported(extra: str) -> dict[str, set[Path]]:
    """By process, once the robot is enabled and has moved."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "sitecustomize.py").write_text(_NOTING.format(path=str(folder / "notes")))
        with running(folder, world={"physics": False}, extra=extra, env={"PYTHONPATH": name}) as daemon:
            daemon.enable()
            daemon.client.move_head(10, 5).check()
            notes = [line.split(" ", 1) for line in (folder / "notes").read_text().splitlines()]
    ours = (f"{IMPORT_ROOT}/robotd/", f"{IMPORT_ROOT}/firmware_limits/")
    return {it: {Path(file) for by, file in notes if by == it and file.startswith(ours)} for it in _PROCESSES}


def _count(files: set[Path]) -> int:
    return sum(len(file.read_text().splitlines()) for file in files)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", action="store_true", help="list those of a daemon with no feature")
    options = parser.parse_args()
    guardian, control, gateway = _imported("features = []").values()
    rows = {
        "Control and the guardian": (guardian | control, 7000),
        "The gateway alone, with no feature": (gateway, None),
        "A daemon with no feature": (guardian | control | gateway, 18000),
        "A daemon with the default features": (set[Path]().union(*_imported("").values()), None),
        "All of robotd/": (set((IMPORT_ROOT / "robotd").rglob("*.py")), None),
    }
    for file in sorted(guardian | control | gateway) if options.files else ():
        print(_count({file}), file.relative_to(IMPORT_ROOT))
    print("| What | Lines | Target |\n|---|---|---|")
    for what, (files, target) in rows.items():
        print(f"| {what} | {_count(files):,} | {f'{target:,}' if target else ''} |")
    return any(target and _count(files) > target for files, target in rows.values())


if __name__ == "__main__":
    sys.exit(main())
