"""TLS, and the commands for tokens, grants and approvals, all over TLS with nothing but the config."""

import hashlib
import http.client
import socket
import ssl
from contextlib import ExitStack, closing

import pytest

from robotd.client import Client, Unreachable
from sim.harness.daemon import wait_for
from tests.cli.test_commands import Shell

pytestmark = pytest.mark.realtime


@pytest.fixture(scope="module")
def secured(launch, tmp_path_factory):
    """A daemon that was restarted with TLS as `tls init` says, a shell, and the fingerprint."""
    with launch() as daemon, pytest.MonkeyPatch.context() as patch:
        robotd, config = Shell(daemon.config_path.parent, ""), daemon.config_path
        text = robotd(0, "tls", "init", "-c", config)
        assert "exists" in robotd(2, "tls", "init", "-c", config)
        config.write_text("\n".join([*text.splitlines()[-2:], config.read_text()]))
        assert "http://" in robotd(0, "stop", "-c", config), "not yet restarted, and it must still stop"
        daemon.end()
        daemon.url = daemon.url.replace("http:", "https:")
        patch.setenv("SSL_CERT_FILE", str(config.with_name("tls.crt")))
        daemon.start()
        yield daemon, robotd, text.splitlines()[1].strip()
        assert "Traceback" not in daemon.log()


@pytest.fixture
def daemon(secured):
    secured[0].recover()
    return secured[0]


@pytest.fixture
def robotd(secured):
    return secured[1]


def test_the_pin_is_the_certificates_and_a_wrong_one_gets_only_a_stop(daemon, robotd, secured):
    pin = secured[2]
    shown = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", daemon.port)))
    assert (
        robotd(0, "tls", "fingerprint", "-c", "robotd.toml").strip()
        == hashlib.sha256(shown).hexdigest()
        == pin
    )
    assert (daemon.state_dir / "tls.key").stat().st_mode & 0o777 == 0o600
    with Client(daemon.url, daemon.token, fingerprint=pin.upper()) as robot:
        assert robot.move_head(3, 0)
    with pytest.raises(ValueError, match="https"):
        Client(f"http://127.0.0.1:{daemon.port}", fingerprint=pin)
    with Client(daemon.url, daemon.token, fingerprint="0" * 64) as misled:
        for attempt, code in [(misled.estop, "stop.unverified"), (misled.state, "client.certificate")]:
            with pytest.raises(Unreachable) as caught:
                attempt()
            assert caught.value.code == code
    assert daemon.client.health().state == "stopped"


def test_an_address_typed_without_https_leads_to_the_console_and_nothing_else(daemon):
    def plainly(path):
        with closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=30)) as connection:
            connection.request("GET", path, headers={"Accept": "text/html", "Host": "robot.local:8900"})
            reply = connection.getresponse()
            return reply.status, reply.headers["Location"]

    assert plainly("/") == (307, "https://robot.local:8900/")
    assert plainly("/health") == (400, None)


def test_stop_works_past_unfinished_handshakes_and_without_the_certificate(daemon, robotd, tmp_path):
    with ExitStack() as held:
        for _ in range(300):
            held.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 5)).sendall(b"\x16")
        assert "nothing proves" not in robotd(0, "stop")
    assert daemon.client.health().state == "stopped"
    daemon.recover()
    assert "nothing proves" in Shell(tmp_path, daemon.url)(0, "stop", SSL_CERT_FILE="absent")
    assert daemon.client.health().state == "stopped"


def test_tokens_and_approvals_from_the_command_line(daemon, robotd):
    (robotd.folder / "nod.toml").write_text(
        '[actuation]\nskills = ["move_head"]\napproval = ["move_head"]\n'
        "[actuation.head]\npan_deg = [-9, 99]\ntilt_deg = [0, 9]\nmax_speed_dps = 30\n"
    )
    assert "-9 to 80 degrees" in robotd(0, "grant", "explain", "nod.toml", "-c", "robotd.toml")
    assert "`tabletop`?" in robotd(2, "token", "issue", "x", "--grant", "tabeltop")
    holder = robotd(0, "token", "keygen", "my.key").strip()
    issued = robotd(
        0, "token", "issue", "nod", "--grant=nod.toml", "--ttl=10m", f"--holder={holder}", "--json"
    )
    call = robotd.start(
        "call", "move_head", "pan=5", "tilt=5", "--key-file=my.key", ROBOTD_TOKEN=issued["token"]
    )
    (question,) = wait_for("the question", daemon.client.approvals, 60)
    assert '"pan": 5.0' in robotd(0, "approval", "list")
    assert "Approved" in robotd(0, "approval", "approve", question["id"])
    assert call.communicate(timeout=60)[0].startswith("reached")
    assert "Has spent 1 actions" in robotd(0, "token", "show", issued["id"])
    assert issued["id"] in robotd(0, "token", "revoke", issued["id"])
    assert "nod: revoked" in robotd(0, "token", "list")
    assert robotd(0, "token", "rotate-operator", "--json") == {"token": daemon.token}


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("tls_key", "# tls_key", "both `tls_certificate` and `tls_key`"),
        ("tls.crt", "absent.crt", "absent.crt is missing"),
        ("state_dir", "trail_cap_mib = 0\nstate_dir", "trail_cap_mib"),
    ],
)
def test_check_names_a_wrong_setting(robotd, old, new, named):
    (robotd.folder / "wrong.toml").write_text((robotd.folder / "robotd.toml").read_text().replace(old, new))
    assert named in robotd(2, "check", "-c", "wrong.toml")
