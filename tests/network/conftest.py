"""`hub.test` stands for another computer. It resolves to loopback, where only these tests' servers listen."""

import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from robotd.common.tls import make_certificate


@pytest.fixture(autouse=True)
def no_other_computer(monkeypatch):
    resolve = socket.getaddrinfo

    def only_ours(host, *rest, **more):
        assert host in ("hub.test", b"hub.test", "127.0.0.1", b"127.0.0.1"), f"{host} is not ours"
        return resolve("127.0.0.1", *rest, **more)

    monkeypatch.setattr(socket, "getaddrinfo", only_ours)
    for name in ("URL", "TOKEN", "FINGERPRINT", "NETWORK"):
        monkeypatch.delenv(f"ROBOTD_{name}", raising=False)


class Spy(ThreadingHTTPServer):
    """Keeps each request's headers and body in `heard`, and gives them all the same answer."""

    def __init__(self, folder=None, status=200, headers=()):
        self.heard, self.fingerprint = [], None
        spy = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                spy.heard.append(f"{self.requestline}\n{self.headers}{body!r}")
                reply = b'{"state": "stopped"}'
                self.send_response(status)
                for header in (("Content-Length", len(reply)), *headers):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]
        self.url = f"http{'s' * bool(folder)}://hub.test:{self.port}"
        if folder:
            self.fingerprint = make_certificate(folder / "spy.crt", folder / "spy.key", replace=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(folder / "spy.crt", folder / "spy.key")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


@pytest.fixture
def spy(tmp_path):
    started = []

    def start(tls=False, **answer):
        started.append(Spy(tmp_path if tls else None, **answer))
        return started[-1]

    yield start
    for server in started:
        server.shutdown()
        server.server_close()
