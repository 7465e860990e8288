"""The grants that come with robotd."""

from functools import cache
from pathlib import Path

from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.envelope.capsule import load_grant
from robotd.envelope.grant import Grant

READY_FOLDER = Path(__file__).with_name("grants")
READY_GRANTS = ("observer", "tabletop", "household", "teleop")


@cache
def ready_grant(name: str) -> Grant:
    """Never reads a file of the caller's choosing, so a name from the network is safe. Raises SetupError."""
    if name not in READY_GRANTS:
        raise SetupError(f'There is no ready grant "{printable(name)}". {suggest(name, READY_GRANTS)}')
    return load_grant(READY_FOLDER / f"{name}.toml")
