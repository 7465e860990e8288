"""The caller's side: make a signed card, check the robot's, and open a session."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import jwt
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from google.protobuf.json_format import MessageToDict, ParseDict, ParseError

from robotd.bridges.a2a.keys import PROOF_TYPE, Key, is_signed_by
from robotd.client import Rejected, Unreachable
from robotd.client.results import Json
from robotd.common.jws import ALGORITHM, public_key
from robotd.common.network import CHOICE_BY_FLAG, Network, exposure, pinned

RPC_PATH = "/a2a"
CHALLENGE_PATH = "/a2a/challenge"
SESSION_PATH = "/a2a/session"
KEYS_PATH = "/.well-known/jwks.json"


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
    return jwt.encode(claims, key, ALGORITHM, {"typ": PROOF_TYPE, "jwk": Key(key).jwk})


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
    """`robot` is the thumbprint of the door's key, from its owner.

    `grant` is a capsule or a ready grant's name. For TLS, `certificate` is one to trust, or `fingerprint`
    pins the door's. Raises RobotError, or ValueError for a key or fingerprint that is none.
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
        with httpx.Client(base_url=url, verify=trust, trust_env=False, timeout=15) as http:
            theirs = _verified_card(http, robot)
            for interface in theirs.supported_interfaces:  # where the session's secret will go
                _require_privacy(interface.url, network)
            proof = prove(key, robot, _ask(http, "POST", CHALLENGE_PATH)["challenge"], grant, ttl_s)
            reply = _ask(http, "POST", SESSION_PATH, {"card": card, "proof": proof})
            return Opened(
                reply["session"], reply["id"], reply["expires_in_s"], reply["allows"], theirs, trust
            )
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        if "certificate verify failed" in str(error):
            detail = f"The certificate of {url} is not trusted. Pin the fingerprint that the door prints."
            raise Unreachable("client.certificate", detail) from None
        raise Unreachable("client.unreachable", f"No A2A door answers at {url}: {error}.") from None
    except (LookupError, TypeError, ParseError):
        raise Unreachable("client.reply", f"What answers at {url} is not robotd's A2A door.") from None


def _require_privacy(url: str, network: Network) -> None:
    if why := exposure(url, network, "the session's secret", CHOICE_BY_FLAG):
        raise Unreachable("client.unencrypted", why)


def _verified_card(http: httpx.Client, robot: str) -> AgentCard:
    card: AgentCard = ParseDict(_ask(http, "GET", AGENT_CARD_WELL_KNOWN_PATH), AgentCard(), True)
    try:
        key, thumbprint = public_key(_ask(http, "GET", KEYS_PATH)["keys"][0])
    except ValueError:
        raise LookupError from None
    if thumbprint != robot or not is_signed_by(card, key):
        detail = f"The card at {http.base_url} is not signed by the key {robot}. Nothing was sent to it."
        raise Unreachable(
            "client.certificate", f"{detail} Check the URL, and the key with the robot's owner."
        )
    return card


def _ask(http: httpx.Client, method: str, path: str, body: Json | None = None) -> Any:
    response = http.request(method, path, json=body)
    try:
        reply = response.json()
    except (ValueError, RecursionError):
        raise LookupError from None
    if response.status_code != 200:
        error = Rejected(str(reply["code"]), str(reply["detail"]))
        error.status = response.status_code
        raise error
    return reply
