"""Handing each feature its keys of the config.

A feature's `settings.py` has `Keys`, a Struct of its top-level keys as the owner writes them, and
`read(keys, source)`, which checks them and returns what to keep for each. It raises SetupError.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from robotd.common import features, files
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.config.model import Config
from robotd.envelope.grant import Grant

_WIDEST_RAD = 6.3  # a full turn, rounded up. More is a heading in degrees.


@dataclass
class Source:
    """The file being read. `config` has the core's keys, and those of each feature before this one.

    A feature adds to the lists: `secrets` are files that no worker may read, and `grants` all that it names.
    """

    config: Config
    label: str
    grants: list[Grant]
    warnings: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return Path(self.config.path).parent

    def locate(self, key: str, text: str) -> Path:
        return files.resolve(text, self.folder, f"{self.label}: `{printable(key)}`")


def owners() -> dict[str, str]:
    """The feature that each key belongs to."""
    return {key: name for name, module in _readers().items() for key in module.Keys.__struct_fields__}


def chosen(named: Sequence[str] | None, document: Mapping[str, Any], label: str) -> tuple[str, ...]:
    """The features to load: those that the config names, or else all. Raises SetupError."""
    known = features.available()
    if named is None:
        return known
    for name in named:
        if name not in known:
            raise SetupError(f'{label}: `features` has "{printable(name)}". {suggest(name, known)}')
        if missing := [needed for needed in features.manifest(name).needs if needed not in named]:
            raise SetupError(f"{label}: in `features`, {name} needs {', '.join(missing)}. Add each.")
    for key, owner in owners().items():
        if key in document and owner not in named:
            raise SetupError(
                f'{label}: `{key}` is for a feature that `features` leaves out. Add "{owner}" there, or '
                f"remove `{key}`."
            )
    return tuple(name for name in known if name in named)


def with_tables(config: Config, document: Mapping[str, Any], label: str) -> Config:
    """A feature that is left out is asked too, since a grant may count on it. Raises SetupError."""
    source = Source(config, label, [it for it in (config.grant, config.local_grant) if it])
    for module in _readers().values():
        own = {key: document[key] for key in module.Keys.__struct_fields__ if key in document}
        kept = module.read(files.convert(own, module.Keys, label), source)
        plain = msgpack.decode(msgpack.encode(kept))  # as the gateway will have it
        source.config = replace(source.config, tables=source.config.tables | plain)
    return replace(
        source.config,
        warnings=tuple(dict.fromkeys((*config.warnings, *source.warnings))),
        secrets=(*config.secrets, *source.secrets),
    )


def check_heading(key: str, heading: float, label: str) -> None:
    """Raises SetupError."""
    if abs(heading) > _WIDEST_RAD:
        raise SetupError(
            f"{label}: `{key}` has the heading {heading:g}. Give radians: {heading:g} degrees "
            f"is {math.radians(heading):.4f}."
        )


def _readers() -> dict[str, ModuleType]:
    return {name: module for name in features.available() if (module := features.part(name, "settings"))}
