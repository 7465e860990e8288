"""A manifest's limits within a grant, and a call's arguments held to them. No I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from robotd.common.arguments import Field, map_values, walk
from robotd.common.errors import Refusal
from robotd.common.schema import printable, suggest
from robotd.envelope.grant import Grant
from robotd.features.drivers.manifest import Manifest

_WRITTEN = {"range": "[low, high]", "max": "one number", "names": "a list of names"}


@dataclass
class Bounded:
    """`limits` is as a driver gets it. `values` holds, by limit, what was let through."""

    args: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)
    clamped: dict[str, tuple[float, float, str]] = field(default_factory=dict)
    values: dict[str, list[float | str]] = field(default_factory=dict)


def misfit(driver: str, manifest: Manifest, grant: Grant) -> str | None:
    """What the grant says of this driver that its manifest cannot honour. A typo must never lift a limit."""
    for name, granted in grant.drivers.get(driver, {}).items():
        key = f'grant "{grant.name}": `actuation.drivers.{driver}.{name}`'
        if (limit := manifest.limits.get(name)) is None:
            return f"{key} is not a limit of that driver. {suggest(name, manifest.limits)}"
        if limit.kind != granted.kind:
            return f"{key} is of another kind. Give {_WRITTEN[limit.kind]}."
        if limit.kind == "max" and (granted.high or 0) < 0 and name in manifest.bound():
            return f"{key} bounds an amount. Give 0 or more."
    return None


def bound(driver: str, manifest: Manifest, skill: str, args: Mapping[str, Any], grant: Grant) -> Bounded:
    """Raises Refusal."""
    declared = manifest.skills[skill]
    if driver not in grant.drivers and (declared.effect != "sense" or manifest.bound(skill)):
        raise Refusal(
            "grant.driver",
            f'Grant "{grant.name}" does not name the driver {driver}. Nothing was done. It and the ceiling '
            f"each need an `actuation.drivers.{driver}` table, with ranges that overlap.",
        )
    if fault := misfit(driver, manifest, grant):
        raise Refusal("grant.driver", f"Nothing was done, because of {fault}")
    binder = _Binder(driver, manifest, grant)
    binder.result.args = map_values(Field("table", fields=declared.args), args, "", binder.hold)
    return binder.result


def hold_measured(driver: str, manifest: Manifest, bounded: Bounded, measured: Mapping[str, float]) -> None:
    """What a check found, sign and all, against the limits that it names. Raises Refusal."""
    for name, value in measured.items():
        if name not in manifest.limits or manifest.limits[name].kind != "max":
            detail = f"The driver {driver} measured `{printable(name)}`, which is none of its `max` limits."
            raise Refusal("driver.malformed", detail)
        if (most := bounded.limits[name]) is not None and value > most:
            raise _refusal("grant.amount", f"The driver {driver} measured {value:g}; `{name}` is {most:g}")


def explain(driver: str, manifest: Manifest, skill: str, grant: Grant) -> list[str]:
    """What bounds one skill, in words for whoever must choose its arguments."""
    declared, named = manifest.skills[skill], manifest.bound(skill)
    acts = declared.effect == "actuate"
    if driver not in grant.drivers and (declared.effect != "sense" or named):
        return [f"The driver {driver} is not granted."]
    limits, lines = _Binder(driver, manifest, grant).result.limits, []
    for at, argument, _ in walk(declared.args, ""):
        if argument.limit:
            kind, limit = manifest.limits[argument.limit].kind, limits[argument.limit]
            lines.append(f"`{at.replace('.fields', '').replace('.items', '')}` {_words(kind, limit)}.")
    for name in manifest.limits.keys() - manifest.bound() if acts else ():
        if limits[name] is not None:
            lines.append(f"The limit {name} {_words(manifest.limits[name].kind, limits[name])}.")
    return sorted(lines)


def _words(kind: str, limit: Any) -> str:
    if kind == "names":
        return f"may be {' or '.join(limit) or 'nothing'}"
    return f"is held to {limit:g}" if kind == "max" else f"may be {limit[0]:g} to {limit[1]:g}"


class _Binder:
    def __init__(self, driver: str, manifest: Manifest, grant: Grant) -> None:
        self.result = Bounded()
        self._kinds = {name: limit.kind for name, limit in manifest.limits.items()}
        self._whose: dict[str, str] = {}
        for name, limit in manifest.limits.items():
            granted, low, high = grant.drivers.get(driver, {}).get(name), limit.min, limit.max
            if granted and granted.low is not None and low is not None:
                low = max(low, granted.low)
            if granted and granted.high is not None:
                high = granted.high if high is None else min(high, granted.high)
            names = sorted(granted.names or ()) if granted else []
            self.result.limits[name] = {"range": [low, high], "max": high, "names": names}[limit.kind]
            narrowed = limit.kind == "names" or (low, high) != (limit.min, limit.max)
            self._whose[name] = f'`{name}` of grant "{grant.name}"' if narrowed else f"`{name}` of {driver}"

    def hold(self, field: Field, value: Any, key: str) -> Any:
        if field.limit:
            value = self._limited(field, field.limit, value, key)
            self.result.values.setdefault(field.limit, []).append(value)
        return value

    def _limited(self, field: Field, name: str, value: Any, key: str) -> Any:
        limit, whose = self.result.limits[name], self._whose[name]
        if self._kinds[name] == "names":
            if value not in limit:
                named = printable(", ".join(limit), 300) or "nothing"
                raise _refusal("grant.name", f'`{key}` is "{printable(value)}"; {whose} names {named}')
            return value
        if self._kinds[name] == "range":
            if not limit[0] <= value <= limit[1]:
                allowed = f"{limit[0]:g} to {limit[1]:g}" if limit[0] <= limit[1] else "nothing"
                raise _refusal("grant.range", f"`{key}` is {value:g}; {whose} allows {allowed}")
            return value
        if abs(value) <= limit:
            return value
        applied = math.copysign(limit, value)
        applied = int(applied) if field.type == "integer" else applied
        below = field.min is not None and applied < field.min
        above = field.max is not None and applied > field.max
        if below or above:
            raise _refusal("grant.amount", f"{whose} is {limit:g}, which is too little for `{key}`")
        self.result.clamped[key] = value, applied, whose
        return applied


def _refusal(code: str, fact: str) -> Refusal:
    return Refusal(code, f"{fact}. Nothing was done. Keep within it, or ask the operator for more.")
