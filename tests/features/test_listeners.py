"""What listens on every interface is reached here through 127.0.0.1."""

import hashlib
import http.client
import json
import os
import re
import shlex
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from robotd.client import Client, RobotError
from robotd.common.errors import SetupError
from robotd.common.processes import IMPORT_ROOT
from robotd.config.load import load_config
from robotd.terminal.target import Options, find_pin, find_url, with_client
from sim.harness.daemon import end_with_parent, free_port, wait_for
from sim.harness.files import write_config
from sim.process import SimProcess
from tests.features.drivers.charger.test_depot import opened

pytestmark = [pytest.mark.realtime, pytest.mark.usefixtures("no_other_computer")]

UNITS = Path(IMPORT_ROOT) / "systemd"


@contextmanager
def started(folder, command, said=None):
    """Gives its log. `folder` is what systemd would make its state folder."""
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", *map(str, command)],
            cwd=IMPORT_ROOT,
            env=os.environ | {"STATE_DIRECTORY": str(folder), "XDG_STATE_HOME": str(folder / "unused")},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=end_with_parent,
        )
    with process:
        try:
            if said:
                wait_for(said, lambda: process.poll() is not None or re.search(said, log.read_text()), 60)
                assert process.poll() is None, log.read_text()
            yield log
        finally:
            process.terminate()


def plainly(port, method="GET", path="/health"):
    """The status and body of the answer to a request in the clear, if there is one."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as connection:
        with suppress(OSError, http.client.HTTPException):
            connection.request(method, path)
            reply = connection.getresponse()
            return reply.status, reply.read()
        return None


def shown(port, certificate):
    """The fingerprint of what it shows a client that trusts this file, and checks the name."""
    context = ssl.create_default_context(cafile=certificate)
    with closing(http.client.HTTPSConnection("127.0.0.1", port, timeout=20, context=context)) as connection:
        connection.connect()
        return hashlib.sha256(connection.sock.getpeercert(binary_form=True)).hexdigest()


@pytest.fixture(scope="module")
def robot(tmp_path_factory):
    """A daemon whose config listens everywhere and names no certificate, as an older set-up wrote it."""
    folder, port = tmp_path_factory.mktemp("robot"), free_port()
    with SimProcess(folder / "servos", robot="so101", physics=False) as sim:
        config = write_config(
            folder, sim.ports, sim.calibration_path, robot="so101", port=port, start_pose=None
        )
        config.write_text(config.read_text().replace("127.0.0.1", "0.0.0.0"))
        with started(folder, ["robotd", "run", "--config", config]):
            options = Options(config=config)
            wait_for("robotd", lambda: with_client(options, Client.health), 60)
            yield options, port


def test_the_daemon_makes_a_certificate_which_its_commands_pin(robot):
    options, port = robot
    assert find_url(options) == f"https://127.0.0.1:{port}"
    certificate, key = load_config(options.config).tls
    assert find_pin(options, find_url(options)) == shown(port, certificate)
    assert Path(key).stat().st_mode & 0o077 == 0
    assert "state" in with_client(options, Client.state)
    status, body = plainly(port)
    assert (status, json.loads(body)["code"]) == (400, "request.unencrypted")


def test_a_stop_button_that_speaks_plain_http_still_stops_it(robot):
    options, port = robot
    assert find_url(options).startswith("https:")
    assert plainly(port, "POST", "/estop")[0] == 200
    assert with_client(options, Client.health).state == "stopped"


def test_a_door_that_cannot_read_the_state_folder_reaches_it_on_loopback_alone(robot, tmp_path):
    (config := tmp_path / "robotd.toml").write_text(f'listen = "0.0.0.0:{robot[1]}"\nstate_dir = "closed"')
    assert with_client(Options(config=config), lambda client: client.health() and client.url).startswith(
        "https"
    )
    with pytest.raises(RobotError, match="not trusted"):
        with_client(Options(f"https://hub.test:{robot[1]}", config=config), Client.health)


def packaged(name, folder, robot):
    """The unit's own command, on a free port and with its files in `folder`."""
    text = (UNITS / f"robotd-{name}.service").read_text().replace("\\\n", "")
    line, port = re.search(r"(?m)^ExecStart=\S+ (.*) \$OPTIONS", text)[1], free_port()
    line = re.sub(r"%d|%S/[\w-]+|/etc/robotd", str(folder), re.sub(r":89\d\d", f":{port}", line))
    (folder / "tokens").write_text("t" * 16)
    if name == "vision":
        return ["vision_service", *shlex.split(line.replace("transformers", "colour"))], port
    command = ["robotd", *shlex.split(line)]
    if name == "a2a":
        issued = with_client(robot[0], lambda operator: operator.issue_token("a2a", "observer", 600))
        (folder / "token").write_text(issued.token)
        (folder / "a2a.toml").write_text("[callers]")
    if name != "fleet":
        url = find_url(robot[0])
        command += ["--url", url, *(["--fingerprint", pin] if (pin := find_pin(robot[0], url)) else [])]
    return command, port


@pytest.mark.parametrize("name", ["mcp", "a2a", "fleet", "vision"])
def test_a_packaged_unit_speaks_only_tls_with_a_certificate_that_it_keeps(name, tmp_path, robot):
    command, port = packaged(name, tmp_path, robot)
    with started(tmp_path, command, r"is (open|ready) at .*\n") as log:
        assert plainly(port) is None, "it answers in the clear"
        certificate, fingerprint = re.search(
            r"is (\S+), with the fingerprint (\w+)", log.read_text()
        ).groups()
        assert shown(port, certificate) == fingerprint
    assert (
        Path(certificate).parent == tmp_path
        and Path(certificate).with_suffix(".key").stat().st_mode & 0o077 == 0
    )
    assert f"StateDirectory=robotd-{name}" in (UNITS / f"robotd-{name}.service").read_text()
    if name in ("fleet", "vision"):  # the doors share the arbiter's listener
        with started(tmp_path, command, r"ready at .*\n"):
            assert shown(port, certificate) == fingerprint
        with started(tmp_path, [*command, "--network", "http"], r"ready at .*\n"):
            assert plainly(port)


@pytest.mark.parametrize(
    ("flags", "said"),
    [((), "--chat-network http"), (("--chat-network", "http", "--chat-key-file", __file__), "the key")],
)
def test_the_vision_service_sends_no_picture_or_key_on_in_the_clear(flags, said):
    from vision_service import cli
    from vision_service.errors import SetupError

    chat = ["--chat-url", "http://hub.test/v1", "--chat-model", "m"]
    with pytest.raises(SetupError, match=said):
        cli._chat(cli.parser().parse_args([*chat, *flags]))
    assert cli._chat(cli.parser().parse_args([*chat, "--chat-network", "http"]))


def test_the_charger_takes_no_password_in_the_clear(tmp_path):
    with opened(tmp_path, host="0.0.0.0") as (driver, _):
        assert plainly(driver.config["port"]) is None, "it answers in the clear"
        assert shown(driver.config["port"], tmp_path / "charger-tls.crt")
    with opened(tmp_path, host="0.0.0.0", network="http") as (driver, _):
        assert plainly(driver.config["port"])[0] == 401


def test_a_config_with_plain_addresses_still_loads_and_names_each(tmp_path):
    (tmp_path / "token").write_text("secret")
    tables = (
        '[vision]\nurls = ["http://hub.test:8901", "http://127.0.0.1:8901"]\nCHOICE\n'
        '[fleet]\nurl = "http://hub.test:8905"\nname = "red"\nCHOICE\n'
        '[voice.speak]\nengine = "openai"\nurl = "http://hub.test/v1"\ntoken_file = "token"\nCHOICE\n'
    )
    with SimProcess(tmp_path / "servos", physics=False) as sim:
        path = write_config(tmp_path, sim.ports, sim.calibration_path, extra=tables)
        text = path.read_text().replace('listen = "127.0.0.1', 'CHOICE\nlisten = "0.0.0.0')

    def load(choice, top=""):
        path.write_text(top + text.replace("CHOICE", choice))
        return load_config(path)

    config = load("")
    warned = [re.search(r"under \[(.*)\]", it)[1] for it in config.warnings if "not encrypted" in it]
    assert sorted(warned) == ["fleet", "vision", "voice.speak"]
    assert config.tls and not Path(config.tls[0]).exists(), "loading writes nothing"
    config = load('network = "http"')
    assert config.tls is None and not any("not encrypted" in it for it in config.warnings)
    with pytest.raises(SetupError, match="Remove one"):
        load('network = "http"', 'tls_certificate = "a"\ntls_key = "b"\n')
