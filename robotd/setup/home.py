"""Where a robot's files go, who may read them, and the service that runs on them."""

import contextlib
import os
import pwd
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from robotd.common.errors import SetupError
from robotd.common.files import write_atomic
from robotd.setup.owner import Owner, confirm

INSTALLED_CONFIG = Path("/etc/robotd/robotd.toml")
INSTALLED_STATE = Path("/var/lib/robotd")
SERVICE, SERVICE_USER = "robotd.service", "robotd"
_SYSTEMCTL_S = 90


@dataclass(frozen=True)
class Home:
    config: Path

    @classmethod
    def find(cls, config: Path | None) -> "Home":
        """In the order that the other commands look, but for a robot that may have no config yet."""
        here = Path("robotd.toml")
        installed = INSTALLED_CONFIG.parent.is_dir() and not os.path.lexists(here)
        return cls((config or (INSTALLED_CONFIG if installed else here)).expanduser().absolute())

    @property
    def folder(self) -> Path:
        return self.config.parent

    @property
    def installed(self) -> bool:
        return os.path.realpath(self.config) == os.path.realpath(INSTALLED_CONFIG)

    def command(self, words: str) -> str:
        """A robotd command for this robot, as the owner would type it."""
        if self.installed:
            return f"sudo robotd {words}"
        here = self.config == Path("robotd.toml").absolute() and words != "run"
        return f"robotd {words}" if here else f"robotd {words} --config {shlex.quote(str(self.config))}"

    def require_writable(self) -> None:
        with contextlib.suppress(OSError):
            _make_folder(self.folder)
        if not os.access(self.folder, os.W_OK | os.X_OK) or not self.folder.is_dir():
            raise SetupError(
                f"{self.folder} cannot be written. Run this with sudo, or name another place with --config."
            )

    def write(self, path: Path, text: str) -> None:
        """Readable by the service whatever the umask, and through a link rather than over it."""
        try:
            _make_folder(path.parent)
            write_atomic(path.resolve(), text.encode(), 0o644)
            give_to_folders_owner(path.resolve())
        except OSError as error:
            raise SetupError(
                f"{path} cannot be written: {error.strerror}. Put that right, and try again."
            ) from None

    def give_to_service(self, secret: Path) -> None:
        if not self.installed:
            give_to_folders_owner(secret)
            return
        try:
            user = pwd.getpwnam(SERVICE_USER)
            os.chown(secret, user.pw_uid, user.pw_gid)
        except KeyError:
            return  # no service here: whoever set the robot up will run it
        except OSError as error:
            raise SetupError(
                f"{secret} cannot be given to {SERVICE_USER}: {error.strerror}. Use sudo."
            ) from None

    def _systemctl(self, *words: str) -> str | None:
        """What it printed. None if it failed, or where the service does not run on this config."""
        if not self.installed or not (program := shutil.which("systemctl")):
            return None
        try:
            done = subprocess.run(
                [program, *words, SERVICE],
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_SYSTEMCTL_S,
                start_new_session=True,  # out of reach of Ctrl-C
            )
        except (OSError, subprocess.TimeoutExpired):
            return None
        return None if done.returncode else done.stdout.strip()

    def service(self, key: str) -> str:
        """One of systemd's properties of the service, or empty."""
        return self._systemctl("show", "--value", f"--property={key}") or ""

    def start_service(self) -> bool:
        return self._systemctl("start") is not None

    @contextlib.contextmanager
    def service_paused(self, owner: Owner) -> Iterator[None]:
        """The ports are the service's, also while it retries. It always comes back disabled or stopped."""
        if self.service("ActiveState") in ("", "inactive", "failed"):
            yield
            return
        question = "robotd is running, and has the ports. Stop it for now?"
        if not confirm(owner, "service.stop", question, True):
            raise SetupError("robotd has the ports, so nothing was done.")
        try:
            if self._systemctl("stop") is None:
                raise SetupError(
                    "robotd could not be stopped. Run `sudo systemctl stop robotd`, and try again."
                )
            yield
        finally:
            self.start_service()


def give_to_folders_owner(path: Path) -> None:
    """What sudo makes in somebody's own folder is theirs, or they could not run the daemon on it."""
    with contextlib.suppress(OSError):
        if os.geteuid() == 0 and (folder := path.parent.stat()).st_uid:
            os.chown(path, folder.st_uid, folder.st_gid, follow_symlinks=False)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)
        give_to_folders_owner(folder)
