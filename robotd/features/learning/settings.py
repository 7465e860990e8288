"""The config's `[learning]` table."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.config.model import Config
from robotd.config.tables import Source


class LearningSettings(Struct, frozen=True):
    """Recording stops short of `keep_free_mib`, since the trail and the budgets need the disk to move."""

    policies: str | None = None
    datasets: str | None = None
    lerobot_python: str | None = None
    load_timeout_s: Annotated[float, Meta(ge=1, le=3600)] = 120.0
    step_timeout_s: Annotated[float, Meta(ge=0.25, le=60)] = 5.0
    keep_free_mib: Annotated[int, Meta(ge=16, le=1 << 30)] = 512
    allow_unconfined: bool = False

    def policies_folder(self, state_dir: str | Path) -> Path:
        return Path(self.policies or Path(state_dir, "policies"))

    def datasets_folder(self, state_dir: str | Path) -> Path:
        return Path(self.datasets or Path(state_dir, "datasets"))


class Keys(Struct):
    learning: LearningSettings = LearningSettings()


def read(keys: Keys, source: Source) -> dict[str, object]:
    """Nothing that it names need exist yet."""
    paths = {key: getattr(keys.learning, key) for key in ("policies", "datasets", "lerobot_python")}
    found = {key: str(source.locate(f"learning.{key}", it)) for key, it in paths.items() if it is not None}
    return {"learning": replace(keys.learning, **found)}


def settings_of(config: Config) -> LearningSettings:
    return config.table("learning", LearningSettings)
