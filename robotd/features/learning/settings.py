"""The config's `[learning]` table."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace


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


def load_learning(table: LearningSettings, locate: Callable[[str, str], Path]) -> LearningSettings:
    """Raises SetupError. Nothing that it names need exist yet."""
    paths = {key: getattr(table, key) for key in ("policies", "datasets", "lerobot_python")}
    found = {key: str(locate(f"learning.{key}", text)) for key, text in paths.items() if text is not None}
    return replace(table, **found)
