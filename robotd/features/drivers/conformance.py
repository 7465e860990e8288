"""`robotd driver test`: holds a driver to the contract, in mock mode and in its real, confined process."""

import asyncio
import math
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, get_args

from msgspec import Struct
from msgspec.structs import replace

from robotd.common.arguments import PATHS, Field, struct_of
from robotd.common.errors import Refusal
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments
from robotd.dispatch.replies import Reply, as_reply, no_reading
from robotd.dispatch.validation import validate
from robotd.driver import Why
from robotd.envelope.grant import DriverLimit, Grant
from robotd.features.drivers.channel import Answer
from robotd.features.drivers.device import Device, Kind
from robotd.features.drivers.manifest import Limit, Manifest
from robotd.features.drivers.skills import Run, driver_skills
from robotd.features.drivers.tables import DriverSettings
from robotd.gateway.catalog import built_in

_LOOK_S, _LOOKS = 0.02, 10  # for a sign that an action is under way, before it is stopped
_STILL_S = 0.1  # between two readings of a device at rest

Readings = dict[tuple[str, str], Any]


class Finding(Struct, frozen=True):
    check: str
    passed: bool
    detail: str = ""


def examples(fields: Mapping[str, Field], manifest: Manifest) -> dict[str, Any]:
    """A value for each field that needs one or has an `example`."""
    return {
        name: _example(field, manifest)
        for name, field in fields.items()
        if field.type not in PATHS
        and (field.example is not None or not (field.optional or field.default is not None))
    }


def _example(field: Field, manifest: Manifest) -> Any:
    if field.example is not None:
        return field.example
    if field.fields:
        return examples(field.fields, manifest)
    if field.items:
        item = _example(field.items, manifest)
        return [item] if field.type == "list" else {"example": item}
    if field.type not in ("number", "integer"):
        return False if field.type == "boolean" else (field.choices or ("example"[: field.max_length],))[0]
    bounds: list[Field | Limit] = [field, *([manifest.limits[field.limit]] if field.limit else [])]
    low = max((it.min for it in bounds if it.min is not None), default=None)
    high = min((it.max for it in bounds if it.max is not None), default=None)
    low = min(0.0, high or 0.0) if low is None else low
    middle = low + 1 if high is None else (low + high) / 2
    return math.ceil(middle) if field.type == "integer" else middle


def conform(driver: DriverSettings, private: Sequence[str] = ()) -> list[Finding]:
    """`private` is closed to it. Raises SetupError for skills that no robot could have."""
    list(driver_skills([driver], built_in(), "driver"))
    with tempfile.TemporaryDirectory(prefix="robotd-driver-") as folder:
        return asyncio.run(_Trial(replace(driver, mock=True, socket=None)).run(folder, [*private]))


class _Trial:
    def __init__(self, driver: DriverSettings) -> None:
        self._driver, self._manifest = driver, driver.manifest
        self._findings: list[Finding] = []
        self._steady: set[tuple[str, str]] = set()  # what does not change by itself, as a clock does
        self._reached: set[str] = set()

    async def run(self, folder: str, private: list[str]) -> list[Finding]:
        self._device = Device(self._driver, folder, private, lambda _: None, None)
        trials: dict[str, Callable[[], Awaitable[str]]] = {"opens, and confirms its first stop": self._opens}
        for skill in self._skills("sense"):
            trials[f"{skill} gives a reading"] = partial(self._reads, skill)
        trials["confirms every kind of stop while idle"] = self._stops_idle
        for skill in self._skills("actuate"):
            trials[f"{skill}: its check changes nothing"] = partial(self._checks, skill)
            trials[f"{skill}: a stop ends it, and the device rests"] = partial(self._stops, skill)
            trials[f"{skill} is reached within its deadline"] = partial(self._acts, skill)
        for skill in self._skills("shutoff"):
            trials[f"{skill} is reached, and again when it is off"] = partial(self._shuts_off, skill)
        try:
            for check, trial in trials.items():
                try:
                    self._findings.append(Finding(check, True, await trial()))
                except (Refusal, Rejected) as fault:
                    self._findings.append(Finding(check, False, fault.detail))
                    if not await asyncio.shield(self._device.stop("failed")):
                        return self._findings
        finally:
            clean = await self._device.close(self._manifest.stop_s + 3)
        detail = "" if clean else "Its `stop` or `close` failed or hung."
        return [*self._findings, Finding("stops and closes when the gateway goes", clean, detail)]

    def _skills(self, effect: str) -> list[str]:
        return [name for name, skill in self._manifest.skills.items() if skill.effect == effect]

    async def _opens(self) -> str:
        await self._device.ready(self._manifest.open_s + self._manifest.stop_s + 1, lambda: None)
        return "" if self._device.status().confined else "This kernel cannot confine it."

    async def _reads(self, skill: str) -> str:
        first = await self._ask("read", skill)
        if first.outcome == "refused":
            return self._excused(skill, first)
        await asyncio.sleep(_STILL_S)
        again = (await self._ask("read", skill)).fields
        self._steady |= {(skill, key) for key, value in first.fields.items() if again.get(key) == value}
        return ""

    async def _stops_idle(self) -> str:
        for why in get_args(Why):
            await self._stop(why)
        return ""

    async def _checks(self, skill: str) -> str:
        before = await self._readings()
        first, again = await self._ask("check", skill), await self._ask("check", skill)
        if (first.outcome, first.cents) != (again.outcome, again.cents):
            raise _fault("Two checks of one call disagree, so the first has changed something.")
        await self._require_still(before, "across a check, which runs for dry runs too")
        return ""

    async def _stops(self, skill: str) -> str:
        if (quote := await self._ask("check", skill)).outcome == "refused":
            return "Its check refuses the example, so nothing was under way."
        resting = await self._readings()
        action = asyncio.create_task(self._ask("act", skill, quote))
        try:
            for _ in range(_LOOKS):
                if (await asyncio.wait([action], timeout=_LOOK_S))[0] or await self._readings() != resting:
                    break
            early = action.done()
            await self._stop("estop")
        finally:
            (end,) = await asyncio.gather(action, return_exceptions=True)
        if isinstance(end, Answer) and end.outcome == "reached":
            self._reached.add(skill)
        elif isinstance(end, BaseException) and getattr(end, "code", "") != "driver.stopped":
            raise end
        before = await self._readings()
        await asyncio.sleep(_STILL_S)
        await self._require_still(before, "after `stop` had returned")
        return "It had ended before the stop came." if early else ""

    async def _acts(self, skill: str) -> str:
        if (answer := await self._ask("check", skill)).outcome != "refused":
            answer = await self._ask("act", skill, answer)
        return "" if answer.outcome == "reached" or skill in self._reached else self._excused(skill, answer)

    async def _shuts_off(self, skill: str) -> str:
        for _ in range(2):
            if (answer := await self._ask("shutoff", skill)).outcome != "reached":
                return self._excused(skill, answer)
        return ""

    def _excused(self, skill: str, answer: Answer) -> str:
        said = f"{answer.outcome} ({answer.code}): {answer.detail}"
        if not self._manifest.skills[skill].uses:
            raise _fault(f"It was {said} Give its arguments an `example` that the mock can do.")
        return f"Not shown: it takes steps, and there is no robot here. It was {said}"

    async def _stop(self, why: Why) -> None:
        if not await asyncio.shield(self._device.stop(why)):
            problem = self._device.status().problem
            raise _fault(f'`stop("{why}")` was not confirmed. {problem.detail if problem else ""}')

    async def _readings(self) -> Readings:
        found: Readings = {}
        for skill in dict.fromkeys(skill for skill, _ in sorted(self._steady)):
            found |= {(skill, key): it for key, it in (await self._ask("read", skill)).fields.items()}
        return found

    async def _require_still(self, before: Readings, when: str) -> None:
        after = await self._readings()
        for skill, key in sorted(self._steady):
            if before.get((skill, key)) != after.get((skill, key)):
                raise _fault(f"`{key}` of {skill} changed {when}.")

    async def _ask(self, kind: Kind, skill: str, quote: Answer | None = None) -> Answer:
        declared = self._manifest.skills[skill]
        asked = examples(declared.args, self._manifest)
        args = validate(asked, struct_of(declared.args, skill, Arguments), f"The example for {skill}")
        named = DriverLimit(names=frozenset(_texts([asked, [it.default for it in declared.args.values()]])))
        limits = {name: named for name, it in self._manifest.limits.items() if it.kind == "names"}
        grant = Grant("test", frozenset("*"), drivers={self._driver.name: limits})
        await self._device.ready(declared.deadline_s, lambda: None, idle=kind == "act")
        return await Run(self._device, skill, grant, args).ask(kind, _no_robot, lambda: None, quote)


async def _no_robot(skill: str, args: dict[str, Any]) -> Reply:
    return as_reply(no_reading("limb.unknown", "`robotd driver test` has no robot.", "denied"))


def _texts(value: object) -> list[str]:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for item in items for text in _texts(item)]


def _fault(detail: str) -> Refusal:
    return Refusal("driver.failed", detail.strip())
