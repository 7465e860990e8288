"""A stand-in for the robot's touchscreen: it has the screen's key and speaks as its page does."""

import http.client
import json
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from robotd.features.display import screen_file
from sim.harness.daemon import wait_for


class Touchscreen:
    """`frame` is what it was last told to draw, and `media` the last picture or video that it fetched."""

    def __init__(self, state_dir: Path) -> None:
        file = screen_file.read(state_dir / screen_file.NAME)
        self.frame: dict[str, Any] = {}
        self.media = b""
        self._host, self._headers = urlsplit(file.url).netloc, {"Authorization": f"Screen {file.key}"}
        self._follower = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self) -> Self:
        self._line = http.client.HTTPConnection(self._host, timeout=60)
        self._line.request("GET", "/display/stream", headers=self._headers)
        self._socket = self._line.sock.dup()
        self._follower.start()
        wait_for("the screen's first frame", lambda: self.frame)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._follower.join()
        self._socket.close()

    def tap(self, option: str, version: int | None = None) -> dict[str, Any]:
        """On what is showing, unless another `version` is given."""
        return self.post(
            "touch", option=option, version=self.frame["version"] if version is None else version
        )

    def post(self, name: str, **body: object) -> dict[str, Any]:
        return dict(json.loads(self._request("POST", f"/display/{name}", self._headers, json.dumps(body))))

    def _request(self, method: str, path: str, headers: dict[str, str], body: str | None = None) -> bytes:
        with closing(http.client.HTTPConnection(self._host, timeout=60)) as connection:
            connection.request(method, path, body, headers)
            return connection.getresponse().read()

    def _follow(self) -> None:
        with suppress(OSError, ValueError, http.client.HTTPException), self._line.getresponse() as stream:
            for line in stream if stream.status == 200 else ():
                before, self.frame = self.frame, json.loads(line)
                version, what = self.frame["version"], self.frame["what"]
                if version != before.get("version"):
                    if what["kind"] in ("image", "video", "report") and what["content"].startswith("/"):
                        self.media = self._request("GET", what["content"], {})
                    self.post("drawn", version=version, ok=True)
