"""The config's `[display]` table."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace


class DisplaySettings(Struct, frozen=True):
    """With `sign_in`, whoever can touch the screen can become the operator."""

    media: str | None = None
    language: Literal["en", "zh"] = "en"
    sign_in: bool = False


def load_display(table: DisplaySettings, locate: Callable[[str, str], Path]) -> DisplaySettings:
    """Raises SetupError. The folder need not exist yet."""
    return table if table.media is None else replace(table, media=str(locate("display.media", table.media)))
