"""`make package`: install the last commit as a wheel and from its git URL, and run the demo from each."""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

_ROOT = Path(__file__).resolve().parent.parent


def _run(folder: Path, *command: str | Path) -> None:
    print("$", *command, flush=True)
    subprocess.run(command, cwd=folder, check=True)


def _install_and_demonstrate(folder: Path, requirement: str) -> None:
    venv.create(folder / "env", with_pip=True)
    _run(folder, folder / "env/bin/pip", "install", "--quiet", "--disable-pip-version-check", requirement)
    _run(folder, folder / "env/bin/python", "-E", "-m", "robotd", "--version")
    _run(folder, "env", "-u", "PYTHONPATH", folder / "env/bin/robotd", "demo")


def main() -> int:
    url = "git+" + _ROOT.as_uri().replace("file://", "file://localhost", 1)  # older pips want a host
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            _run(folder, sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", url)
            (wheel,) = folder.glob("*.whl")
            _install_and_demonstrate(folder / "wheel", f"{wheel}[sim]")
            _install_and_demonstrate(folder / "git", f"robotd[sim] @ {url}")
        except subprocess.CalledProcessError as error:
            print(f"That ended with status {error.returncode}.", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
