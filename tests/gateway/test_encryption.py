"""The gateway's TLS layer, against asyncio's own as the caller."""

import asyncio
import os
import ssl
from contextlib import asynccontextmanager

import pytest

from robotd.common.tls import make_certificate, server_context
from robotd.gateway.http import encryption


class Echo(asyncio.Protocol):
    def __init__(self):
        self.transport, self.lost = None, asyncio.Event()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data)

    def connection_lost(self, exc):
        self.lost.set()


@pytest.fixture
def calling(tmp_path):
    make_certificate(tmp_path / "crt", tmp_path / "key")
    context = server_context(tmp_path / "crt", tmp_path / "key")

    @asynccontextmanager
    async def call(secure=True):
        echo, trust = Echo(), ssl.create_default_context(cafile=tmp_path / "crt")
        trust.check_hostname = False
        serving = asyncio.get_running_loop().create_server(
            lambda: encryption.Tls(echo, context), "127.0.0.1", 0
        )
        async with asyncio.timeout(60), await serving as server:
            address = server.sockets[0].getsockname()
            reader, writer = await asyncio.open_connection(*address, ssl=trust if secure else None)
            yield echo, reader, writer
            await echo.lost.wait()
            writer.transport.abort()

    return call


@pytest.mark.parametrize("closer", ["caller", "gateway"])
def test_much_data_passes_both_ways_and_either_end_can_close(calling, closer):
    async def play():
        async with calling() as (echo, reader, writer):
            writer.write(data := os.urandom(1 << 20))
            assert await reader.readexactly(len(data)) == data
            assert echo.transport.get_extra_info("sslcontext") and echo.transport.get_extra_info("socket")
            if closer == "caller":
                writer.close()
            else:
                echo.transport.write(data * 8)
                echo.transport.close()
                assert await reader.read() == data * 8

    asyncio.run(play())


@pytest.mark.parametrize(("sent", "deadline_s"), [(b"\x16", 0.05), (b"\x16" + bytes(99), 600)])
def test_a_handshake_that_stalls_or_is_nonsense_is_lost(calling, monkeypatch, sent, deadline_s):
    monkeypatch.setattr(encryption, "HANDSHAKE_S", deadline_s)

    async def play():
        async with calling(secure=False) as (echo, _, writer):
            writer.write(sent)
        assert echo.transport is None and echo.lost.is_set()

    asyncio.run(play())
