"""The caller's side: make a signed card, check the robot's, and open a session."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from robotd.bridges.a2a.keys import PROOF_TYPE, Key, is_signed_by
from robotd.client import Unreachable
from robotd.client.results import Json
from robotd.client.transport import Transport
from robotd.common import jws
from robotd.common.network import CHOICE_BY_FLAG, Network, exposure, pinned

RPC_PATH = "/a2a"
CHALLENGE_PATH = "/a2a/challenge"
SESSION_PATH = "/a2a/session"
KEYS_PATH = "/.well-known/jwks.json"
_TIMEOUT_S = 15.0


@dataclass(frozen=True)
class Opened:
    """`card` is the robot's, verified. Send `headers` with every request of the protocol.

    `tls` trusts what the session was opened with, for the `verify` of an httpx client.
    """

    session: str = field(repr=False)
    id: str
    expires_in_s: float
    allows: list[str]
    card: AgentCard = field(repr=False)
    tls: ssl.SSLContext = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.session}"}


def make_card(key: bytes, name: str) -> Json:
    """A signed card for an agent that only calls. `key` is PEM. Raises ValueError."""
    fields = {
        "name": name,
        "description": "A caller of robots.",
        "version": "1",
        "supportedInterfaces": [{"url": "urn:none", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": False},
        "defaultInputModes": ["application/json"],
        "defaultOutputModes": ["application/json"],
        "skills": [{"id": "call", "name": "call", "description": "Calls robots.", "tags": ["caller"]}],
    }
    signed: Json = MessageToDict(Key(key).sign(ParseDict(fields, AgentCard())))
    return signed


def prove(key: bytes, robot: str, challenge: str, grant: str | Json, ttl_s: float | None = None) -> str:
    claims = {"aud": robot, "nonce": challenge, "grant": grant, "ttl_s": ttl_s}
    return jws.sign(claims, jws.private_key(key), PROOF_TYPE, with_key=True)


def open_session(
    url: str,
    robot: str,
    key: bytes,
    card: Json,
    grant: str | Json,
    ttl_s: float | None = None,
    certificate: Path | None = None,
    fingerprint: str | None = None,
    network: Network = "tls",
) -> Opened:
    """`robot` is the thumbprint of the server's key, from its owner.

    `grant` is a capsule or a ready grant's name. For TLS, `certificate` is one to trust, or `fingerprint`
    pins the server's. Raises RobotError, or ValueError for a key or fingerprint that is none.
    """
    secure = url.lower().startswith("https:")
    if fingerprint and (certificate or not secure):
        raise ValueError("A fingerprint needs an https:// URL, and no certificate beside it.")
    _require_privacy(url, network)
    trust = pinned([fingerprint]) if fingerprint else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if certificate:
            trust.load_verify_locations(certificate)
        elif secure and not fingerprint:
            trust.load_default_certs()
        transport = Transport(url, None, None, None, network, trust)
    except (OSError, ValueError) as error:
        raise Unreachable("client.unreachable", f"No A2A door answers at {url}: {error}") from None
    try:
        theirs = _verified_card(transport, robot)
        for interface in theirs.supported_interfaces:  # where the session's secret will go
            _require_privacy(interface.url, network)
        proof = prove(key, robot, _ask(transport, "POST", CHALLENGE_PATH)["challenge"], grant, ttl_s)
        reply = _ask(transport, "POST", SESSION_PATH, {"card": card, "proof": proof})
        return Opened(reply["session"], reply["id"], reply["expires_in_s"], reply["allows"], theirs, trust)
    except (LookupError, TypeError, ParseError):
        raise Unreachable("client.reply", f"What answers at {url} is not robotd's A2A door.") from None
    finally:
        transport.close()


def _require_privacy(url: str, network: Network) -> None:
    if why := exposure(url, network, "the session's secret", CHOICE_BY_FLAG):
        raise Unreachable("client.unencrypted", why)


def _verified_card(transport: Transport, robot: str) -> AgentCard:
    card: AgentCard = ParseDict(_ask(transport, "GET", AGENT_CARD_WELL_KNOWN_PATH), AgentCard(), True)
    try:
        key, thumbprint = jws.public_key(_ask(transport, "GET", KEYS_PATH)["keys"][0])
    except ValueError:
        raise LookupError from None
    if thumbprint != robot or not is_signed_by(card, key):
        detail = f"The card at {transport.url} is not signed by the key {robot}. Nothing was sent to it."
        raise Unreachable(
            "client.certificate", f"{detail} Check the URL, and the key with the robot's owner."
        )
    return card


def _ask(transport: Transport, method: str, path: str, body: Json | None = None) -> Json:
    try:
        return transport.request(method, path, body, _TIMEOUT_S)
    except Unreachable as error:
        if error.code == "client.reply":
            raise LookupError from None
        if error.code == "client.certificate":
            detail = f"The certificate of {transport.url} is not trusted."
            raise Unreachable(error.code, f"{detail} Pin the fingerprint that the door prints.") from None
        raise Unreachable("client.unreachable", f"No A2A door answers. {error.detail}") from None
