"""The built image on a card in QEMU, reached over SSH and HTTP through loopback ports."""

import shlex
import struct
import subprocess

from sim.harness.daemon import free_port, wait_for

CARD_BYTES = 8 << 30
PATIENCE_S = 1500  # software emulation, perhaps on a busy machine


def partitions(card):
    """The offset and size in bytes of the boot, root and data partitions."""
    with card.open("rb") as file:
        table = file.read(512)[446:494]
    return [(first * 512, count * 512) for first, count in struct.iter_unpack("<8xII", table)]


def read_boot_file(card, name):
    return subprocess.check_output(["mcopy", "-i", f"{card}@@{partitions(card)[0][0]}", f"::{name}", "-"])


class Guest:
    def __init__(self, card, folder):
        self.card, self.folder = folder / "card.img", folder
        subprocess.run(["cp", "--sparse=always", card, self.card], check=True)
        with self.card.open("r+b") as file:
            file.truncate(CARD_BYTES)
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "", "-f", folder / "key"], check=True)
        self.public_key = (folder / "key.pub").read_text().strip()
        self.ssh_port, self.http_port = free_port(), free_port()
        self.console = folder / "console.log"
        self._qemu = None

    def write_boot_file(self, name, text):
        command = ["mcopy", "-o", "-i", f"{self.card}@@{partitions(self.card)[0][0]}", "-", f"::{name}"]
        subprocess.run(command, input=text.encode(), check=True)

    def power_on(self):
        """QEMU has no Pi 4, so this does the firmware's part: it loads what config.txt names."""
        words = read_boot_file(self.card, "config.txt").decode().splitlines()
        named = dict(
            line.replace("=", " ").split()[:2] for line in words if line.startswith(("kernel=", "initramfs"))
        )
        for key, name in named.items():
            (self.folder / key).write_bytes(read_boot_file(self.card, name))
        cmdline = read_boot_file(self.card, "cmdline.txt").decode().strip()
        forwards = f"hostfwd=tcp:127.0.0.1:{self.ssh_port}-:22,hostfwd=tcp:127.0.0.1:{self.http_port}-:8900"
        options = {
            "machine": "virt",
            "cpu": "cortex-a72",
            "m": "1G",
            # The guest's clock counts instructions, so its deadlines hold however slow this machine is.
            "icount": "shift=0",
            "display": "none",
            "serial": f"file:{self.console}",
            "kernel": self.folder / "kernel",
            "initrd": self.folder / "initramfs",
            # There is no radio, and the boot would wait 90 s for one.
            "append": f"{cmdline} console=ttyAMA0 systemd.mask=netplan-wpa-wlan0.service",
            "drive": f"file={self.card},format=raw,if=virtio",
            "netdev": f"user,id=lan,restrict=on,ipv6=off,{forwards}",
        }
        command = ["qemu-system-aarch64", "-nodefaults", "-no-reboot"]
        command += [word for key, value in options.items() for word in (f"-{key}", value)]
        for device in ("virtio-net-pci,netdev=lan,romfile=", "virtio-rng-pci", "i6300esb"):
            command += ["-device", device]
        self._qemu = qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)

        def logged_in():
            assert qemu.poll() is None, self.console.read_text(errors="replace")[-4000:]
            prompted = self.console.exists() and b" login: " in self.console.read_bytes()
            return prompted and self._ssh("true").returncode == 0

        wait_for(f"a login; see {self.console}", logged_in, PATIENCE_S, 2)
        self.run("systemctl is-system-running --wait", check=False)

    def cut_power(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self.console.replace(self.folder / "console.earlier.log")
        self._qemu = None

    def _ssh(self, command, stdin=b""):
        options = {
            "BatchMode": "yes",
            "IdentitiesOnly": "yes",
            # A host key that changed over a reboot is refused.
            "StrictHostKeyChecking": "accept-new",
            "UserKnownHostsFile": self.folder / "known_hosts",
            "ControlMaster": "auto",
            "ControlPath": self.folder / "ssh",
            "ControlPersist": "600",
            "LogLevel": "error",
        }
        ssh = ["ssh", "-F", "none", "-i", self.folder / "key", "-p", str(self.ssh_port)]
        ssh += [f"-o{key}={value}" for key, value in options.items()]
        return subprocess.run(
            [*ssh, "owner@127.0.0.1", command], input=stdin, capture_output=True, timeout=PATIENCE_S
        )

    def run(self, script, stdin=b"", check=True):
        """As root. Returns what it printed."""
        done = self._ssh(f"sudo sh -ec {shlex.quote(script)}", stdin)
        assert not (check and done.returncode), f"{script}: {done.stdout.decode()}{done.stderr.decode()}"
        return done.stdout.decode().strip()

    def write(self, path, data):
        self.run(f"install -D -m 644 /dev/stdin {path}", data.encode() if isinstance(data, str) else data)
