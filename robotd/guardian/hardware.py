"""The stop button, and the heartbeat that keeps the motors' relay closed. The caller gives the time."""

from collections.abc import Collection, Mapping

from firmware_limits.floors import AT_REST_S, SLOWED_S
from robotd.common import processes
from robotd.guardian import log
from robotd.guardian.gpio import Button, Pin

TOGGLE_S = 0.05
# Unpowered wheels cannot confirm anything, so a cut must end by itself. This is ten times the
# relay's delay. The servos come back limp, with no speed set, and the robot is still stopped.
CUT_S = 5.0
_CREEPING = 150  # tick/s, about 1 cm/s. The reading is too coarse to show such a speed halve


class Hardware:
    """With neither line it does nothing."""

    def __init__(self, button: Button | None, pin: Pin | None) -> None:
        self.button, self.pin = button, pin
        self.withheld = False
        self._pressed = self._lost = False
        self._owing: set[str] = set()  # wheels that were told to turn, and not since seen at rest
        self._fastest: dict[str, int] = {}  # since just before the stop
        self._slowed: set[str] = set()
        self._stopping_s: float | None = None
        self._driven_s = self._toggle_due_s = 0.0

    @property
    def held(self) -> bytes:
        """What control is told with each heartbeat: the key of a stop that cannot be reset yet."""
        return processes.GPIO_LOST if self._lost else processes.PRESSED if self._pressed else processes.CLEAR

    @property
    def at_rest(self) -> bool:
        return not self._owing

    def note_wheels(
        self, now_s: float, stopping: bool, driven: Collection[str], resting: Collection[str]
    ) -> None:
        """A wheel in neither list is as it was: one at rest may be pushed, or fall silent, without a cut."""
        self._owing = (self._owing - set(resting)) | set(driven)
        if driven:
            self._driven_s = now_s
        if not (stopping and self._owing):
            self._stopping_s = None
        elif self._stopping_s is None:
            self._stopping_s = now_s

    def note_speeds(self, speeds: Mapping[str, int]) -> None:
        """As they were just read, in tick/s. A wheel that is seen to brake has longer to come to rest."""
        if self._stopping_s is None:
            self._fastest |= {name: abs(speed) for name, speed in speeds.items()}
            self._slowed = set()
            return
        for name, speed in speeds.items():
            self._fastest[name] = fastest = max(abs(speed), self._fastest.get(name, 0))
            if abs(speed) <= max(fastest / 2, _CREEPING):
                self._slowed.add(name)

    def attend(self, now_s: float) -> bytes | None:
        """Call it at least every `TOGGLE_S`. Gives the key of a stop that has just come about."""
        before = self.held
        if self.button:
            try:
                self._pressed = self.button.pressed()
            except OSError as error:
                self.button = None
                self._lose("stop button", error)
        if self.pin and not self._withholds(now_s) and now_s >= self._toggle_due_s:
            self._toggle_due_s = now_s + TOGGLE_S
            try:
                self.pin.toggle()
            except OSError as error:
                self.pin = None
                self._lose("heartbeat", error)
        return self.held if self.held not in (before, processes.CLEAR) else None

    def _lose(self, what: str, error: OSError) -> None:
        self._lost = True
        log.say(f"The GPIO line of the {what} is lost ({error.strerror}). Mend it, then restart robotd.")

    def _withholds(self, now_s: float) -> bool:
        since_s, patience_s = self._stopping_s, AT_REST_S if self._owing <= self._slowed else SLOWED_S
        if since_s is not None and now_s > max(since_s + patience_s, self._driven_s) + CUT_S:
            self._owing, self._stopping_s, since_s = set(), None, None
        withheld = since_s is not None and now_s - since_s >= patience_s
        if withheld and not self.withheld:
            wheels = ", ".join(sorted(self._owing))
            log.say(f"Not confirmed at rest: {wheels}. The heartbeat is withheld, to cut the motors' power.")
        elif self.withheld and not withheld:
            log.say("The heartbeat goes on.")
        self.withheld = withheld
        return withheld
