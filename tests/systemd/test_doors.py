"""The packaged doors and arbiter, started as the docs say, under real systemd on a network of their own."""

import hashlib
import json
import ssl

import pytest

from sim.harness.daemon import wait_for
from tests.systemd.container import REPO, Container

pytestmark = pytest.mark.realtime

ROBOTD = "/opt/robotd/bin/robotd"
PORTS = {"mcp": 8902, "a2a": 8903, "fleet": 8905}


def test_each_speaks_only_tls_and_the_doors_reach_a_daemon_that_made_its_own_certificate(nspawn, tmp_path):
    def post(port, path, *options):
        return box.run("curl", "-sd", "{}", *options, f"localhost:{port}{path}", check=False)

    with Container(tmp_path, "--private-network") as box:
        box.start_emulator()
        box.configure()
        config = box.config_folder / "robotd.toml"
        config.write_text(config.read_text().replace("127.0.0.1:", "0.0.0.0:"))
        config.chmod(0o644)
        box.systemctl("start")
        token = box.run(ROBOTD, "token", "issue", "a2a", "--grant", "observer", "--ttl", "1h").stdout
        box.write("etc/robotd/a2a.token", token)
        box.write("etc/robotd/a2a.toml", f'[callers]\ncrew = "{"A" * 43}"\n')
        for name in PORTS:
            unit = f"robotd-{name}.service"
            box.write(f"etc/systemd/system/{unit}", (REPO / "systemd" / unit).read_text())
            box.run("systemctl", "start", unit)

        wait_for("three fingerprints", lambda: box.journal().count("fingerprint") >= 3, 90, 0.5)
        for name, port in PORTS.items():
            certificate = f"/var/lib/robotd-{name}/{name}-tls.crt"
            der = ssl.PEM_cert_to_DER_cert(box.run("cat", certificate).stdout)
            assert hashlib.sha256(der).hexdigest() in box.journal()
            assert post(port, "/estop").returncode != 0
            reply = post(port, "/estop", "--proto-default", "https", "--cacert", certificate)
            assert reply.returncode == 0
            assert name == "fleet" or json.loads(reply.stdout)["state"] == "stopped"
