"""JSON over kept-alive HTTP connections. It reads no proxy settings and follows no redirects."""

import http.client
import json
import selectors
import threading
import time
from urllib.parse import urlsplit

from robotd.client import errors
from robotd.client.results import Json

# Under the daemon's 60 s, so that a connection is never reused just as the daemon closes it.
_IDLE_S = 30.0
_CONNECT_S = 5.0
_MAX_REPLY_BYTES = 32 << 20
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
    """Each request has a connection to itself, so no thread ever waits for another."""

    def __init__(self, url: str, token: str | None) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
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
        self._headers = {"Content-Type": "application/json"}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"
        self._idle: list[tuple[http.client.HTTPConnection, float]] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection, _ in idle:
            connection.close()

    def request(
        self, method: str, path: str, body: Json | None, timeout_s: float, fresh: bool = False
    ) -> Json:
        """Whatever interrupts the wait closes the connection, which cancels the move it was waiting for."""
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        connection = (None if fresh else self._reuse()) or self._connect(timeout_s)
        try:
            connection.sock.settimeout(timeout_s)
            connection.request(method, self._prefix + path, data, self._headers)
            response = connection.getresponse()
            payload = response.read(_MAX_REPLY_BYTES)
        except BaseException as error:
            connection.close()
            if isinstance(error, TimeoutError):
                detail = f"{self.url} did not answer within {timeout_s:g} s."
                raise errors.Unreachable("client.timeout", detail) from None
            if isinstance(error, OSError | http.client.HTTPException):
                detail = f"{self.url} hung up without answering. The command may or may not have begun."
                raise errors.Unreachable("client.disconnected", detail) from error
            raise
        if response.will_close or not response.isclosed():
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

    def _connect(self, timeout_s: float) -> http.client.HTTPConnection:
        kind = http.client.HTTPSConnection if self._secure else http.client.HTTPConnection
        connection = kind(self.host, self._port, timeout=min(timeout_s, _CONNECT_S))
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            detail = f"Nothing answers at {self.url} ({error.strerror or error}). Is robotd running there?"
            raise errors.Unreachable("client.unreachable", detail) from None
        return connection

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


def _hung_up(connection: http.client.HTTPConnection) -> bool:
    """An idle connection has something to read only once the other end has closed it."""
    with selectors.DefaultSelector() as selector:
        selector.register(connection.sock, selectors.EVENT_READ)
        return bool(selector.select(0))


def _plain(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable() and " " not in text
