"""The owner, at a terminal."""

import os
import select
import sys
import termios
import time
from collections.abc import Callable, Mapping

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from robotd.setup.owner import Rows

_MARKS = {
    "ok": ("ok", "green"),
    "note": ("note", "cyan"),
    "warn": ("warn", "yellow"),
    "fail": ("FAIL", "red"),
}
_SAMPLE_S, _LOOK_UP_S = 0.01, 1.0
_WIDEST = 100


def _clean(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


class Terminal:
    attended = True

    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = min(self._console.width, _WIDEST)

    def step(self, title: str) -> None:
        self._console.print()
        self._console.rule(Text(title, "bold"), align="left")

    def say(self, text: str, level: str = "") -> None:
        mark, style = _MARKS.get(level, ("", ""))
        if not self._console.is_terminal:
            print(_clean(f"{mark:4}  {text}" if level else text).replace("\n", "\n      " if level else "\n"))
        elif not level:
            self._console.print(Text(_clean(text)))
        else:
            grid = Table.grid()
            grid.add_column(width=6)
            grid.add_column(overflow="fold")
            grid.add_row(Text(mark, f"bold {style}"), Text(_clean(text)))
            self._console.print(grid)

    def _put(self, question: str) -> None:
        if sys.stdin.isatty():
            # A key pressed too soon must not answer a question that nobody has read.
            termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)
        self._console.print()
        self._console.print(Text(_clean(question), "bold"))

    def _line(self, prompt: str) -> str:
        print(prompt, end="", flush=True)
        if not (line := os.read(sys.stdin.fileno(), 4096)):
            raise KeyboardInterrupt
        return line.decode(errors="replace").strip()

    def pause(self) -> None:
        time.sleep(_LOOK_UP_S)

    def wait(self, key: str, request: str) -> None:
        self._put(request)
        self._line("Press Enter when that is done. ")

    def choose(self, key: str, question: str, options: Mapping[str, str], default: str | None = None) -> str:
        self._put(question)
        hint = "/".join(options)
        if any(options.values()):
            grid = Table.grid(padding=(0, 2))
            for index, (name, meaning) in enumerate(options.items(), 1):
                grid.add_row(f"  {index}", Text(_clean(name), "cyan"), Text(_clean(meaning)))
            self._console.print(grid)
            hint = f"1-{len(options)}"
        numbered = {str(index): name for index, name in enumerate(options, 1)}
        while True:
            typed = self._line(f"{hint} (Enter for {default}): " if default else f"{hint}: ").lower()
            answer = numbered.get(typed, typed or default or "")
            begun = [name for name in options if answer and name.lower().startswith(answer.lower())]
            if answer in options or len(begun) == 1:
                return answer if answer in options else begun[0]
            self.say(f"Type one of: {', '.join(options)}.")

    def text(self, key: str, question: str) -> str:
        self._put(question)
        return self._line("> ")

    def number(self, key: str, question: str, low: float, high: float, default: float | None) -> float:
        self._put(question)
        while True:
            typed = self._line(f"{low:g}-{high:g}" + (f" (Enter for {default:g}): " if default else ": "))
            try:
                value = float(typed.replace(",", ".")) if typed or default is None else default
            except ValueError:
                value = low - 1
            if low <= value <= high:
                return value
            self.say(f"Type a number from {low:g} to {high:g}, without its unit.")

    def watch(self, key: str, request: str, sample: Callable[[], Rows]) -> None:
        self._put(request)
        with Live(_table(sample()), console=self._console, refresh_per_second=8) as live:
            while not select.select([sys.stdin], (), (), _SAMPLE_S)[0]:
                live.update(_table(sample()))
            self._line("")
            if self._console.is_terminal:
                self._console.file.write("\x1b[A")  # the echoed Enter has moved the cursor off the table
            live.update(_table(sample()))


def _table(rows: Rows) -> Table:
    table = Table(
        *rows[0], box=None, header_style="dim", caption="Press Enter when done.", caption_justify="left"
    )
    for row in rows[1:]:
        table.add_row(*map(Text, row))
    return table
