"""A driver's skills as robotd's own. The order is: limits, check, lease, budget, record, run, record."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from robotd.authority.budgets import Cost, Exhausted
from robotd.common.arguments import given, struct_of
from robotd.common.errors import Refusal, SetupError
from robotd.common.schema import printable, suggest
from robotd.dispatch.handles import Hands, Senses, Signs
from robotd.dispatch.jobs import JobReport
from robotd.dispatch.ports import KILLING, Declined, Ended, Rejected
from robotd.dispatch.registry import (
    RESERVED,
    ActuateSkill,
    Arguments,
    Registry,
    SenseSkill,
    ShutoffSkill,
    Skill,
    Waitable,
)
from robotd.dispatch.replies import Clamped, FullReport, Reading, Reply, Report, as_reply, no_reading
from robotd.driver import Why
from robotd.envelope.grant import Grant
from robotd.features.drivers.channel import Answer
from robotd.features.drivers.device import Device, Kind, Late, Stepper
from robotd.features.drivers.limits import bound, explain, hold_measured
from robotd.features.drivers.service import DriverHost
from robotd.features.drivers.tables import DriverSettings

_CODE = re.compile(r"[a-z_]{1,24}\.[a-z_]{1,24}")
# What a client reads to learn how a call went. Only robotd may say these.
_VERDICTS = {
    "outcome",
    "code",
    "error",
    "reached",
    "found",
    "job",
    "dry_run",
    "clamped",
    "step",
    "jpeg_b64",
    "+",
}
_NOT_IN_AN_ACTION = {*_VERDICTS, *Report.__struct_fields__, *JobReport.__struct_fields__, "ok", "cents"}
_ROBOTDS_CODES = (*KILLING, "estop", "stop.", "approval.", "request.", "rate.", "trail.", "driver.")


class DriverReading(Struct, frozen=True):
    """Whatever the driver reads."""


def driver_skills(drivers: Iterable[DriverSettings], built_in: Registry, label: str) -> Iterator[Skill]:
    """Raises SetupError for a name that is taken, or for a step that cannot be one."""
    owners: dict[str, str] = {}
    for driver in drivers:
        for own, declared in driver.manifest.skills.items():
            name, key = driver.prefix + own, f"{label} `{driver.name}`"
            if built_in.get(name) or name in RESERVED or owners.setdefault(name, driver.name) != driver.name:
                whose = f"the driver {owners[name]}" if name in owners else "robotd"
                raise SetupError(f"{key} has a skill {name}, as {whose} has. Give the driver a `prefix`.")
            for used in declared.uses:
                if fault := _no_step(used, declared.effect, built_in):
                    raise SetupError(f"{key}: its skill {own} uses `{printable(used)}`, {fault}")
            yield _skill(driver, own, built_in)


def _skill(driver: DriverSettings, own: str, built_in: Registry) -> Skill:
    """`own` is its name in the manifest."""
    declared, name = driver.manifest.skills[own], driver.prefix + own
    summary, words = declared.summary, partial(explain, driver.name, driver.manifest, own)
    shape = struct_of(declared.args, name, Arguments if declared.effect == "sense" else Waitable)
    if declared.effect == "sense":
        read = partial(_read, driver, own)
        return SenseSkill(name, summary, shape, DriverReading, (), read, explain=words, driver=driver.name)
    if declared.effect == "shutoff":
        off = partial(_shut_off, driver, own)
        return ShutoffSkill(name, summary, shape, Report, (), off, explain=words, driver=driver.name)
    acting = {used for used in declared.uses if built_in.find(used).effect == "actuate"}
    act = partial(_act, driver, own, acting)
    return ActuateSkill(name, summary, shape, Report, (), act, explain=words, driver=driver.name)


def _no_step(name: str, effect: str, built_in: Registry) -> str | None:
    skill = built_in.get(name)
    if skill is None or skill.name != name:
        return f"which is not one of robotd's own skills. {suggest(name, [it.name for it in built_in])}"
    if isinstance(skill, SenseSkill):
        return None
    if effect != "actuate":
        return f"but a {'reading' if effect == 'sense' else effect} can use only readings. Make it an action."
    if not (isinstance(skill, ActuateSkill) and issubclass(skill.arguments, Waitable)):
        return "which is neither a reading nor a motion that ends by itself. Remove it."
    return None


class Run:
    """One call of a driver's skill. Raises Refusal for one that leaves the grant."""

    def __init__(self, device: Device, skill: str, grant: Grant, args: Arguments) -> None:
        self.declared = device.manifest.skills[skill]
        asked = {key: value for key, value in given(args).items() if key in self.declared.args}
        self.bounded = bound(device.name, device.manifest, skill, asked, grant)
        if missing := [name for name in self.declared.uses if not grant.allows(name)]:
            raise Refusal(
                "grant.skill",
                f'This takes steps that grant "{grant.name}" does not allow: {", ".join(missing)}. '
                "Nothing was done. Ask the operator for a grant that names them.",
            )
        self.device, self.skill = device, skill
        self.clamped = {name: Clamped(*clamp) for name, clamp in self.bounded.clamped.items()}
        self.moved = False
        self._codes: set[str | None] = set()  # those that its steps were answered with

    async def ask(
        self, kind: Kind, step: Stepper, watch: Callable[[], object], quote: Answer | None = None
    ) -> Answer:
        """Raises Refusal for a driver that failed or was stopped."""
        order = {
            "skill": self.skill,
            "args": self.bounded.args,
            "limits": self.bounded.limits,
            "cents": quote.cents if quote else 0,
            "measured": quote.measured if quote else {},
        }
        answer = await self.device.ask(
            kind, order, self.declared.deadline_s, partial(self._step, step), watch
        )
        whose = f"The driver {self.device.name}"
        if answer.outcome == "failed":
            raise Refusal("driver.failed", f"{whose} failed: {answer.detail}")
        if answer.outcome == "stopped":
            watch()
            raise Ended("driver.stopped", f"{whose} stopped by itself. Try again.")
        if forged := sorted(answer.fields.keys() & (_VERDICTS if kind == "read" else _NOT_IN_AN_ACTION)):
            raise Refusal(
                "driver.malformed", f"{whose} replied with `{forged[0]}`, which is robotd's to say."
            )
        if not isinstance(answer.fields.get("detail", ""), str):
            raise Refusal("driver.malformed", f"{whose} replied with a `detail` that is not text.")
        hold_measured(self.device.name, self.device.manifest, self.bounded, answer.measured)
        code = answer.code or ""
        if not _CODE.fullmatch(code) or (code.startswith(_ROBOTDS_CODES) and code not in self._codes):
            answer.code = "driver.refused" if answer.outcome == "refused" else "driver.stalled"
        return answer

    async def _step(self, step: Stepper, skill: str, args: dict[str, Any]) -> Reply:
        try:
            if skill not in self.declared.uses:
                raise Refusal("driver.step", f"`{printable(skill)}` is not in the `uses` of {self.skill}.")
            if "wait" in args:
                raise Refusal("driver.step", "A step cannot be a job. Leave `wait` out.")
            reply = await step(skill, args)
        except (Refusal, Rejected) as refusal:
            reply = as_reply(no_reading(refusal.code, refusal.detail, "denied"))
        self._codes.add(reply.get("code"))
        return reply

    def note(self, step: str, clamps: Mapping[str, Clamped]) -> None:
        """Keep the tightest. Only an argument that was handed on unchanged is taken for the caller's own."""
        for name, clamp in clamps.items():
            if self.bounded.args.get(name, clamp.requested) != clamp.requested:
                name = f"{step}.{name}"
            if abs(clamp.applied) <= abs((before := self.clamped.get(name, clamp)).applied):
                own = name in self.bounded.clamped
                self.clamped[name] = replace(clamp, requested=before.requested) if own else clamp

    def report(self, report: Report, extra: Reply) -> Report:
        notes = [
            f"`{name}` was clamped from {it.requested:g} to {it.applied:.3g} by {it.limit.rstrip('.')}."
            for name, it in list(self.clamped.items())[:8]
        ]
        detail = " ".join(filter(None, (report.detail, *notes)))
        return FullReport(report.outcome, detail, report.code, self.clamped or None, extra=extra)


class DriverReader:
    """All that a reading may do with a driver."""

    def __init__(self, host: DriverHost) -> None:
        self._devices = host.devices

    async def read(self, driver: str, skill: str, senses: Senses, args: Arguments) -> Answer:
        run = Run(self._devices[driver], skill, senses.caller.grant, args)
        await run.device.ready(run.declared.deadline_s, lambda: None)
        return await run.ask("read", senses.read, lambda: None)


async def _read(
    driver: DriverSettings, skill: str, senses: Senses, args: Arguments, reader: DriverReader
) -> Struct:
    answer = await reader.read(driver.name, skill, senses, args)
    if answer.outcome == "refused":
        failure = no_reading(answer.code or "", answer.detail)
        return Reading(
            as_reply(failure) | {k: v for k, v in answer.fields.items() if k not in ("ok", "detail")}
        )
    return Reading(answer.fields)


async def _shut_off(
    driver: DriverSettings, skill: str, signs: Signs, args: Waitable, host: DriverHost
) -> Report:
    """Once it is sent, neither a stop nor a caller who hangs up takes it back."""
    run = Run(host.devices[driver.name], skill, signs.caller.grant, args)
    if args.dry_run:
        return Report("accepted", "A dry run: the grant allows it. Nothing was done.")

    async def work() -> Report:
        try:
            await run.device.ready(run.declared.deadline_s, lambda: None)
            answer = await run.ask("shutoff", signs.read, lambda: None)
        except Refusal as refusal:
            if refusal.code in ("driver.unavailable", "driver.busy"):
                return Report("denied", refusal.detail, refusal.code)
            return Report("timeout" if isinstance(refusal, Late) else "killed", refusal.detail, refusal.code)
        if answer.outcome == "reached":
            return run.report(Report("reached", answer.detail), answer.fields)
        report = Report("denied" if answer.outcome == "refused" else "stalled", answer.detail, answer.code)
        return run.report(report, answer.fields)

    return await signs.attend(work(), lambda _: None, args.wait)


async def _act(
    driver: DriverSettings, skill: str, acting: set[str], hands: Hands, args: Waitable, host: DriverHost
) -> Report:
    device, limb = host.devices[driver.name], f"{driver.name}_driver"
    run, unstopped = Run(device, skill, hands.caller.grant, args), host.watch()

    def watch() -> None:
        unstopped()
        hands.go_on()

    def free() -> None:
        if device.acting == hands.caller.id:
            raise Refusal("limb.busy", f"The driver {driver.name} is at work for you. Wait, or stop_motion.")

    async def rehearse(name: str, arguments: dict[str, Any]) -> Reply:
        answer = await hands.step(name, arguments | {"dry_run": True} if name in acting else arguments)
        if args.dry_run and isinstance(answer, Report):
            run.note(name, answer.clamped or {})
        return as_reply(answer)

    free()
    hands.afford(Cost(commands=1, timed=True), [limb])
    await device.ready(run.declared.deadline_s, watch)
    quote = await run.ask("check", rehearse, watch)
    if quote.outcome == "refused":
        raise Declined(quote.code or "", quote.detail, quote.fields)
    watch()
    free()
    hands.afford(cost := Cost(commands=1, cents=quote.cents, timed=True), [limb])
    price = {"cents": quote.cents} if quote.cents else {}
    if hands.begin([limb], keeping=True, moves=False):
        detail = f"A dry run: it is allowed. Nothing was done. {quote.detail}".strip()
        return run.report(Report("accepted", detail), quote.fields | price)
    device.acting = hands.caller.id
    try:
        async with hands.paying(cost, driver.name, run.bounded.values, quote.measured) as payment:

            def paid_up() -> None:
                watch()
                hands.within(payment)

            await device.ready(run.declared.deadline_s + device.manifest.stop_s, paid_up, idle=True)
            payment.begun, device.last_actor = True, hands.caller.id
            report, extra, payment.begun = await _perform(run, hands, acting, paid_up, quote)
            payment.report = report
        await hands.written()
    finally:
        device.acting = None if device.acting == hands.caller.id else device.acting
    if not payment.begun:
        return FullReport(report.outcome, report.detail, report.code, extra=extra)
    return run.report(report, extra | price)


async def _perform(
    run: Run, hands: Hands, acting: set[str], watch: Callable[[], None], quote: Answer
) -> tuple[Report, Reply, bool]:
    """How it ended, the driver's own fields, and whether anything may have been done."""

    async def step(name: str, arguments: dict[str, Any]) -> Reply:
        watch()
        before, run.moved = run.moved, run.moved or name in acting
        answer = await hands.step(name, arguments)
        if isinstance(answer, Report):
            run.moved = before or not (answer.dry_run or answer.outcome == "denied")
            if not answer.dry_run:
                run.note(name, answer.clamped or {})
        return as_reply(answer)

    device = run.device
    try:
        answer = await run.ask("act", step, watch, quote)
        if answer.outcome != "unbegun":
            watch()
    except asyncio.CancelledError:
        device.stop("cancelled")
        raise
    except Refusal as refusal:
        ended = isinstance(refusal, Ended | Exhausted) or refusal.code.startswith(KILLING)
        report = Report("timeout" if isinstance(refusal, Late) else "killed", refusal.detail, refusal.code)
        why: Why = "deadline" if isinstance(refusal, Late) else "cancelled" if ended else "failed"
        if not await asyncio.shield(device.last_stop or device.stop(why)):
            report = replace(report, detail=f"{report.detail} No stop was confirmed: check the device.")
        return report, {}, True
    if answer.outcome == "unbegun":
        return Report("killed", "A stop overtook it. Nothing was done.", "driver.stopped"), {}, False
    if answer.outcome == "reached":
        return Report("reached", answer.detail), answer.fields, True
    if answer.outcome == "refused" and not run.moved:
        return Report("denied", answer.detail, answer.code), answer.fields, False
    killed = (answer.code or "").startswith(KILLING)
    return Report("killed" if killed else "stalled", answer.detail, answer.code), answer.fields, True
