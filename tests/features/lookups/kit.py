"""A stand-in provider on loopback, and a way to ask it with no daemon."""

import asyncio
import json
import re
import threading
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import msgspec

from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.dispatch.validation import validate
from robotd.features.lookups.bounds import Bounds
from robotd.features.lookups.call import LookupClient
from robotd.features.lookups.format import parse
from robotd.features.lookups.settings import LookupSettings
from robotd.features.lookups.skills import skill

MANUAL = (Path(__file__).parents[3] / "docs/features/lookups.md").read_text()
SETTINGS, TIDE = re.findall(r"(?s)```toml\n(.*?)```", MANUAL)
HIGHS = {"highs": [{"time": "14:05", "height": 4.2, "station": 7}]}
HIGH = {"time": "14:05", "height_m": 4.2}
SECRET = "s3cret/key+1"


class Provider:
    """Each request takes the next of `replies`, and the last stays.

    One is JSON, a tuple of status, headers and body, or a function that is given the connection.
    """

    def __init__(self, *replies, tls=None):
        self.replies, self.seen, self.connections = list(replies), [], 0
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def handle(self):
                provider.connections += 1
                with suppress(OSError):
                    super().handle()

            def do_GET(self):
                path, _, query = self.path.partition("?")
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
                seen = {"method": self.command, "path": path, "query": dict(parse_qsl(query)), "body": body}
                provider.seen.append(SimpleNamespace(**seen, headers=self.headers))
                reply = provider.replies.pop(0) if len(provider.replies) > 1 else provider.replies[0]
                if callable(reply):
                    reply(self.connection)
                    return
                status, headers, body = reply if isinstance(reply, tuple) else (200, {}, reply)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def tide(url, request=""):
    """The manual's lookup, for a stand-in. `request` is more keys of that table."""
    text = TIDE.replace("https://tides.example.org", url).replace("tides.example.org", url.partition("//")[2])
    return text.replace("[request]\n", f"[request]\n{request}\n")


class Bench:
    """Every name resolves to 127.0.0.1, and time passes only by sleeping."""

    def __init__(self, *allowed, **settings):
        self.now_s, self.resolved, self.paid = 100.0, [], []
        self.bounds = Bounds(LookupSettings(allow=tuple(it.address for it in allowed), **settings), port=1)
        self._client = LookupClient(self.bounds, self._resolve, lambda: self.now_s, self._sleep)

    def __call__(self, text, /, **arguments):
        """The result, or why there is none."""
        try:
            return asyncio.run(self.ask(text, **arguments))
        except (Refusal, Rejected) as refusal:
            return refusal

    async def ask(self, text, /, **arguments):
        made = skill(parse(text), text, self._client)
        errand = SimpleNamespace(family="caller", paying=self._paying)
        reply = msgspec.to_builtins(await made.handler(errand, validate(arguments, made.arguments, "it")))
        msgspec.convert(reply, made.reply)  # as OpenAPI describes it
        return reply["result"]

    def _resolve(self, host):
        self.resolved.append(host)
        return ["127.0.0.1"]

    async def _sleep(self, seconds):
        self.now_s += seconds

    @asynccontextmanager
    async def _paying(self, where, began):
        try:
            yield
        finally:
            self.paid += [(where, self.now_s)] * began()
