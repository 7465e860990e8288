"""JSON over kept-alive HTTP connections. It reads no proxy settings and follows no redirects."""

import base64
import http.client
import json
import os
import selectors
import socket
import ssl
import threading
import time
from contextlib import nullcontext
from typing import cast
from urllib.parse import urlsplit

from robotd.client import errors
from robotd.client.line import Line
from robotd.client.results import Json
from robotd.common.network import CHOICE_BY_FLAG, Network, exposure, is_local, pinned

# In place of a fingerprint. On loopback, any certificate is as good as the plain HTTP that is allowed there.
ANY_ON_LOOPBACK = "loopback"

# Under the daemon's 60 s, so that a connection is never reused just as the daemon closes it.
_IDLE_S = 30.0
_CONNECT_S = 5.0
MAX_REPLY_BYTES = 32 << 20
_COMPARE = "No token was sent. Pin the fingerprint that `robotd tls fingerprint` prints on the robot."
_REJECTIONS: dict[int, type[errors.Rejected]] = {
    400: errors.BadRequest,
    401: errors.NotAllowed,
    403: errors.NotAllowed,
    404: errors.NotFound,
    408: errors.BadRequest,
    409: errors.Conflict,
    413: errors.BadRequest,
    429: errors.TooFast,
}


class Transport:
    """Each request has a connection to itself, so no thread ever waits for another.

    `tls` says which certificates to trust where there is no `fingerprint`.
    """

    def __init__(
        self,
        url: str,
        token: str | None,
        fingerprint: str | None,
        key: bytes | None,
        network: Network = "tls",
        tls: ssl.SSLContext | None = None,
    ) -> None:
        try:
            secure = bool(fingerprint) or (network != "http" and not is_local(f"//{url}"))
            parts = urlsplit(url if "://" in url else f"http{'s' * secure}://{url}")
            host, port = parts.hostname, parts.port
            if not host or parts.scheme not in ("http", "https") or "@" in parts.netloc or not _plain(url):
                raise ValueError
            host.encode("idna")
        except ValueError:
            raise ValueError("The robot's URL must look like http://127.0.0.1:8900.") from None
        if token is not None and not _plain(token):
            raise ValueError("A token is one word of printable ASCII. Check the file that it came from.")
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self.host = host
        self._secure = parts.scheme == "https"
        self._port = port if port is not None else 443 if self._secure else 80
        self._prefix = parts.path.rstrip("/")
        self.token = token
        self._exposure = exposure(self.url, network, "the token", CHOICE_BY_FLAG)
        self._tls = tls
        if fingerprint == ANY_ON_LOOPBACK and is_local(self.url):
            self._tls = _unchecked()
        elif fingerprint is not None:
            self._tls = pinned([fingerprint])
        if fingerprint is not None and not self._secure:
            raise ValueError("A fingerprint was given, so the robot's URL must begin with https://.")
        self._holder = None
        if key is not None:
            # Late, since only a bound token needs more than the standard library.
            from robotd.client.holder import Holder

            self._holder = Holder.from_pem(key)
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.close()

    def request(
        self,
        method: str,
        path: str,
        body: Json | None,
        timeout_s: float,
        fresh: bool = False,
        line: Line | None = None,
    ) -> Json:
        """Only a request that was refused for its proof's nonce, and so did nothing, is sent again."""
        self._require_privacy(body)
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()

        def attempt() -> Json:
            connection = (None if fresh else self._reuse()) or self._connect(timeout_s, check=True)
            return self._exchange(
                connection, method, path, data, self._identity(method, path), timeout_s, line
            )

        try:
            return attempt()
        except errors.NotAllowed as error:
            if error.code != "proof.nonce":
                raise
        return attempt()

    def upgrade(self, path: str, timeout_s: float, again: bool = True) -> socket.socket:
        """A connection that has become a WebSocket, on which the daemon does not speak first."""
        self._require_privacy()
        connection = self._connect(timeout_s, check=True)
        key = base64.b64encode(os.urandom(16)).decode()
        headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        try:
            connection.sock.settimeout(timeout_s)
            headers |= {"Sec-WebSocket-Key": key} | self._identity("GET", path)
            connection.request("GET", self._prefix + path, None, headers)
            response = connection.getresponse()
            payload = response.read(MAX_REPLY_BYTES)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise errors.Unreachable("client.disconnected", f"{self.url} did not open the stream.") from error
        if self._holder and (nonce := response.getheader("DPoP-Nonce")):
            self._holder.nonce = nonce
        if response.status == 101:
            return cast(socket.socket, connection.sock)
        connection.close()
        try:
            self._interpret(response, payload)
        except errors.NotAllowed as error:
            if error.code != "proof.nonce" or not again:
                raise
            return self.upgrade(path, timeout_s, again=False)
        raise errors.Unreachable("client.reply", f"What answers at {self.url} is not robotd. Check the URL.")

    def follow(self, path: str, timeout_s: float) -> http.client.HTTPResponse:
        """A reply that goes on and on. Closing it closes its connection."""
        self._require_privacy()
        connection = self._connect(timeout_s, check=True)
        try:
            connection.sock.settimeout(timeout_s)
            connection.request("GET", self._prefix + path, None, self._identity("GET", path))
            response = connection.getresponse()
            if response.status != 200:
                with response:
                    self._interpret(response, response.read(MAX_REPLY_BYTES))
        except (OSError, http.client.HTTPException) as error:
            raise errors.Unreachable("client.disconnected", f"{self.url} did not answer.") from error
        return response

    def estop(self, timeout_s: float) -> tuple[Json, errors.Unreachable | None]:
        """The reply, and why the certificate was not trusted. With no token to lose, it is sent anyway."""
        doubt = None
        try:
            connection = self._connect(timeout_s, check=True)
        except errors.Unreachable as error:
            if error.code != "client.certificate":
                raise
            connection, doubt = self._connect(timeout_s, check=False), error
        return self._exchange(connection, "POST", "/estop", None, {"Connection": "close"}, timeout_s), doubt

    def _require_privacy(self, body: Json | None = None) -> None:
        """A body counts too, since it may hold a sign-in code. A stop has neither, so it is always sent."""
        if self._exposure and (self.token is not None or body):
            raise errors.Unreachable("client.unencrypted", self._exposure)

    def _identity(self, method: str, path: str) -> dict[str, str]:
        if self.token is None:
            return {}
        if self._holder:
            return self._holder.headers(self.token, method, self.url + path)
        return {"Authorization": f"Bearer {self.token}"}

    def _exchange(
        self,
        connection: http.client.HTTPConnection,
        method: str,
        path: str,
        data: bytes | None,
        headers: dict[str, str],
        timeout_s: float,
        line: Line | None = None,
    ) -> Json:
        """Whatever interrupts the wait closes the connection, which cancels the move it was waiting for."""
        try:
            connection.sock.settimeout(timeout_s)
            with line.carrying(connection.sock) if line else nullcontext():
                connection.request(
                    method, self._prefix + path, data, {"Content-Type": "application/json"} | headers
                )
                response = connection.getresponse()
                payload = response.read(MAX_REPLY_BYTES)
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                detail = f"{self.url} did not answer within {timeout_s:g} s."
                raise errors.Unreachable("client.timeout", detail) from None
            if isinstance(error, OSError | http.client.HTTPException):
                detail = f"{self.url} hung up without answering. The command may or may not have begun."
                raise errors.Unreachable("client.disconnected", detail) from error
            raise
        if self._holder and (nonce := response.getheader("DPoP-Nonce")):
            self._holder.nonce = nonce
        # A connection that was never checked must not be kept for a request with a token.
        if response.will_close or not response.isclosed() or "Connection" in headers:
            response.close()
            connection.close()
        else:
            with self._lock:
                self._idle.append((connection, time.monotonic()))
        return self._interpret(response, payload)

    def _reuse(self) -> http.client.HTTPConnection | None:
        with self._lock:
            while self._idle:
                connection, since_s = self._idle.pop()
                if time.monotonic() - since_s < _IDLE_S and not _hung_up(connection):
                    return connection
                connection.close()
        return None

    def _connect(self, timeout_s: float, check: bool) -> http.client.HTTPConnection:
        timeout_s = min(timeout_s, _CONNECT_S)
        connection = http.client.HTTPConnection(self.host, self._port, timeout_s)
        if self._secure:
            context = (self._tls or ssl.create_default_context()) if check else _unchecked()
            connection = http.client.HTTPSConnection(
                self.host, self._port, timeout=timeout_s, context=context
            )
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise self._unreachable(error) from None
        return connection

    def _unreachable(self, error: OSError) -> errors.Unreachable:
        if isinstance(error, ssl.SSLCertVerificationError):
            detail = f"The certificate of {self.url} is not trusted ({error.verify_message}). {_COMPARE}"
            return errors.Unreachable("client.certificate", detail)
        if isinstance(error, ssl.SSLError):
            detail = f"{self.url} does not speak TLS ({error.reason}). Is `tls_certificate` in its config?"
            return errors.Unreachable("client.tls", detail)
        detail = f"Nothing answers at {self.url} ({error.strerror or error}). Is robotd running there?"
        return errors.Unreachable("client.unreachable", detail)

    def _interpret(self, response: http.client.HTTPResponse, payload: bytes) -> Json:
        try:
            reply = json.loads(payload)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict) or (response.status != 200 and "code" not in reply):
            detail = f"What answers at {self.url} is not robotd (HTTP {response.status}). Check the URL."
            raise errors.Unreachable("client.reply", detail)
        if response.status == 200:
            return reply
        error = _REJECTIONS.get(response.status, errors.Rejected)(str(reply["code"]), str(reply.get("error")))
        error.status = response.status
        wait = response.getheader("Retry-After", "")
        if isinstance(error, errors.TooFast) and wait.isdecimal():
            error.retry_after_s = float(wait)
        raise error


def _unchecked() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _hung_up(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has something to read only once the other end has closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _plain(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable() and " " not in text
