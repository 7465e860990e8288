"""An agent that only reads and writes files, and the `robotd workspace` process that serves it."""

import itertools
import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from robotd.common.processes import IMPORT_ROOT
from sim.errors import SimError
from sim.harness.daemon import wait_for

Json = dict[str, Any]


class FileAgent:
    """It reads with plain PyYAML, and with none of robotd's code."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._ids = itertools.count(1)

    def read(self, name: str = "FEEDBACK.md") -> Json:
        path = self.folder / name
        text = path.read_text().partition("```yaml\n")[2].partition("\n```\n")[0] if path.exists() else ""
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}

    def add(self, **lists: Any) -> None:
        """Append a block to ACTIONS.md."""
        with (self.folder / "ACTIONS.md").open("a") as file:
            file.write(f"\n```yaml\n{yaml.safe_dump(lists, sort_keys=False)}```\n")

    def submit(self, skill: str, arguments: Mapping[str, Any] | None = None, **more: Any) -> str:
        """Gives the action's id."""
        action = {"id": f"a{next(self._ids)}", "skill": skill, "args": dict(arguments or {}), **more}
        self.add(pending=[action])
        return str(action["id"])

    def found(self, id: str) -> Json | None:
        return next((it for it in self.read().get("results", ()) if it["id"] == id), None)

    def result(self, id: str, timeout_s: float = 60.0) -> Json:
        return wait_for(f"the result of {id}", lambda: self.found(id), timeout_s, 0.05)

    def call(self, skill: str, arguments: Mapping[str, Any] | None = None) -> Json:
        """The reply."""
        return dict(self.result(self.submit(skill, arguments))["reply"])


class WorkspaceProcess(FileAgent):
    """Keeps `home`/workspace. It can be ended, or killed, and started again."""

    def __init__(self, home: Path, url: str, token: str) -> None:
        super().__init__(home / "workspace")
        self.records, self.log_path = home / "records", home / "workspace.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._env = {**os.environ, "ROBOTD_URL": url, "ROBOTD_TOKEN": token}
        home.mkdir(parents=True, exist_ok=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.end()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def start(self) -> None:
        """Returns once it is ready for actions."""
        (self.folder / "CAPABILITIES.md").unlink(missing_ok=True)
        command = [sys.executable, "-m", "robotd", "workspace", str(self.folder), f"--records={self.records}"]
        with self.log_path.open("ab") as log:
            self.process = process = subprocess.Popen(command, cwd=IMPORT_ROOT, env=self._env, stderr=log)

        def ready() -> bool:
            if process.poll() is not None:
                raise SimError(f"The workspace ended with {process.returncode}. {self.log_path.read_text()}")
            return bool(self.read("CAPABILITIES.md").get("allows") and self.read().get("ready"))

        wait_for("the workspace to be ready", ready, 60, 0.05)

    def end(self, kill: bool = False) -> int | None:
        process, self.process = self.process, None
        if process is None:
            return None
        (process.kill if kill else process.terminate)()
        return process.wait()
