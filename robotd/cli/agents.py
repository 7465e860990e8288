"""`robotd mcp` and `robotd a2a`. Neither ever looks for the operator's token."""

import re
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from robotd.apps.daemon_proxy import DaemonProxy
from robotd.cli import tokens
from robotd.client import RobotError
from robotd.common import files, listening
from robotd.common.network import Network, exposure
from robotd.terminal import target
from robotd.terminal.options import AsJson, TlsCertificate, TlsKey, command
from robotd.terminal.output import FAILED, UsageError, complain, report_failure, say, say_json
from robotd.terminal.setup_errors import require_extra

_DAEMON = "Which daemon"
_PUBLIC_URL = r"https?://([\w.-]+|\[[0-9a-fA-F]*:[0-9a-fA-F:]+\])(:[0-9]+)?(/[^\s?#]*)?"

_Url = Annotated[
    str | None,
    typer.Option(envvar="ROBOTD_URL", help="Its address, else the config's.", rich_help_panel=_DAEMON),
]
_TokenFile = Annotated[
    Path | None, typer.Option(help="The door's token; or set ROBOTD_TOKEN.", rich_help_panel=_DAEMON)
]
_Fingerprint = Annotated[
    str | None,
    typer.Option(
        envvar="ROBOTD_FINGERPRINT", help="Of its TLS certificate, to pin.", rich_help_panel=_DAEMON
    ),
]
_KeyFile = Annotated[
    Path | None,
    typer.Option(
        envvar="ROBOTD_KEY_FILE", help="The key that the token is bound to.", rich_help_panel=_DAEMON
    ),
]
_Network = Annotated[
    Network | None, typer.Option(help="http allows plain HTTP off loopback, to callers and to the daemon.")
]
_CallerKey = Annotated[Path, typer.Option(help="Yours, from `robotd token keygen`.")]

a2a = typer.Typer()


@command
def mcp(
    listen: Annotated[
        str | None, typer.Option(help="Serve HTTP here, as 127.0.0.1:8902, and not stdio.")
    ] = None,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    network: _Network = None,
    url: _Url = None,
    token_file: _TokenFile = None,
    fingerprint: _Fingerprint = None,
    key_file: _KeyFile = None,
) -> None:
    """Offer the skills as MCP tools."""
    _require("mcp")
    from robotd.apps import mcp as server

    options = target.Options(url, token_file, fingerprint=fingerprint, key_file=key_file, network=network)
    if listen is None:
        if tls_certificate or tls_key:
            raise UsageError("TLS is for HTTP. Give --listen too.")
        server.over_stdio(_proxy(options, target.given_token(options)))
    elif token_file:
        raise UsageError("Over HTTP each client sends a token of its own. Leave --token-file out.")
    else:
        wanted = listening.ListenOptions("mcp", listen, tls_certificate, tls_key, network)
        server.over_http(_proxy(options, None), listening.listen(wanted, target.own_folder()))


@a2a.callback(invoke_without_command=True)
@command
def serve_a2a(
    context: typer.Context,
    allowlist: Annotated[Path | None, typer.Option(help="The file of who may open a session.")] = None,
    listen: Annotated[str, typer.Option(help="Its address and port.")] = "127.0.0.1:8903",
    public_url: Annotated[str | None, typer.Option(help="Where callers reach it, for its card.")] = None,
    card_key: Annotated[
        Path | None,
        typer.Option(help="Signs its card; made if absent.", show_default="~/.local/state/robotd/a2a.key"),
    ] = None,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    network: _Network = None,
    url: _Url = None,
    token_file: _TokenFile = None,
    fingerprint: _Fingerprint = None,
    key_file: _KeyFile = None,
) -> None:
    """Offer the skills to other agents over A2A."""
    if context.invoked_subcommand:
        return
    _require("a2a")
    from robotd.apps.a2a import server
    from robotd.bridges.a2a.keys import read_key

    if allowlist is None:
        raise UsageError('Give --allowlist, a TOML file with a line NAME = "KEY" under [callers] for each.')
    if public_url and not re.fullmatch(_PUBLIC_URL, public_url):
        raise UsageError("--public-url must look like https://robot.local:8903.")
    if public_url and (why := exposure(public_url, network or "tls", "a session", "--network http")):
        raise UsageError(f"--public-url {why}")
    options = target.Options(url, token_file, fingerprint=fingerprint, key_file=key_file, network=network)
    proxy = _proxy(options, target.given_token(options))
    key = read_key(card_key or target.own_folder() / "a2a.key", make=True)
    wanted = listening.ListenOptions("a2a", listen, tls_certificate, tls_key, network)
    names = [urlsplit(public_url).hostname or ""] if public_url else []
    listener = listening.listen(wanted, target.own_folder(), names)
    server.serve(proxy, key, allowlist, listener, (public_url or listener.url).rstrip("/"))


@a2a.command()
@command
def card(name: Annotated[str, typer.Argument(help="What your agent is called.")], key: _CallerKey) -> None:
    """As a caller: print a signed agent card."""
    _require("a2a")
    from robotd.bridges.a2a import make_card
    from robotd.bridges.a2a.keys import read_key

    if not (name.strip() and name.isprintable()):
        raise UsageError("The agent's name must be printable and not blank.")
    say_json(make_card(read_key(key).pem, name))


@a2a.command("open")
@command
def open_a2a(
    url: Annotated[str, typer.Argument(help="The robot's A2A door.")],
    robot: Annotated[str, typer.Option(help="The thumbprint of the door's key, from its owner.")],
    key: _CallerKey,
    card: Annotated[Path, typer.Option(help="Your agent card, signed by that key.")],
    grant: Annotated[str, typer.Option(help="observer, tabletop, household, or a grant file.")],
    ttl: Annotated[str | None, typer.Option(help="As 90s or 10m; else as long as is allowed.")] = None,
    cacert: Annotated[Path | None, typer.Option(help="The door's TLS certificate, to trust.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="Or its fingerprint, to pin.")] = None,
    network: Annotated[
        Network, typer.Option(envvar="ROBOTD_NETWORK", help="http allows an http:// door off loopback.")
    ] = "tls",
    as_json: AsJson = False,
) -> int:
    """As a caller: open a session, and print its secret."""
    _require("a2a")
    from robotd.bridges.a2a import open_session
    from robotd.bridges.a2a.keys import read_key
    from robotd.cli import credentials

    signed, asked = files.load(card, dict[str, object], "card"), credentials.grant_to_send(grant)
    pem, ttl_s = read_key(key).pem, tokens.seconds(ttl) if ttl else None
    try:
        it = open_session(url, robot, pem, signed, asked, ttl_s, cacert, fingerprint, network)
    except ValueError as error:
        raise UsageError(str(error)) from None
    except RobotError as error:
        report_failure(error.code, error.detail, as_json)
        return FAILED
    if as_json:
        say_json({"session": it.session, "id": it.id, "expires_in_s": it.expires_in_s, "allows": it.allows})
        return 0
    for line in (f"Session {it.id} lasts {it.expires_in_s:.0f} s.", *it.allows):
        complain(line)
    say(it.session)
    return 0


def _proxy(options: target.Options, token: str | None) -> DaemonProxy:
    url = target.find_url(options)
    key = target.given_key(options) if token else None
    pin, network = target.find_pin(options, url), target.find_network(options, url)
    if why := exposure(
        target.connect(url, None, pin, None, network).url, network, "a token", "--network http"
    ):
        raise UsageError(f"The daemon at {why}")
    try:
        return DaemonProxy(url, pin, token, key, network)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _require(library: str) -> None:
    require_extra("agents", library, "uvicorn", "sse_starlette")
