"""Each `[drivers.NAME]` of robotd.toml. Finding and checking a driver runs none of its code."""

import importlib.util
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from robotd.common import files
from robotd.common.arguments import PATHS, Field, given, map_values, struct_of
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.config.model import Config
from robotd.envelope.grant import MAX_DRIVERS, Grant
from robotd.features.drivers.limits import misfit
from robotd.features.drivers.manifest import CODE, MANIFEST, NAME, Manifest, check_name, load_manifest

ENTRY_POINTS = "robotd.drivers"
SHIPPED = Path(__file__).with_name("shipped")

Locate = Callable[[str, str], Path]


class _Table(Struct):
    source: str | None = None
    enabled: bool = True
    mock: bool = False
    prefix: Annotated[str, Meta(pattern=r"^([a-z][a-z0-9_]{0,19})?$(?!\n)")] = ""
    python: str | None = None
    socket: str | None = None
    allow_unconfined: bool = False
    manifest: str | None = None
    config: dict[str, Any] = {}


class DriverSettings(Struct, frozen=True):
    """Paths are absolute. A secret in `config` is still its file's path."""

    name: str
    folder: str
    manifest: Manifest
    mock: bool = False
    prefix: str = ""
    python: str | None = None
    socket: str | None = None
    config: dict[str, Any] = {}
    sandboxed: bool = False  # for the trial of a model's draft
    allow_unconfined: bool = False

    def paths(self, kind: str) -> list[str]:
        """Each value in `config` of this type."""
        found: list[str] = []
        self.with_paths(lambda type, _, path: found.append(path) if type == kind else None)
        return found

    def with_paths(self, change: Callable[[str, str, str], object]) -> dict[str, Any]:
        """`config`, with `change(type, key, path)` in place of each secret, device and path."""

        def changed(field: Field, value: Any, key: str) -> object:
            return change(field.type, key, value) if field.type in PATHS else value

        whole = Field("table", fields=self.manifest.config)
        return dict(map_values(whole, self.config, f"drivers.{self.name}.config", changed))


def drivers_of(config: Config) -> list[DriverSettings]:
    return [*config.table("drivers", dict[str, DriverSettings]).values()]


def load_drivers(tables: Mapping[str, Any], locate: Locate, label: str) -> list[DriverSettings]:
    """Those that are enabled. Raises SetupError."""
    if len(tables) > MAX_DRIVERS:
        raise SetupError(f"{label}: there are over {MAX_DRIVERS} drivers. Remove some.")
    found = []
    for name, written in tables.items():
        check_name(name, f"{label}: a driver's name")
        table = files.convert(written, _Table, label, f"drivers.{name}")
        if table.enabled:
            found.append(_load(name, table, locate, label))
    return found


def check_grants(drivers: Iterable[DriverSettings], grants: Iterable[Grant | None]) -> None:
    """Raises SetupError for a limit that a manifest lacks, or has as another kind."""
    for grant in filter(None, grants):
        for driver in drivers:
            if fault := misfit(driver.name, driver.manifest, grant):
                raise SetupError(fault)


def check_devices(drivers: Iterable[DriverSettings], closed: Iterable[str], label: str) -> None:
    """Raises SetupError if a driver would be lent one of robotd's own devices or files."""
    real = [Path(os.path.realpath(path)) for path in closed]
    for driver in drivers:
        for device in driver.paths("device"):
            path = Path(os.path.realpath(device))
            if not path.is_relative_to("/dev") or os.path.isdir(path):  # noqa: PTH112
                fault = "is not a device. Name one under /dev"
            elif path in real:
                fault = "is robotd's own, and no driver may have it. Name the device's own port"
            else:
                continue
            raise SetupError(f"{label}: in `drivers.{driver.name}`, {printable(device, 400)} {fault}.")


def charge_points(drivers: Iterable[DriverSettings], label: str) -> dict[str, DriverSettings]:
    """By id. Raises SetupError for an id that two have, since a route could then stop the wrong one."""
    found: dict[str, DriverSettings] = {}
    for driver in drivers:
        if driver.manifest.name == "charger" and "charge_point" in driver.config:
            first = found.setdefault(str(driver.config["charge_point"]), driver)
            if first is not driver:
                both = f"`drivers.{first.name}` and `drivers.{driver.name}`"
                raise SetupError(f"{label}: {both} have the same `charge_point`. Give each an id of its own.")
    return found


def known() -> dict[str, Path | None]:
    """Each driver that can be named: shipped, or installed. None is for an entry point that leads nowhere."""
    from importlib.metadata import entry_points

    installed = {it.name: _package_folder(it.module) for it in entry_points(group=ENTRY_POINTS)}
    return installed | {path.parent.name: path.parent for path in sorted(SHIPPED.glob(f"*/{MANIFEST}"))}


def find(source: str, locate: Callable[[str], Path]) -> Path:
    """A bare name is shipped or installed, and anything else is a path. Raises SetupError."""
    if not re.fullmatch(NAME, source):
        return locate(source)
    if (SHIPPED / source / MANIFEST).exists():
        return SHIPPED / source
    if folder := (names := known()).get(source):
        return folder
    if source in names:
        raise SetupError(f"The entry point `{source}` names no installed package. Install it again.")
    raise SetupError(f'No driver is called `{source}`. {suggest(source, names)} For a folder: "./{source}".')


def _package_folder(module: str) -> Path | None:
    """Looking up a dotted name would import its parents, so only the first part is looked up."""
    top, *below = module.split(".")
    spec = importlib.util.find_spec(top)
    places = [Path(place, *below) for place in (spec and spec.submodule_search_locations) or ()]
    return next((place for place in places if place.is_dir()), None)


def _load(name: str, table: _Table, locate: Locate, label: str) -> DriverSettings:
    key = f"drivers.{name}"
    try:
        folder = find(table.source or name, lambda text: locate(f"{key}.source", text))
        manifest = load_manifest(folder / MANIFEST)
        if table.manifest is not None:
            own = load_manifest(locate(f"{key}.manifest", table.manifest))
            manifest = _merged(manifest, own)
        files.read_text(folder / CODE, "driver")
    except SetupError as error:
        raise SetupError(f"{label}: `{key}`: {error}") from None
    if not manifest.skills:
        raise SetupError(f"{label}: `{key}` has no skills. Set its `manifest` to a file that declares some.")
    python = table.python and str(locate(f"{key}.python", table.python))
    if python and not (os.path.isfile(python) and os.access(python, os.X_OK)):  # noqa: PTH113
        raise SetupError(f"{label}: `{key}.python`, {printable(python, 400)}, is no program. Correct it.")
    # A mock has no device to reach, so it may do without the secrets and devices that the real one needs.
    schema = {
        name: replace(field, optional=True) if table.mock and field.type in PATHS else field
        for name, field in manifest.config.items()
    }
    config = given(files.convert(table.config, struct_of(schema, "Config"), label, f"{key}.config"))
    socket = table.socket and str(locate(f"{key}.socket", table.socket))
    settings = DriverSettings(name, str(folder), manifest, table.mock, table.prefix, python, socket, config)
    located = settings.with_paths(lambda _, at, text: str(locate(at, text)))
    return replace(settings, config=located, allow_unconfined=table.allow_unconfined)


def _merged(source: Manifest, own: Manifest) -> Manifest:
    """The owner's skills and limits, with whatever either needs."""
    return replace(
        own,
        network=source.network or own.network,
        open_s=max(source.open_s, own.open_s),
        stop_s=max(source.stop_s, own.stop_s),
        memory_mib=max(source.memory_mib, own.memory_mib),
        holds=tuple(dict.fromkeys(source.holds + own.holds)),
        config=own.config | source.config,
    )
