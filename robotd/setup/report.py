"""What commissioning found. The file holds no token, host name, user name or serial number."""

import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from robotd import __version__
from robotd.config.model import Config
from robotd.setup.diagnosis import Level
from robotd.setup.owner import Owner

NAME = "commission-report.md"
_WORDS = {"ok": "ok", "note": "differs", "warn": "not shown", "fail": "FAILED"}


@dataclass(frozen=True)
class Check:
    code: str
    level: Level
    detail: str


@dataclass
class Report:
    owner: Owner
    checks: list[Check] = field(default_factory=list)
    servos: list[tuple[object, ...]] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    unfinished: str | None = "It was interrupted."

    def add(self, code: str, level: Level, detail: str) -> None:
        self.checks.append(Check(code, level, detail))
        self.owner.say(detail, level)

    @property
    def failed(self) -> list[str]:
        return [check.code for check in self.checks if check.level == "fail"]

    @property
    def passed(self) -> bool:
        return not self.unfinished and not self.failed

    def markdown(self, config: Config) -> str:
        try:
            board = Path("/proc/device-tree/model").read_text().strip("\0\n")
        except OSError:
            board = platform.machine()
        verdict = (
            "passed" if self.passed else f"unfinished. {self.unfinished}" if self.unfinished else "FAILED"
        )
        lines = [
            "# robotd commissioning report, format 1",
            "",
            f"- Result: {verdict}",
            f"- robotd {__version__} on Python {platform.python_version()}",
            f"- Computer: {board}, {os.cpu_count()} cores, Linux {platform.release()}",
            f"- Robot: {config.description.name}",
            f"- Changed in its files: {'; '.join(self.changes) or 'nothing'}",
            "",
            "## Checks",
            *_table(("Check", "Result", "Seen"), [(c.code, _WORDS[c.level], c.detail) for c in self.checks]),
            "",
            "## Servos",
            *_table(("Motor", "Bus", "Id", "Firmware", "Variant", "V", "°C", "Registers 0-39"), self.servos),
        ]
        text = "\n".join(lines) + "\n"
        for bus, path in config.buses.items():
            text = text.replace(path, f"<{bus} adapter>")
        return text.replace(str(Path(config.path).parent) + "/", "")


def _table(heading: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> list[str]:
    cells = [[" ".join(str(cell).replace("|", "/").split()) for cell in row] for row in (heading, *rows)]
    cells.insert(1, ["---"] * len(heading))
    return ["", *(f"| {' | '.join(row)} |" for row in cells)]
