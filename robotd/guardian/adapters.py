"""The serial ports, which the guardian holds open for as long as it lives."""

import contextlib
import os
import termios
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from robotd.bus.port import open_port
from robotd.common.errors import SetupError
from robotd.guardian import log
from robotd.guardian.halt import Round, Servo, halt, open_buses


class Adapters:
    def __init__(self, paths: Mapping[str, str], ports: dict[str, int], servos: Sequence[Servo]) -> None:
        self.ports = ports  # a bus that is unplugged has none
        self._paths, self._servos = paths, servos

    def halt(self, known_wheels: Collection[str], each_round: Callable[[Round], None]) -> list[str]:
        return halt(open_buses(self.ports, self._servos), self._servos, known_wheels, each_round)

    def reopen(self) -> None:
        """A replugged adapter is a new device."""
        for name, path in self._paths.items():
            # After a passing I/O error the device is the same, and our own lock would keep us out of it.
            if name in self.ports and not _is_connected(self.ports[name]):
                os.close(self.ports.pop(name))
            if name not in self.ports and Path(path).exists():
                with contextlib.suppress(SetupError):
                    self.ports[name] = open_port(name, path, share=True)
                    log.say(f"The adapter of the {name} bus is back.")


def _is_connected(port: int) -> bool:
    try:
        termios.tcgetattr(port)
    except termios.error:
        return False
    return True
