"""Whoever reads the network must not find a token, a key or a picture on it."""

import json
from contextlib import suppress

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from robotd.bridges.a2a import open_session
from robotd.cli.app import invoke
from robotd.client import Client, RobotError
from robotd.common.chat_model import configured
from robotd.common.errors import Refusal, SetupError
from robotd.terminal.output import UsageError
from robotd.terminal.target import Options, with_client

SECRET = "s3cret" * 6

pytestmark = pytest.mark.usefixtures("no_other_computer")


def python_client(url, _, **choice):
    with Client(url, SECRET, **choice) as robot:
        robot.state()


def camera_view(url, _, **choice):
    with Client(url, SECRET, **choice) as robot, robot.view("head"):
        pass


def action_stream(url, _, **choice):
    with Client(url, SECRET, **choice) as robot, robot.stream():
        pass


def sign_in(url, _, **choice):
    with Client(url, **choice) as robot:
        robot.request("POST", "/session", {"code": SECRET})


def caller(client, folder, refused=(RobotError, Refusal, ConnectionError)):
    """Gives the error, which a spy's answer also causes."""
    (folder / "token").write_text(SECRET)

    def calling(url, **choice):
        try:
            client(url, str(folder / "token"), **choice)
        except refused as error:
            return str(getattr(error, "detail", error))
        return ""

    return calling


@pytest.fixture(params=(python_client, camera_view, action_stream, sign_in))
def call(request, tmp_path):
    return caller(request.param, tmp_path)


def test_a_secret_crosses_the_network_in_the_clear_only_by_choice(call, spy):
    server = spy()
    said = call(server.url)
    assert server.heard == []
    assert "https://" in said and "network" in said and SECRET not in said
    call(server.url, network="http")
    assert SECRET in "".join(server.heard)


def test_a_made_certificate_is_trusted_by_its_fingerprint_and_no_other_is(call, spy):
    server = spy(tls=True)
    call(server.url)
    call(server.url, fingerprint="0" * 64)
    assert server.heard == []
    call(server.url, fingerprint=server.fingerprint)
    assert SECRET in "".join(server.heard)


def test_neither_a_proxy_nor_a_redirect_gets_the_secret(call, spy, monkeypatch):
    other = spy()
    server = spy(status=307, headers=[("Location", f"{other.url}/")])
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, other.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    call(f"http://127.0.0.1:{server.port}")
    assert other.heard == [] and server.heard


def test_a_stop_goes_out_in_the_clear_and_leaves_the_token_behind(spy):
    server = spy()
    assert Client(server.url, SECRET).estop() == "stopped"
    assert len(server.heard) == 1 and SECRET not in server.heard[0]


def test_a_mistyped_choice_is_no_choice_and_keeps_no_stop_back(spy, monkeypatch):
    server = spy()
    monkeypatch.setenv("ROBOTD_NETWORK", "htp")
    with pytest.raises(SystemExit) as ended:
        invoke(["stop", "--url", server.url])
    assert ended.value.code == 0 and "POST /estop" in server.heard.pop()
    monkeypatch.setenv("ROBOTD_TOKEN", SECRET)
    state(url=server.url)
    assert server.heard == []
    monkeypatch.setenv("ROBOTD_NETWORK", "http")
    state(url=server.url)
    assert SECRET in server.heard[0]


def test_a_bare_address_means_tls_off_loopback():
    assert Client("hub.test:8900").url == "https://hub.test:8900"
    assert Client("localhost:8900").url == "http://localhost:8900"
    assert Client("hub.test:8900", network="http").url == "http://hub.test:8900"


def test_an_a2a_caller_opens_no_session_in_the_clear(spy):
    key = Ed25519PrivateKey.generate().private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    server = spy()
    with pytest.raises(RobotError) as refused:
        open_session(server.url, "robot", key, {}, "observer")
    assert (refused.value.code, server.heard) == ("client.unencrypted", [])


OPENAI, OTHER, LAN = "https://api.openai.com/v1", "https://hub.test/v1", "http://hub.test/v1"


def model_key(tmp_path, shell, dotenv=None):
    """Each source is an address and a key."""

    def variables(source):
        pairs = zip(("OPENAI_BASE_URL", "OPENAI_API_KEY"), source or (None, None), strict=True)
        return {name: value for name, value in pairs if value is not None}

    (tmp_path / ".env").write_text("".join(f"{name}={it}\n" for name, it in variables(dotenv).items()))
    return configured(variables(shell) | {"OPENAI_MODEL": "m"}, tmp_path / ".env").key


@pytest.mark.parametrize(
    ("shell", "dotenv", "sent"),
    [
        ((OTHER, None), (OPENAI, "files"), ""),
        ((OTHER, None), (None, "files"), ""),
        ((OTHER, "sk-proj-shells"), None, ""),
        (("https://api.openai.com.hub.test/v1", "sk-aT3BlbkFJb"), None, ""),
        (("http://127.0.0.1:8080/v1", "sk-proj-shells"), None, ""),
        ((LAN, "sk-proj-shells"), None, ""),
        ((None, "shells"), (OTHER, None), ""),
        ((OPENAI, "sk-proj-shells"), (OTHER, "files"), "sk-proj-shells"),
        ((OTHER, "shells"), None, "shells"),
        ((OTHER, None), (f"{OTHER}/", "files"), "files"),
        ((None, "shells"), (OTHER, "sk-proj-files"), "sk-proj-files"),
    ],
)
def test_a_models_key_goes_only_to_the_address_that_was_set_with_it(tmp_path, shell, dotenv, sent):
    assert model_key(tmp_path, shell, dotenv) == sent


@pytest.mark.parametrize(("shell", "dotenv"), [((LAN, "shells"), None), (None, (LAN, "files"))])
def test_a_models_key_never_goes_in_the_clear(tmp_path, shell, dotenv):
    with pytest.raises(SetupError, match="not encrypted"):
        model_key(tmp_path, shell, dotenv)


def state(**options):
    with suppress(RobotError):
        with_client(Options(**options), Client.state)


def test_robotd_token_stays_with_robotd_url(spy, monkeypatch):
    own, other = (f"http://127.0.0.1:{(server := spy()).port}" for _ in range(2))
    monkeypatch.setenv("ROBOTD_URL", own)
    monkeypatch.setenv("ROBOTD_TOKEN", SECRET)
    with pytest.raises(UsageError, match="ROBOTD_URL"):
        state(url=other)
    assert server.heard == []
    monkeypatch.setenv("ROBOTD_URL", other)
    state(url=f"{other}/")
    assert SECRET in server.heard[0]


def test_a_config_that_lies_in_the_current_folder_cannot_take_a_token(spy, tmp_path, monkeypatch):
    server = spy(tls=True)
    (tmp_path / "robotd.toml").write_text(f'listen = "hub.test:{server.port}"\ntls_certificate = "spy.crt"')
    (tmp_path / "operator.token").write_text(SECRET)
    monkeypatch.chdir(tmp_path)
    for options in ({"token_file": tmp_path / "operator.token"}, {"state_dir": tmp_path}, {}):
        if not options:
            monkeypatch.setenv("ROBOTD_TOKEN", SECRET)
        with pytest.raises(UsageError, match="--config"):
            state(**options)
    assert server.heard == []
    state(config=tmp_path / "robotd.toml")
    assert SECRET in server.heard[0]


def test_the_operators_token_goes_only_to_the_daemon_of_its_config(spy, tmp_path):
    (config := tmp_path / "robotd.toml").write_text('state_dir = "."\ntls_certificate = "spy.crt"')
    (tmp_path / "operator.token").write_text(SECRET)
    plain, stranger, own = spy(), spy(tls=True), spy(tls=True)
    for options in (
        {"url": f"http://127.0.0.1:{plain.port}"},
        {"url": stranger.url, "fingerprint": stranger.fingerprint},
    ):
        with pytest.raises(UsageError, match="not sent"):
            state(config=config, **options)
    assert plain.heard == stranger.heard == []
    state(config=config, url=own.url)
    assert SECRET in own.heard[0]


@pytest.mark.parametrize(
    ("rest", "sent"), [('network = "http"', True), ('[vision]\nnetwork = "http"', False)]
)
def test_commands_follow_the_choice_in_the_daemons_config(spy, tmp_path, rest, sent):
    server, config = spy(), tmp_path / "robotd.toml"
    config.write_text(f'state_dir = {json.dumps(str(tmp_path))}\nlisten = "hub.test:{server.port}"\n{rest}')
    (tmp_path / "operator.token").write_text(SECRET)
    state(config=config, url=server.url)
    assert bool(server.heard) == sent
