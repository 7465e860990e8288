"""How a command ends when the owner has something to put right."""

from collections.abc import Callable

from robotd.common.errors import SetupError
from robotd.terminal.output import BAD_SETUP, complain, report_failure


def guarded(command: Callable[[], int | None], as_json: bool = False) -> int:
    try:
        return command() or 0
    except SetupError as error:
        if as_json:
            report_failure("setup", str(error), as_json)
        else:
            for line in str(error).split("\n"):
                complain(line)
        return BAD_SETUP


def require_extra(extra: str, *libraries: str) -> None:
    """Raises SetupError unless each can be imported."""
    from importlib.util import find_spec

    if not all(map(find_spec, libraries)):
        raise SetupError(f"This needs the `{extra}` extra. Install it with: pip install '.[{extra}]'")
