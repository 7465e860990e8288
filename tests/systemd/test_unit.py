"""What systemd's own tools say of the shipped files."""

import re
import shutil
import subprocess
import xml.etree.ElementTree as ET

import pytest

from robotd.common import processes
from tests.systemd.container import REPO

UNIT = (REPO / "systemd/robotd.service").read_text()
each_unit = pytest.mark.parametrize(
    "name",
    [
        "robotd.service",
        "robotd-halt.service",
        "robotd-heartbeat.service",
        "robotd-vision.service",
        "robotd-kiosk.service",
        "robotd-mcp.service",
        "robotd-a2a.service",
        "robotd-workspace.service",
        "robotd-chat.service",
        "robotd-driver@.service",
        "robotd-fleet.service",
        "robotd-csi@.service",
    ],
)


@pytest.fixture
def analyze(systemd_analyze, tmp_path, name):
    def run(*arguments, spoil=("", "")):
        text = (REPO / "systemd" / name).read_text().replace(*spoil)
        # verify insists that the program exists.
        (tmp_path / name).write_text(
            re.sub(r"/opt/\S+/bin/(robotd\S*|python)|/usr/bin/cage", "/bin/true", text)
        )
        for needed in re.findall(r"BindsTo=(.*)", text):
            (tmp_path / needed).write_text("[Service]\nExecStart=/bin/true\n")
        for socket in (REPO / "systemd").glob(f"{name.partition('@')[0]}*.socket") if "@" in name else ():
            shutil.copy(socket, tmp_path)
        command = ["systemd-analyze", *arguments, tmp_path / name]
        return subprocess.run(command, capture_output=True, text=True)

    return run


@each_unit
def test_verify_is_clean(analyze):
    done = analyze("verify", "--recursive-errors=no")
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
    assert analyze("verify", "--recursive-errors=no", spoil=("Sec=", "Sek=")).returncode


@each_unit
def test_exposure_is_at_most_2(analyze, name):
    # A browser needs namespaces for its own sandbox.
    arguments = ("security", "--offline=true", f"--threshold={25 if 'kiosk' in name else 20}")
    done = analyze(*arguments)
    assert done.returncode == 0, done.stdout
    assert analyze(*arguments, spoil=("CapabilityBoundingSet=\n", "")).returncode


def test_the_package_carries_each_client_of_the_daemon_and_restarts_it_on_an_upgrade():
    units = (REPO / "systemd").glob("*.service")
    clients = [it.name for it in units if re.search(r"bin/robotd .*\$OPTIONS", it.read_text(), re.DOTALL)]
    assert "robotd-chat.service" in clients
    for script in ("deb.sh", "deb/prerm", "deb/postinst"):
        assert [it for it in clients if it not in (REPO / "image-build" / script).read_text()] == [], script


def test_limits_allow_the_priorities_that_the_daemon_asks_for():
    assert f"LimitRTPRIO={max(processes.GUARDIAN_PRIORITY, processes.CONTROL_PRIORITY)}\n" in UNIT
    assert f"LimitNICE={processes.CHILD_NICENESS}\n" in UNIT


def test_the_mdns_record_has_the_default_port():
    service = ET.parse(REPO / "systemd/avahi.xml").find("service")
    default = re.search(r"listens on `[\d.]+:(\d+)`", (REPO / "docs/configuration.md").read_text())[1]
    assert (service.findtext("type"), service.findtext("port")) == ("_robotd._tcp", default)
