"""Real systemd in systemd-nspawn, booted from this machine's own /usr, with the shipped files in place."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from robotd.client import Client
from sim.errors import SimError
from sim.harness.daemon import free_port, wait_for
from sim.harness.files import write_config
from sim.process import SimClient

REPO = Path(__file__).resolve().parents[2]
SERVOS = "/srv/servos"
# A container forbids these unless it is told not to.
LANDLOCK_CALLS = "landlock_create_ruleset landlock_add_rule landlock_restrict_self"
EMULATOR = f"""
[Service]
User=robotd
# Real servos answer however busy the computer is.
Nice=-15
LimitRTPRIO=99
ExecStartPre=+chown robotd {SERVOS}
ExecStart=/opt/robotd/bin/python -m sim --no-physics --dir {SERVOS} --found '{{"drawn": true}}'
"""


class Container:
    def __init__(self, folder, *nspawn_options):
        self._options = nspawn_options
        self.root, self.log_path = folder / "root", folder / "nspawn.log"
        self.port = free_port()
        self.config_folder = self.root / "etc/robotd"
        self.sim = SimClient(self.root / SERVOS[1:])
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self._boot(self._lay_out(), cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self.sim.close()
        self._cleanup.close()

    def write(self, path, text):
        target = self.root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    def _lay_out(self):
        """Returns nspawn's arguments for what is borrowed from this machine."""
        for folder in ("usr", "opt/robotd/bin", SERVOS[1:]):
            (self.root / folder).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        self.write("etc/os-release", Path("/etc/os-release").read_text())
        # With an id this is no first boot, which would enable every service in /usr.
        self.write("etc/machine-id", os.urandom(16).hex() + "\n")
        self.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n")
        self.write("etc/group", "root:x:0:\n")
        self.write("etc/systemd/system/emulator.service", EMULATOR)
        for source, target in {
            "systemd/robotd.service": "etc/systemd/system/robotd.service",
            "systemd/robotd-halt.service": "etc/systemd/system/robotd-halt.service",
            "systemd/robotd-driver@.service": "etc/systemd/system/robotd-driver@.service",
            "systemd/robotd-driver@.socket": "etc/systemd/system/robotd-driver@.socket",
            "systemd/robotd-fleet.service": "etc/systemd/system/robotd-fleet.service",
            "systemd/sysusers.conf": "etc/sysusers.d/robotd.conf",
            "systemd/tmpfiles.conf": "etc/tmpfiles.d/robotd.conf",
            "image-build/deb/robotd": "opt/robotd/bin/robotd",
        }.items():
            self.write(target, (REPO / source).read_text())
        (self.root / "opt/robotd/bin/robotd").chmod(0o755)

        # The package's environment, made of this interpreter and its libraries. The unit cannot see /home.
        python = f"python{sysconfig.get_python_version()}"
        self.write("opt/robotd/pyvenv.cfg", "home = /opt/python/bin\n")
        (self.root / "opt/robotd/bin/python").symlink_to(f"/opt/python/bin/{python}")
        site = f"opt/robotd/lib/{python}/site-packages"
        self.write(f"{site}/libraries.pth", "/opt/libraries\n")
        for package in ("robotd", "firmware_limits", "sim"):
            shutil.copytree(REPO / package, self.root / site / package)
        subprocess.run(["chmod", "-R", "a+rX", self.root], check=True)
        return [
            "--bind-ro=/usr",
            f"--bind-ro={sys.base_prefix}:/opt/python",
            f"--bind-ro={sysconfig.get_path('purelib')}:/opt/libraries",
        ]

    def _boot(self, borrowed, cleanup):
        command = [
            "systemd-nspawn",
            f"--directory={self.root}",
            f"--machine=robotd-test-{self.port}",
            "--boot",
        ]
        command += ["--register=no", "--console=read-only", "--link-journal=no", "--resolv-conf=off"]
        command += ["--timezone=off", f"--system-call-filter={LANDLOCK_CALLS}", *borrowed, *self._options]
        if not Path("/run/systemd/system").exists():
            joined = 'echo $$ >"$0/cgroup.procs" && exec "$@"'
            command = ["sh", "-c", joined, self._cgroup(cleanup), *command, "--keep-unit"]
        command += ["--", "systemd.unit=basic.target", "systemd.setenv=LD_LIBRARY_PATH=/opt/python/lib"]
        with self.log_path.open("wb") as log:
            environment = os.environ | {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"}
            nspawn = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        cleanup.callback(nspawn.wait, 30)
        cleanup.callback(nspawn.terminate)

        def init():
            assert nspawn.poll() is None, self.log_path.read_text()
            for child in Path(f"/proc/{nspawn.pid}/task/{nspawn.pid}/children").read_text().split():
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                        return int(child)
            return None

        self._init = wait_for("the container's systemd", init, 60)
        cleanup.callback(os.kill, self._init, signal.SIGKILL)
        wait_for("the boot", lambda: self.show("ActiveState", "basic.target") == "active", 60, 0.1)
        self.run("/opt/robotd/bin/python", "-m", "compileall", "-q", "/opt/robotd/lib")

    def _cgroup(self, cleanup):
        """With no systemd here to give the container a scope, it gets a cgroup below this process's."""
        mount = subprocess.check_output(["findmnt", "-nfo", "TARGET", "-t", "cgroup2"], text=True).strip()
        own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
        cgroup = Path(mount + own) / f"robotd-test-{self.port}"
        cgroup.mkdir()
        # Where version 1 is mounted too, nspawn makes a twin there.
        for path in (cgroup, Path("/sys/fs/cgroup/systemd" + own) / cgroup.name):
            remove = ["find", path, "-depth", "-type", "d", "-delete"]
            cleanup.callback(subprocess.run, remove, capture_output=True)
        return cgroup

    def run(self, *command, check=True):
        done = subprocess.run(
            ["nsenter", f"--target={self._init}", "--all", *command],
            env={"PATH": "/usr/sbin:/usr/bin", "LD_LIBRARY_PATH": "/opt/python/lib"},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def systemctl(self, verb, *options, check=True):
        return self.run("systemctl", verb, "--full", *options, "robotd.service", check=check)

    def show(self, key, unit="robotd.service"):
        return self.run("systemctl", "show", "--value", f"--property={key}", unit, check=False).stdout.strip()

    def status(self):
        return self.systemctl("status", check=False).stdout

    def journal(self):
        """What was logged since the emulator was started."""
        self.run("journalctl", "--sync")
        return self.run("journalctl", "-o", "short-precise", f"--since=@{self._plugged_in:.6f}").stdout

    def start_emulator(self):
        self._plugged_in = time.time()
        self.run("systemctl", "start", "emulator.service")

        def answering():
            with contextlib.suppress(SimError):
                return self.sim.truth()

        wait_for("the emulator", answering)

    def configure(self, tables="", ceiling=None):
        ports = {bus: f"{SERVOS}/{bus}" for bus in ("left", "right")}
        write_config(
            self.config_folder,
            ports,
            Path(SERVOS, "calibration.json"),
            port=self.port,
            state_dir=Path("/var/lib/robotd"),
            # Led wheels would stop by themselves, and hide a halt that failed.
            extra=f'rate_hz = 50\nwheel_control = "speed"\n{tables}',
            ceiling=ceiling,
        )
        for path in self.config_folder.iterdir():
            path.chmod(0o640)

    def processes(self):
        """The service's processes, by their ids in the container."""
        return self.run("cat", f"/sys/fs/cgroup{self.show('ControlGroup')}/cgroup.procs").stdout.split()

    def operator(self):
        token = (self.root / "var/lib/robotd/operator.token").read_text().strip()
        return Client(f"http://127.0.0.1:{self.port}", token)
