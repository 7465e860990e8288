"""The central system of one OCPP 1.6J charge point, which dials in. It serves on a thread of its own."""

import asyncio
import hmac
import logging
import ssl
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import unquote

from ocpp.exceptions import OCPPError
from ocpp.v16 import ChargePoint, call, call_result
from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import WebSocketException
from websockets.headers import build_authorization_basic
from websockets.http11 import Request, Response
from websockets.typing import Subprotocol

from robotd.features.drivers.shipped.charger.connector import LIVE, Connector

T = TypeVar("T")
Wait = Callable[[float], None]

_HEARTBEAT_S = 60
_MOST_BYTES = 1 << 16  # a StopTransaction may carry its meter readings
_AGAIN_S = 2.0
_POLL_S = 0.05

# Both libraries log whole messages, and one of them headers.
_QUIET = logging.Logger("quiet", logging.CRITICAL)


class Central:
    """What the charge point says goes to `connector`. A transaction that it does not want is stopped."""

    def __init__(self, name: str, password: str, connector: Connector, reply_s: float) -> None:
        self._name, self._connector, self._reply_s = name, connector, reply_s
        self._credentials = build_authorization_basic(name, password).split()[1].encode()
        self._peer: _Peer | None = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._server: Server | None = None

    def listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        """Raises OSError."""

        async def opened() -> Server:
            return await serve(
                self._serve, host, port, ssl=tls, subprotocols=[Subprotocol("ocpp1.6")],
                process_request=self._admit, max_size=_MOST_BYTES, compression=None, server_header=None,
                open_timeout=5, close_timeout=0.5, logger=_QUIET,
            )  # fmt: skip

        self._thread.start()
        self._server = self._run(opened())

    def close(self) -> None:
        async def closed(server: Server) -> None:
            server.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(server.wait_closed(), 1.0)

        if self._server:
            self._run(closed(self._server))
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def trigger(self, message: str, wait: Wait) -> str | None:
        """This and `start` give the charge point's answer, or None if none came. `wait` may raise."""
        return self._run(self._ask(call.TriggerMessage(message, self._connector.id)), wait)

    def start(self, id_tag: str, wait: Wait) -> str | None:
        return self._run(self._ask(call.RemoteStartTransaction(id_tag, self._connector.id)), wait)

    def _run(self, work: Coroutine[None, None, T], wait: Wait = time.sleep) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while not future.done():
                wait(_POLL_S / 10)
            return future.result()
        finally:
            future.cancel()

    async def _ask(self, message: object) -> str | None:
        if self._peer is None:
            return None
        try:
            async with asyncio.timeout(self._reply_s):
                return str((await self._peer.call(message, suppress=False)).status)
        except OCPPError as error:
            return "NotImplemented" if error.code in ("NotImplemented", "NotSupported") else None
        except (TimeoutError, WebSocketException):
            return None

    def _admit(self, socket: ServerConnection, request: Request) -> Response | None:
        given = " ".join(request.headers.get_all("Authorization")).partition(" ")
        known = hmac.compare_digest(given[2].encode(errors="replace"), self._credentials)
        if known and given[0].lower() == "basic" and unquote(request.path.rpartition("/")[2]) == self._name:
            return None
        refusal = socket.respond(HTTPStatus.UNAUTHORIZED, "Send the charge point's id and password.\n")
        refusal.headers["WWW-Authenticate"] = 'Basic realm="ocpp"'
        return refusal

    async def _serve(self, socket: ServerConnection) -> None:
        """A charge point that dials again may never have hung up, so the newest connection is the one."""
        if self._peer:
            self._peer.replaced = True
            self._peer.socket.transport.abort()
        peer = self._peer = _Peer(self._name, socket, self._connector)
        self._connector.linked(True)
        stopping = asyncio.create_task(self._stop_unwanted())
        try:
            with suppress(WebSocketException):
                await peer.start()
        finally:
            stopping.cancel()
            if self._peer is peer:
                self._peer = None
                self._connector.linked(False)

    async def _stop_unwanted(self) -> None:
        """Also finds out what must be known for that: the status, and the id of an unrecorded transaction."""
        connector, sent, again_s = self._connector, None, 0.0
        while True:
            await asyncio.sleep(_POLL_S)
            if (unwanted := connector.unwanted()) is not None:
                message = call.RemoteStopTransaction(unwanted)
            elif connector.status is None:
                message = call.TriggerMessage("StatusNotification", connector.id)
            elif connector.status in LIVE and connector.transaction is None:
                message = call.TriggerMessage("MeterValues", connector.id)
            else:
                continue
            if message != sent or self._loop.time() > again_s:
                if await self._ask(message) == "Rejected" and unwanted is not None:
                    await self._ask(call.TriggerMessage("StatusNotification", connector.id))
                    connector.disowned(unwanted)
                sent, again_s = message, self._loop.time() + _AGAIN_S


class _Peer(ChargePoint):  # type: ignore[misc]
    def __init__(self, name: str, socket: ServerConnection, connector: Connector) -> None:
        super().__init__(name, socket, logger=_QUIET)
        self.socket, self._connector, self.replaced = socket, connector, False
        for action, answer in {
            "BootNotification": lambda **_: call_result.BootNotification(_now(), _HEARTBEAT_S, "Accepted"),
            "Heartbeat": lambda: call_result.Heartbeat(_now()),
            "DataTransfer": lambda **_: call_result.DataTransfer("UnknownVendorId"),
            "Authorize": self._authorize,
            "StatusNotification": self._status,
            "StartTransaction": self._started,
            "StopTransaction": self._stopped,
            "MeterValues": self._metered,
        }.items():
            self.route_map[action] = {"_on_action": answer}

    def _authorize(self, id_tag: str) -> Any:
        return call_result.Authorize(_verdict(self._connector.expects(id_tag)))

    def _status(self, connector_id: int, status: str, **_: object) -> Any:
        if connector_id == self._connector.id and not self.replaced:
            self._connector.reported(status)
        return call_result.StatusNotification()

    def _started(self, connector_id: int, id_tag: str, timestamp: str, **_: object) -> Any:
        number, wanted = self._connector.started(connector_id, id_tag, timestamp)
        return call_result.StartTransaction(number, _verdict(wanted))

    def _stopped(self, transaction_id: int, **_: object) -> Any:
        self._connector.stopped(transaction_id)
        return call_result.StopTransaction()

    def _metered(self, connector_id: int, transaction_id: int | None = None, **_: object) -> Any:
        if connector_id == self._connector.id and transaction_id is not None:
            self._connector.metered(transaction_id)
        return call_result.MeterValues()


def _verdict(accepted: bool) -> dict[str, str]:
    return {"status": "Accepted" if accepted else "Invalid"}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
