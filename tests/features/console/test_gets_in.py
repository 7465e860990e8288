"""No allowance that others can use up keeps the owner's browser out."""

import asyncio
import json
from contextlib import ExitStack
from unittest.mock import AsyncMock, MagicMock, Mock

from aiohttp.test_utils import make_mocked_request

from robotd.dispatch import rates
from robotd.dispatch.ports import Rejected
from robotd.features.console.mailbox import Mailbox
from robotd.features.console.sign_in import WrongCodes
from robotd.features.navigation.room import Room
from robotd.gateway.assembly import _supplied
from robotd.gateway.catalog import built_in_routes
from robotd.gateway.http import server, stream
from robotd.motion.actions import Actions
from tests.authority.desk import Desk
from tests.features.console.test_routes import sign_in, socket_to


def test_strangers_at_the_owners_address_keep_neither_the_page_nor_signing_in_from_it(tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "STRANGER_REQUESTS_PER_S", 1e-9)
    monkeypatch.setattr(rates, "STRANGER_BURST", 1)

    async def main(desk):
        services = MagicMock(authority=desk.authority, trail=Mock(durable=AsyncMock()))
        services.config.allowed_hosts = ()
        services.routes = [
            _supplied(route, [WrongCodes(), Mailbox(), Mock(Room), Mock(Actions)])
            for route in built_in_routes(("console",))
        ]
        door = server.HttpServer(services, lambda _: False)

        async def status(method, path, body=b""):
            content = Mock(readany=AsyncMock(side_effect=[body, b""]))
            request = make_mocked_request(method, path, payload=content).clone(remote="192.0.2.1")
            try:
                return (await door._serve(request, server._Visit("stranger", {}))).status
            except Rejected as rejected:
                return rejected.status

        assert [await status("GET", "/state") for _ in range(2)] == [401, 429]
        body = json.dumps({"code": desk.pairing.offer().code}).encode()
        assert await status("POST", "/sessions", body) == 200
        assert [await status("GET", path) for path in ("/", "/web/console/sign-in.js")] == [200, 200]

    with Desk(tmp_path, local=None) as desk:
        asyncio.run(main(desk))


def test_the_console_can_watch_when_others_hold_every_stream(daemon, operator):
    with ExitStack() as held:
        for _ in range(stream.MAX_STREAMS // stream.MAX_STREAMS_PER_CALLER):
            token = operator.issue_token("reader", "observer", 600).token
            for _ in range(stream.MAX_STREAMS_PER_CALLER):
                held.enter_context(socket_to(daemon, "/stream", token))
        with socket_to(daemon, "/watch", sign_in(daemon)) as line:
            assert "state" in json.loads(line.recv(30))
