"""`make removal`: delete each feature and its one line in turn, and run the core's tests on the rest."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from robotd.common.features import FEATURES

_ROOT = Path(__file__).resolve().parent.parent
_LIST = "robotd/common/features.py"
# The other folders of tests are of features, apps, the simulator or the docs.
_CORE = (
    "audit",
    "authority",
    "cli",
    "client",
    "common",
    "config",
    "dispatch",
    "gateway",
    "setup",
    "skills",
    "trail",
)
# The layers that come before the config, and so cannot load a feature. They take most of the time.
_LOWER = ("body", "bus", "control", "envelope", "firmware_limits", "guardian")


def _passes_without(features: list[str], folders: tuple[str, ...], copy: Path) -> bool:
    shutil.copytree(_ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "dist"))
    lines = (copy / _LIST).read_text().splitlines(keepends=True)
    for feature in features:
        shutil.rmtree(copy / "robotd/features" / feature)
        lines.remove(f'    "{feature}",\n')
    (copy / _LIST).write_text("".join(lines))
    quick = ["--tier=quick", "--numprocesses=auto", "--dist=worksteal", *(f"tests/{it}" for it in folders)]
    pytest, environment = [sys.executable, "-m", "pytest", "--quiet"], os.environ | {"PYTHONPATH": str(copy)}
    smoke = ["--tier=smoke", "tests/campaigns"]  # which stops the daemon's real processes
    runs = (subprocess.run([*pytest, *it], cwd=copy, env=environment) for it in (quick, smoke))
    return not any(run.returncode for run in runs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", help="by default, each of them")
    parser.add_argument("--together", action="store_true", help="delete them all at once")
    parser.add_argument("--skip-lower", action="store_true", help=f"do not test {', '.join(_LOWER)}")
    options = parser.parse_args()
    chosen = options.features or [*FEATURES]
    if unknown := set(chosen) - set(FEATURES):
        parser.error(f"no such feature: {', '.join(sorted(unknown))}")
    passed, folders = {}, _CORE if options.skip_lower else _CORE + _LOWER
    for features in [chosen] if options.together else [[feature] for feature in chosen]:
        print(f"Without {', '.join(features)}:", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            passed[", ".join(features)] = _passes_without(features, folders, Path(folder) / "robotd")
    for names, fine in passed.items():
        print(f"Without {names}, the core's tests {'pass' if fine else 'FAIL'}.")
    return not all(passed.values())


if __name__ == "__main__":
    sys.exit(main())
