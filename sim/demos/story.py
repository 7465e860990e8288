"""The narration of a demo: what is asked, what robotd answers, and what was really so."""

import time

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from robotd.client import Result

_COLOURS = {"reached": "green", "accepted": "green", "denied": "yellow"}


class Broken(Exception):
    """A claim of the demo did not hold."""


class Story:
    """`detector` is the vision service's backend, for a demo that starts one."""

    def __init__(self, detector: str = "colour") -> None:
        self.detector, self.title = detector, ""
        self.console = Console(highlight=False)
        self._began_s = time.monotonic()
        self._steps = self._checks = 0

    @property
    def detector_note(self) -> str:
        if self.detector != "colour":
            return "The vision service runs the OWL-ViT model."
        return (
            "The vision service runs its plain colour detector, which knows no shapes. With the `vision` "
            "extra installed, --detector transformers runs the model."
        )

    def say(self, text: str) -> None:
        self.console.print(Text(text))

    def step(self, title: str) -> None:
        self._steps, self.title = self._steps + 1, title
        self.console.print(Text(f"\n{self._steps}. {title}", "bold"))

    def note(self, label: str, text: str, style: str = "") -> None:
        self.console.print(Padding(Text.assemble((f"{label} ", style), text), (0, 0, 0, 3), expand=False))

    def expect(self, result: Result, outcome: str, code: str | None = None) -> Result:
        """Show robotd's answer, which must be this one."""
        label = f"{result.outcome} ({result.code}):" if result.code else f"{result.outcome}:"
        self.note(label, result.detail, _COLOURS.get(result.outcome, "magenta"))
        if result.outcome != outcome or (code and result.code != code):
            raise Broken(f"robotd should have answered {outcome}{f' ({code})' if code else ''}.")
        return result

    def check(self, held: object, measured: str) -> None:
        """A claim, judged from outside robotd."""
        if not held:
            raise Broken(measured)
        self._checks += 1
        self.note("checked:", measured, "cyan")

    def fail(self, why: str) -> None:
        self.console.print(Text(f"\nThe demo did NOT hold: {why}", "bold red"))

    def finish(self) -> None:
        took_s = time.monotonic() - self._began_s
        self.console.print(Text(f"\nAll {self._checks} checks held, in {took_s:.0f} s.", "bold green"))
