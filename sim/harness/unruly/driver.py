"""A driver that misbehaves on request. Each stop is noted in its folder, which outlasts it."""

import gc
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from robotd.driver import Call, Driver, Outcome, Refused, Why, reached, stalled


class Unruly(Driver):
    def open(self) -> None:
        self.doing = ""

    def stop(self, why: Why) -> None:
        if self.doing == "ignore_stops":
            threading.Event().wait()
        if self.doing == "doubt_stops":
            raise Refused("device.silent", "No reply.")
        with (self.folder / "stops").open("a") as file:
            file.write(f"{why}\n")

    def read_unruly(self, call: Call) -> dict[str, Any]:
        opened = []
        for path in call.args["paths"]:
            with suppress(OSError):
                os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
                opened.append(path)
        told = f"Bearer {self.config.get('token')}"
        return {"doing": self.doing, "opened": opened, "nice": os.nice(0), "told": told, "env": [*os.environ]}

    def tell(self, call: Call) -> dict[str, Any]:
        return dict(json.loads(call.args["reading"]))

    def dial(self, call: Call) -> dict[str, Any]:
        with socket.socket() as line:
            return {"connected": line.connect_ex(("127.0.0.1", call.args["port"])) == 0}

    def check_squeeze(self, call: Call) -> None:
        self.squeeze(call)

    def squeeze(self, call: Call) -> Outcome:
        call.step("grasp_arm", force=call.args["force"])
        return reached("Squeezed.")

    def dawdle(self, call: Call) -> Outcome:
        call.wait(60)
        return reached("Late.")

    def misbehave(self, call: Call) -> Outcome:
        self.doing = how = call.args["how"]
        match how.partition(" "):
            case ("wait", _, _):
                try:
                    call.wait(60)
                finally:
                    self.doing = ""
            case ("spin", _, _):
                sum(range(1 << 62))  # holds the interpreter, so nothing else in the process runs
            case ("crash", _, _):
                os._exit(1)
            case ("raise", _, _):
                raise OSError(f"no reply to Bearer {self.config.get('token')}")
            case ("refuse", _, code):
                raise Refused(code, "No.")
            case ("print", _, _):
                while True:
                    print("x" * 4000)
                    call.wait()
            case ("swell", _, _):
                self.ballast = b"x" * (96 << 20)
                call.wait(60)
            case ("spawn", _, _):
                sleep = [sys.executable, "-c", "import time; time.sleep(60)"]
                return reached("Started.", child=subprocess.Popen(sleep, start_new_session=True).pid)
            case ("send", _, text):
                line = next(it for it in gc.get_objects() if type(it).__name__ == "_Worker")._channel
                while True:
                    line.sendall(text.encode().replace(b";", b"\n") * 64, socket.MSG_NOSIGNAL)
            case ("step", _, skill):
                reply = call.step(skill, position=50)
                return reached("Moved.") if reply["outcome"] == "reached" else stalled(reply["code"], "No.")
        return reached("Done.")
