"""The config's `recipes`: the folder that holds them."""

from msgspec import Struct

from robotd.config.tables import Source


class Keys(Struct):
    recipes: str | None = None


def read(keys: Keys, source: Source) -> dict[str, object]:
    return {"recipes": None if keys.recipes is None else str(source.locate("recipes", keys.recipes))}
