"""One input or output line, through gpiod 2. A line that is lost raises OSError."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING

from robotd.common.errors import SetupError, UnavailableError
from robotd.common.processes import HEADER_CHIP

if TYPE_CHECKING:
    import gpiod

DEV, MODEL = Path("/dev"), Path("/sys/firmware/devicetree/base/model")
_HEADER_LABELS = ("pinctrl-rp1", "pinctrl-bcm2711", "pinctrl-bcm2835")  # of a Pi 5, a Pi 4, and older ones
_ADVICE = {
    errno.ENOENT: "does not exist. Correct `gpio.chip` (see `gpiodetect`).",
    errno.EACCES: "may not be opened by this user. Add the user to the gpio group, and log in again.",
    errno.EBUSY: "has that line in use. End the program that `gpioinfo` names, or choose another line.",
}


class LineBusyError(UnavailableError):
    pass


def is_a_pi() -> bool:
    return MODEL.exists() and MODEL.read_bytes().startswith(b"Raspberry Pi")


def _find(chip: str) -> str:
    """A Pi's chips are numbered as their drivers load, and the wrong one's lines run the board itself."""
    if chip != HEADER_CHIP:
        return chip
    if not is_a_pi():
        return str(DEV / "gpiochip0")
    import gpiod

    for path in sorted(DEV.glob("gpiochip*")):
        with gpiod.Chip(str(path)) as opened:
            if opened.get_info().label in _HEADER_LABELS:
                return str(path)
    raise UnavailableError(
        f"No GPIO chip is labelled {' or '.join(_HEADER_LABELS)}. Name the header's in `gpio.chip` "
        "(see `gpiodetect`)."
    )


def possible_chips(chip: str) -> list[str]:
    """The chip's path, or every chip's while it cannot be told which it is."""
    try:
        return [_find(chip)]
    except (ImportError, OSError, UnavailableError):
        return [*map(str, DEV.glob("gpiochip*"))]


def _request(key: str, chip: str, line: int, output: bool) -> "gpiod.LineRequest":
    try:
        import gpiod
        from gpiod.line import Bias, Direction, Edge
    except ImportError:
        raise SetupError(
            f"gpio.{key} needs gpiod 2, which is not installed. Install robotd with its `pi` extra."
        ) from None
    if output:
        settings = gpiod.LineSettings(direction=Direction.OUTPUT)
    else:
        settings = gpiod.LineSettings(Direction.INPUT, edge_detection=Edge.RISING, bias=Bias.PULL_UP)
    where = f"gpio.{key} = {line}: {'the GPIO chip' if chip == HEADER_CHIP else chip}"
    try:
        with gpiod.Chip(_find(chip)) as opened:
            if line >= (count := opened.get_info().num_lines):
                raise SetupError(f"{where} has lines 0 to {count - 1}. Correct the line (see `gpioinfo`).")
            return opened.request_lines({line: settings}, consumer=f"robotd {key}")
    except OSError as error:
        other = f"cannot be used as a GPIO chip ({error.strerror}). Check `gpio.chip` with `gpiodetect`."
        kind = LineBusyError if error.errno == errno.EBUSY else UnavailableError
        raise kind(f"{where} {_ADVICE.get(error.errno or 0, other)}") from None


class Button:
    """Normally closed to ground and pulled up, so high is pressed, or a cut wire."""

    def __init__(self, chip: str, line: int) -> None:
        self._line, self._request = line, _request("stop_button", chip, line, output=False)

    def fileno(self) -> int:
        """Readable after a press."""
        return self._request.fd

    def pressed(self) -> bool:
        """Now, or at any time since this was last asked."""
        tapped = self._request.wait_edge_events(0) and bool(self._request.read_edge_events())
        return bool(self._request.get_value(self._line).value) or tapped

    def release(self) -> None:
        self._request.release()


class Pin:
    def __init__(self, chip: str, line: int) -> None:
        self._line, self._request = line, _request("heartbeat", chip, line, output=True)
        self._high = False

    def toggle(self) -> None:
        from gpiod.line import Value

        self._high = not self._high
        self._request.set_value(self._line, Value.ACTIVE if self._high else Value.INACTIVE)

    def release(self) -> None:
        self._request.release()
