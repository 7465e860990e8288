"""A scripted stand-in for a model, behind a real OpenAI-compatible endpoint on a free loopback port."""

import json
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]
NAME = "scripted (not a real model)"


def calls(*steps: tuple[str, Json]) -> Json:
    """A message of tool calls."""
    functions = [{"name": name, "arguments": json.dumps(arguments)} for name, arguments in steps]
    made = [{"id": f"call_{n}", "type": "function", "function": it} for n, it in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": made}


def says(content: str | Json) -> Json:
    return {"role": "assistant", "content": content if isinstance(content, str) else json.dumps(content)}


class ScriptedModel:
    """Each request takes the next of `script`: a message, a status, a whole body, or a callable for one.

    Tool results are answered with the end of the plan, which takes nothing from the script. `requests` has
    each body that came, and `keys` each Authorization header.
    """

    def __init__(self, *script: Any) -> None:
        self.script = deque(script)
        self.requests: list[Json] = []
        self.keys: list[str | None] = []

    def __enter__(self) -> Self:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                known = self.path == "/v1/chat/completions"
                status, body = answer(request, self.headers["Authorization"]) if known else (404, b"{}")
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                if status == 429:
                    self.send_header("Retry-After", "3")
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request: Json, key: str | None) -> tuple[int, bytes]:
        self.requests.append(request)
        self.keys.append(key)
        reply: Any = says("That is the plan.")
        if request["messages"][-1]["role"] != "tool":
            reply = self.script.popleft() if self.script else 410
            reply = reply() if callable(reply) else reply
        if isinstance(reply, int):
            return reply, json.dumps({"error": {"message": f"scripted failure for {key}"}}).encode()
        if isinstance(reply, bytes):
            return 200, reply
        choice = {
            "index": 0,
            "message": reply,
            "finish_reason": "tool_calls" if "tool_calls" in reply else "stop",
        }
        return 200, json.dumps({"object": "chat.completion", "model": NAME, "choices": [choice]}).encode()
