"""The config's `[display]` table."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from robotd.config.tables import Source


class DisplaySettings(Struct, frozen=True):
    """With `sign_in`, whoever can touch the screen can become the operator."""

    media: str | None = None
    language: Literal["en", "zh"] = "en"
    sign_in: bool = False


class Keys(Struct):
    display: DisplaySettings = DisplaySettings()


def read(keys: Keys, source: Source) -> dict[str, object]:
    """The media folder need not exist yet."""
    media = None if keys.display.media is None else str(source.locate("display.media", keys.display.media))
    return {"display": replace(keys.display, media=media)}
