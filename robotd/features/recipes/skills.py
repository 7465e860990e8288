"""A recipe as a skill. It has no authority of its own: each step is a call of the caller's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

import msgspec

from robotd import recipes
from robotd.common import skill_files
from robotd.common.arguments import Parameter, struct_of
from robotd.common.errors import Refusal
from robotd.common.schema import Mismatch, child, conform, fields_of, printable, suggest
from robotd.common.skill_files import Unresolved
from robotd.dispatch.handles import Hands
from robotd.dispatch.ports import KILLING, Ended, Misfit
from robotd.dispatch.registry import (
    ActuateSkill,
    Arguments,
    BrakeSkill,
    RecipeSkill,
    Registry,
    Skill,
    Waitable,
)
from robotd.dispatch.replies import Clamped, FailedStep, Reply, Report, as_reply
from robotd.envelope.messages import Outcome
from robotd.recipes import Recipe, Step

# Refusals that no earlier step could lift. Any other depends on where the robot will be by then.
_CERTAIN = (
    *("grant.skill", "grant.limb", "grant.amount", "grant.head", "limb.unknown", "joint.unknown"),
    *("arm.out_of_reach", "floor.joint_range", "room.unknown", "vision.unconfigured", "recipe."),
)
_FAILURES = ("denied", "killed", "stalled", "timeout")


@dataclass(frozen=True)
class Composer:
    """What recipes are made of: robotd's own skills, lookups, and each other."""

    built_in: Registry
    installed: Mapping[str, Recipe]

    def skill(self, recipe: Recipe, edition: str, name: str | None = None) -> RecipeSkill:
        uses = {it.name: it for _, step in self._reached(recipe) if (it := self.built_in.get(step.skill))}

        async def handler(hands: Hands, args: Waitable) -> Report:
            return await _Run(self, recipe, hands, args).run()

        name, shape = name or recipe.name, _arguments(recipe)
        return RecipeSkill(name, recipe.summary, shape, Report, (), handler, (*uses.values(),), edition)

    def misfit(self, recipe: Recipe, known: Mapping[str, Any] | None = None) -> Misfit | None:
        """Its first fault, or that of a recipe below it. An argument that is not `known` yet passes."""
        try:
            self._measure(recipe, (), [0])
            for owner in {it.name: it for it, _ in self._reached(recipe)}.values():
                for at, step in owner.calls():
                    self.fit(owner, at, step, (known or {}) if owner is recipe else {}, due=False)
        except Misfit as misfit:
            return misfit
        return None

    def fit(self, recipe: Recipe, at: str, step: Step, known: Mapping[str, Any], due: bool) -> Reply:
        """The step's arguments, less those not known yet unless it is `due`. Raises Misfit."""

        def misfit(argument: str | None, fact: str) -> Misfit:
            return Misfit("recipe.schema", FailedStep(recipe.name, at, step.skill, argument), fact)

        skill = self.built_in.get(step.skill)
        if skill is None and step.skill not in self.installed:
            names = [*(it.name for it in self.built_in), *self.installed]
            raise misfit(None, f"there is no such skill. {suggest(step.skill, names)}")
        if at.startswith("checks") and (skill is None or skill.effect != "sense"):
            raise misfit(None, "a check must be a reading. Move it to `steps`.")
        if skill and not _ends(skill):
            raise misfit(None, "a stream or a stop cannot be a step. Use a skill that ends by itself.")
        fields = fields_of(skill.arguments if skill else _arguments(self.installed[step.skill]))
        given, later = {}, set()
        for name, written in step.args.items():
            if name not in fields:
                raise misfit(name, f"unknown argument `{printable(name)}`. {suggest(name, fields)}")
            try:
                if (value := recipes.resolve(written, known)) is not None:
                    conform(value, fields[name].type, child("", name))
                    given[name] = value
            except Unresolved as error:
                if due:
                    raise misfit(name, f"for `{name}`, {error}. Correct the reference.") from None
                later.add(name)
            except Mismatch as error:
                origin = "".join(f" It comes from `${it}`." for it in recipes.references(written))
                raise misfit(name, f"{error}{origin}") from None
        for name, field in fields.items():
            if field.required and name not in given and name not in later:
                raise misfit(name, f"`{name}` is missing. Add it.")
        return given

    def _measure(self, recipe: Recipe, above: tuple[str, ...], calls: list[int]) -> None:
        chain = (*above, recipe.name)
        for at, step in recipe.calls():
            calls[0] += 1
            misfit = partial(Misfit, step=FailedStep(recipe.name, at, step.skill))
            if calls[0] > recipes.MAX_CALLS:
                fact = f"a run would make over {recipes.MAX_CALLS} calls. Shorten it."
                raise misfit("recipe.too_large", fact=fact)
            if step.skill in chain:
                fact = f"it would call itself: {' > '.join((*chain, step.skill))}. Remove the loop."
                raise misfit("recipe.recursive", fact=fact)
            if step.skill in self.installed:
                if len(chain) == recipes.MAX_NESTING:
                    fact = f"recipes nest over {recipes.MAX_NESTING} deep. Write some steps out."
                    raise misfit("recipe.too_large", fact=fact)
                self._measure(self.installed[step.skill], chain, calls)

    def _reached(self, recipe: Recipe) -> Iterator[tuple[Recipe, Step]]:
        """The calls of this recipe and of each below it, once each."""
        queue, seen = [recipe], {recipe.name}
        for owner in queue:
            for _, step in owner.calls():
                yield owner, step
                if step.skill in self.installed and step.skill not in seen:
                    seen.add(step.skill)
                    queue.append(self.installed[step.skill])


def _ends(skill: Skill) -> bool:
    streams = isinstance(skill, ActuateSkill) and not issubclass(skill.arguments, Waitable)
    return not (streams or isinstance(skill, BrakeSkill))


def _arguments(recipe: Recipe) -> type[Arguments]:
    return _struct(recipe.name, tuple(recipe.parameters.items()))


@lru_cache(maxsize=4 * skill_files.MAX_FILES)
def _struct(name: str, parameters: tuple[tuple[str, Parameter], ...]) -> type[Arguments]:
    return cast(type[Arguments], struct_of(dict(parameters), name, Waitable))


class _Run:
    def __init__(self, composer: Composer, recipe: Recipe, hands: Hands, args: Waitable) -> None:
        self._composer, self._recipe, self._hands = composer, recipe, hands
        self._known: dict[str, Any] = {name: getattr(args, name) for name in recipe.parameters}
        self._clamped: dict[str, Clamped] = {}
        self._notes: list[str] = []
        self._acted = False

    async def run(self) -> Report:
        if misfit := self._composer.misfit(self._recipe, self._known):
            raise misfit
        if self._hands.begin((), keeping=True):
            return await self._rehearse()
        for at, step in self._recipe.calls():
            try:
                failure = await self._take(at, step)
            except Misfit as misfit:
                failure = self._report(self._outcome(misfit.code), misfit.detail, misfit.code, misfit.step)
            except Refusal as refusal:
                outcome = "killed" if isinstance(refusal, Ended) else self._outcome(refusal.code)
                failure = self._failed(at, step, outcome, refusal.code, refusal.detail)
            if failure:
                return failure
        return self._report("reached", f"Every step of {self._recipe.name} was done, and its checks hold.")

    async def _take(self, at: str, step: Step) -> Report | None:
        arguments = self._composer.fit(self._recipe, at, step, self._known, due=True)
        answer = await self._hands.step(step.skill, arguments)
        reply = as_reply(answer)
        outcome, code, detail = reply.get("outcome"), reply.get("code"), reply.get("detail", "")
        if isinstance(answer, Report):
            self._note(at, answer)
            self._acted |= outcome != "denied"
        if outcome in _FAILURES or "error" in reply or (outcome == "not_found" and not step.expect):
            code = code or "task.failed"
            ending = outcome if outcome in _FAILURES[1:] else self._outcome(code)
            return self._failed(at, step, ending, code, detail, getattr(answer, "step", None))
        for expectation in step.expect:
            if why := recipes.unmet(expectation, reply, self._known):
                code = "recipe.unverified"
                return self._failed(at, step, self._outcome(code), code, f"{why}. {detail}".strip())
        if step.id:
            self._known[step.id] = reply
        return None

    async def _rehearse(self) -> Report:
        """Tries each action from where the robot is now, which is certain only for the first."""
        grant, asks, first, claims = self._hands.caller.grant, False, True, False
        for at, step in self._recipe.calls():
            skill = self._composer.built_in.get(step.skill)
            asks |= grant.needs_approval(skill.name if skill else step.skill)
            claims |= step.skill == "claim_floor"
            if skill and not isinstance(skill, ActuateSkill):
                continue
            certain, first = first, False
            try:
                arguments = self._composer.fit(self._recipe, at, step, self._known, due=True)
            except Misfit:
                self._notes.append(f"`{at}` uses an earlier reply, so it was not tried.")
                continue
            answer = await self._hands.step(step.skill, arguments | {"dry_run": True})
            assert isinstance(answer, Report)
            self._note(at, answer)
            asks |= answer.needs_approval
            if answer.outcome == "accepted":
                continue
            code = answer.code or "task.failed"
            if (certain and not (claims and code.startswith("claim."))) or code.startswith(_CERTAIN):
                misfit = Misfit(code, FailedStep(self._recipe.name, at, step.skill), answer.detail)
                misfit.step = answer.step or misfit.step
                raise misfit
            self._notes.append(f"From where the robot is now, `{at}` would be refused with {code}.")
        report = self._report("accepted", "A dry run: it fits the skills and the grant. Nothing moved.")
        return msgspec.structs.replace(report, needs_approval=asks and not self._hands.caller.operator)

    def _note(self, at: str, report: Report) -> None:
        for name, clamp in (report.clamped or {}).items():
            self._clamped[name] = clamp
            self._notes.append(f"At `{at}`, `{name}` was clamped to {clamp.applied:.3g}.")

    def _outcome(self, code: str) -> Outcome:
        return "killed" if code.startswith(KILLING) else "stalled" if self._acted else "denied"

    def _failed(
        self, at: str, step: Step, outcome: Outcome, code: str, detail: str, inner: FailedStep | None = None
    ) -> Report:
        detail = f"Recipe {self._recipe.name}, at `{at}` ({step.skill}): {detail}"
        return self._report(outcome, detail, code, inner or FailedStep(self._recipe.name, at, step.skill))

    def _report(
        self, outcome: Outcome, detail: str, code: str | None = None, step: FailedStep | None = None
    ) -> Report:
        return Report(outcome, " ".join([detail, *self._notes]), code, self._clamped or None, step=step)
