"""One card's life in QEMU. The tests run in order, each on what the last one left."""

import hashlib
import json
from pathlib import Path

import pytest

from robotd.client import Client
from sim.harness.daemon import wait_for
from sim.harness.files import write_config
from tests.image.guest import CARD_BYTES, PATIENCE_S, Guest, partitions

# In the form that Raspberry Pi Imager writes.
USER_DATA = """#cloud-config
hostname: kitchen
manage_etc_hosts: true
packages:
- avahi-daemon
timezone: Europe/Lisbon
user:
  name: owner
  shell: /bin/bash
  lock_passwd: true
  ssh_authorized_keys:
    - "{key}"
  sudo: ALL=(ALL) NOPASSWD:ALL
ssh_pwauth: false
runcmd:
  - [ systemctl, enable, --now, ssh ]
"""
NETWORK_CONFIG = """network:
  version: 2
  wifis:
    wlan0:
      dhcp4: true
      optional: true
      regulatory-domain: PT
      access-points:
        "Home network":
          password: "a test's passphrase"
"""
# What stands in for the hardware: the servos, and a GPIO chip.
HARDWARE = """[Unit]
Before=robotd.service robotd-heartbeat.service
[Service]
User=robotd
RuntimeDirectory=servos
ExecStartPre=+sh -ec 'modprobe gpio-sim; cd /sys/kernel/config/gpio-sim; mkdir -p pi/bank; \\
  echo 2 >pi/bank/num_lines; echo 1 >pi/live; udevadm settle; \\
  ln -s /dev/$(cat pi/bank/chip_name) /run/gpiochip'
ExecStart=/opt/robotd/bin/python -m sim --no-physics --dir /run/servos
ExecStartPost=sh -c 'until [ -e /run/servos/control.sock ]; do sleep 0.2; done'
[Install]
WantedBy=multi-user.target
"""
EXTRA = 'rate_hz = 50\nwatchdog_ms = 500\n[gpio]\nchip = "/run/gpiochip"\nstop_button = 0\nheartbeat = 1'
LINES = "/sys/devices/platform/gpio-sim*/gpiochip*"
KEPT = "find /etc/robotd /var/lib/robotd/*.token /var/lib/robotd/*.key -type f -exec sha256sum {} + | sort"


@pytest.fixture(scope="module")
def guest(card, tmp_path_factory):
    guest = Guest(card, tmp_path_factory.mktemp("guest"))
    guest.write_boot_file("user-data", USER_DATA.format(key=guest.public_key))
    guest.write_boot_file("network-config", NETWORK_CONFIG)
    try:
        guest.power_on()
        yield guest
        print(guest.run("journalctl -u robotd -u hardware", check=False))
    finally:
        guest.cut_power()
        guest.card.unlink()


def operator(guest):
    token = guest.run("cat /var/lib/robotd/operator.token")
    pin = guest.run("robotd tls fingerprint --config /etc/robotd/robotd.toml")
    return Client(f"https://127.0.0.1:{guest.http_port}", token, fingerprint=pin, timeout_s=PATIENCE_S)


def set_button(guest, pressed):
    guest.run(f"echo pull-{'up' if pressed else 'down'} | tee {LINES}/sim_gpio0/pull")


def recover(guest, robot):
    set_button(guest, pressed=False)
    wait_for("the robot to be enabled", lambda: robot.reset() and robot.enable(), 120, 1)


def true_joints_deg(guest):
    code = (
        "import json, sim.process as p; print(json.dumps(p.SimClient('/run/servos').truth()['joints_deg']))"
    )
    return json.loads(guest.run("/opt/robotd/bin/python -", code.encode()))


def root_digest(card):
    offset, size = partitions(card)[1]
    digest = hashlib.blake2b()
    with card.open("rb") as file:
        file.seek(offset)
        for _ in range(size >> 20):
            digest.update(file.read(1 << 20))
    return digest.hexdigest()


def test_first_boot_applies_imagers_settings(guest):
    assert guest.run("hostname") == "kitchen"
    assert guest.run("readlink /etc/localtime").endswith("Europe/Lisbon")
    wifi = guest.run("cat /run/netplan/wpa-wlan0.conf")
    assert all(text in wifi for text in ("Home network", "a test's passphrase", "country=PT"))
    assert {"sudo", "dialout", "gpio", "video"} <= set(guest.run("id -nG owner").split())
    assert len(guest.run("cat /etc/machine-id")) == 32
    assert "passwordauthentication no" in guest.run("sshd -T")


def test_the_root_is_read_only_and_the_data_partition_has_grown(guest):
    mounts = guest.run("findmnt -rno TARGET,FSTYPE,VFS-OPTIONS")
    for mount in ("/ overlay rw", "/media/root ext4 ro", "/media/data ext4 rw", "/boot/firmware vfat ro"):
        assert f"\n{mount}" in f"\n{mounts}"
    room = CARD_BYTES - partitions(guest.card)[2][0]
    assert int(guest.run("df -B1 --output=size /var/lib/robotd").split()[1]) > 0.95 * room


def test_the_watchdog_is_armed_and_logs_are_capped(guest):
    assert guest.run("cd /sys/class/watchdog/watchdog0; cat state timeout").split() == ["active", "14"]
    assert "max 64M" in guest.run("journalctl -b -u systemd-journald")


def test_it_is_announced_over_mdns(guest):
    log = guest.run("journalctl -b -u avahi-daemon")
    assert "Host name is kitchen.local" in log
    assert 'Service "robotd on kitchen" (/services/robotd.service) successfully established' in log


def test_before_setup_only_robotd_has_failed_and_says_what_to_do(guest):
    assert [line.split()[0] for line in guest.run("systemctl --failed --plain -q").splitlines()] == [
        "robotd.service"
    ]
    assert "robotd setup" in guest.run("systemctl status --full robotd", check=False)
    assert guest.run("systemctl show -P NRestarts robotd") == "0"


def test_the_installed_unit_passes_systemds_checks(guest):
    units = "robotd.service robotd-heartbeat.service"
    assert guest.run(f"systemd-analyze verify --recursive-errors=no {units} 2>&1") == ""
    print(guest.run("systemd-analyze security --threshold=20 robotd.service").splitlines()[-1])
    assert guest.run("systemctl show -P RestartSteps robotd") == "4"
    guest.run("udevadm verify /usr/lib/udev/rules.d/70-robotd.rules")
    # Or an adapter that is plugged in later could not be opened.
    assert {"ttyACM", "ttyUSB", "gpiochip"} <= set(guest.run("cat /proc/devices").split())


def test_the_service_runs_in_real_time_on_an_emulated_bus(guest, tmp_path):
    guest.write("/etc/systemd/system/hardware.service", HARDWARE)
    guest.run("systemctl enable --now hardware")
    ports = {bus: f"/run/servos/{bus}" for bus in ("left", "right")}
    config = write_config(
        tmp_path, ports, Path("/run/servos/calibration.json"), state_dir=Path("/var/lib/robotd"), extra=EXTRA
    )
    guest.write("/etc/robotd/ceiling.json", (tmp_path / "ceiling.json").read_text())
    guest.write("/etc/robotd/robotd.toml", config.read_text().replace("127.0.0.1", "0.0.0.0"))
    guest.run("systemctl start robotd || { journalctl -u robotd; exit 1; }")
    assert guest.run("systemctl is-active robotd") == "active"
    with operator(guest) as robot:
        assert robot.state()["loop"]["realtime"]


def test_a_move_over_http_from_outside(guest):
    with operator(guest) as robot:
        recover(guest, robot)
        before = true_joints_deg(guest)["head_motor_1"]
        robot.move_head(pan=20, tilt=10).check()
    assert abs(before) < 2
    assert true_joints_deg(guest)["head_motor_1"] == pytest.approx(20, abs=2)


def test_the_heartbeat_pin_toggles_even_between_daemons(guest):
    watch = f"for i in $(seq 30); do cat {LINES}/sim_gpio1/value; sleep 0.02; done"
    assert set(guest.run(watch).split()) == {"0", "1"}
    guest.run("systemctl stop robotd")
    assert set(guest.run(watch).split()) == {"0", "1"}
    guest.run("systemctl start robotd")


def test_the_button_latches_a_stop(guest):
    with operator(guest) as robot:
        recover(guest, robot)
        set_button(guest, pressed=True)
        wait_for("the stop", lambda: robot.state()["state"] == "stopped", 60, 0.5)
        set_button(guest, pressed=False)
        assert robot.move_head(pan=0, tilt=0).outcome == "denied"
        assert robot.state()["cause"]["code"] == "stop.button"
        recover(guest, robot)


def test_a_clean_return_after_a_power_cut(guest, card):
    kept = f"cat /etc/machine-id; {KEPT}"
    before = guest.run(kept)
    with operator(guest) as robot:
        assert robot.move_base(2.5, 1, wait=False).outcome == "accepted"
        wait_for("the drive", lambda: robot.read_base().moving, 60, 0.5)
        guest.cut_power()
        guest.power_on()
        assert guest.run("systemctl is-system-running || systemctl --failed") == "running"
        assert "recovering journal" in guest.console.read_text(errors="replace")
        assert guest.run(kept) == before
        assert root_digest(guest.card) == root_digest(card)
        state = robot.state()
        assert (state["state"], state["cause"]["code"]) == ("stopped", "daemon.died")
        recover(guest, robot)
        robot.move_head(pan=-10, tilt=0).check()
    guest.run("robotd trail verify /var/lib/robotd/trail")


def test_an_upgrade_keeps_the_config_keys_and_trail(guest, built):
    guest.write("/var/tmp/robotd.deb", built("deb").read_bytes())
    pid = "systemctl show -P MainPID robotd"
    trail = "cat /var/lib/robotd/trail/*.jsonl"
    before = guest.run(KEPT), guest.run(trail), guest.run(pid)
    guest.run("dpkg --install /var/tmp/robotd.deb")
    assert guest.run("systemctl is-active robotd") == "active"
    assert guest.run(KEPT) == before[0]
    assert guest.run(trail).startswith(before[1])
    assert guest.run(pid) != before[2]
    guest.run("robotd trail verify /var/lib/robotd/trail")
    assert guest.run("findmnt -no VFS-OPTIONS /boot/firmware").startswith("ro")


def test_the_manuals_steps_from_setup_to_the_first_move(guest):
    guest.run("systemctl stop robotd robotd-heartbeat; rm -r /etc/robotd/* /var/lib/robotd/*")
    ports = " ".join(f"--port={bus}=/run/servos/{bus}" for bus in ("left", "right"))
    guest.run(f"robotd setup --yes --release {ports} --calibration=/run/servos/calibration.json")
    manual = (Path(__file__).resolve().parents[2] / "docs/setup.md").read_text()
    guest.run(manual.partition("## Make the first move")[2].split("```")[1].removeprefix("sh"))
    assert true_joints_deg(guest)["head_motor_1"] == pytest.approx(20, abs=2)
    assert json.loads(guest.run("robotd status --json"))["state"] == "stopped"
