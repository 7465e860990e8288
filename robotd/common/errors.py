"""The two ways robotd says no, to its set-up and to a request, and its words for a stop that failed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SetupError(Exception):
    """Something the owner must put right. The message names the file, the key, joint or id, and the fix."""


class UnavailableError(SetupError):
    """A device or address that is absent or taken. It may be had later with no file changed."""


class Refusal(Exception):
    """A request that will not be carried out: a stable `code` for programs and a `detail` for people."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


@contextmanager
def os_errors(what_failed: str, advice: str = "") -> Iterator[None]:
    """An OSError in the block becomes a SetupError that gives the system's reason between these two."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"{what_failed}: {error.strerror}. {advice}".rstrip()) from None


def not_at_rest(servos: Iterable[str]) -> str:
    """The alarm for servos that may still be moving. The web pages translate it in `shared/alarm.js`."""
    return f"These servos cannot be confirmed at rest, so cut the power: {', '.join(servos)}."
