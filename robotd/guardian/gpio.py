"""One input or output line, through gpiod 2. A line that is lost raises OSError."""

import errno
from typing import TYPE_CHECKING

from robotd.common.errors import SetupError, UnavailableError

if TYPE_CHECKING:
    import gpiod

_ADVICE = {
    errno.ENOENT: "does not exist. Correct `gpio.chip` (see `gpiodetect`).",
    errno.EACCES: "may not be opened by this user. Add the user to the gpio group, and log in again.",
    errno.EBUSY: "has that line in use. End the program that `gpioinfo` names, or choose another line.",
}


class LineBusyError(UnavailableError):
    pass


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
    where = f"gpio.{key} = {line}: {chip}"
    try:
        with gpiod.Chip(chip) as opened:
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
