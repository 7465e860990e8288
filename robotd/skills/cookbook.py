"""The folder of recipes: what is installed, and changing that while robotd runs."""

import asyncio
import difflib
import logging
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from robotd import recipes
from robotd.authority.identity import Caller
from robotd.authority.office import Authority
from robotd.errors import Refusal, SetupError
from robotd.files import write_atomic
from robotd.recipes import Recipe
from robotd.schema import printable
from robotd.skills.composing import Kitchen
from robotd.skills.dispatch import Dispatch
from robotd.skills.limits import Allowances
from robotd.skills.ports import Rejected
from robotd.skills.registry import Registry, permits
from robotd.skills.replies import FailedStep, Reply
from robotd.trail.events import Operated
from robotd.trail.writer import Trail

INSTALL = "install_recipe"  # what the operator is asked to approve
DRAFT = "draft_recipe"  # how the trail and the metrics name a draft, whatever it calls itself
# A draft can cost the planner as much as 256 dry runs, and a question is written whole in the trail.
_DRAFTS = (0.5, 30.0, "drafts of recipes", "rate.recipes")

Texts = dict[str, tuple[Recipe, str]]

_log = logging.getLogger(__name__)


class Fault(Struct, frozen=True):
    code: str
    detail: str
    step: FailedStep


class RecipeInfo(Struct, frozen=True):
    """`fault` says why it cannot run as it is written."""

    name: str
    summary: str
    digest: str
    uses: list[str]
    text: str
    fault: Fault | None


class RecipeList(Struct, frozen=True):
    """`unread` has a sentence for each file that is not a recipe. Only the operator is told."""

    recipes: list[RecipeInfo]
    unread: list[str]


def read_recipes(folder: Path, built_in: Registry) -> tuple[Texts, list[str]]:
    texts, unread = recipes.read_folder(folder)
    for name in [name for name in texts if _taken(name, built_in)]:
        del texts[name]
        unread.append(f"recipe {name} has the name of one of robotd's own skills. Rename it.")
    return texts, unread


def survey(folder: Path, built_in: Registry) -> tuple[Registry, list[str]]:
    """Every skill that a daemon would have with this folder, and what is wrong in the folder."""
    texts, unread = read_recipes(folder, built_in)
    kitchen = _kitchen(built_in, texts)
    misfits = [it.detail for recipe in kitchen.book.values() if (it := kitchen.misfit(recipe))]
    return _registry(built_in, texts), list(dict.fromkeys([*unread, *misfits]))


class Cookbook:
    """Keeps the dispatch's registry in step with the folder."""

    def __init__(self, folder: Path, dispatch: Dispatch, authority: Authority, trail: Trail) -> None:
        self._folder, self._dispatch, self._authority, self._trail = folder, dispatch, authority, trail
        self._built_in = dispatch.registry
        self._drafts = Allowances(*_DRAFTS)
        self._changing = asyncio.Lock()
        self._texts: Texts = {}
        self._infos: dict[str, RecipeInfo] = {}
        texts, self._unread = read_recipes(folder, self._built_in)
        self._adopt(texts, self._prepare(texts))
        for problem in (*self._unread, *(it.fault.detail for it in self._infos.values() if it.fault)):
            _log.warning("Warning: %s", problem)

    def listing(self, caller: Caller) -> RecipeList:
        shown = [it for it in self._infos.values() if self._shown(caller, it.name)]
        return RecipeList(shown, self._unread if caller.operator else [])

    def show(self, caller: Caller, name: str) -> RecipeInfo:
        if name not in self._infos or not self._shown(caller, name):
            raise Rejected(404, "recipe.unknown", f"You have no recipe `{printable(name)}`. See /recipes.")
        return self._infos[name]

    async def rehearse(self, caller: Caller, text: str, arguments: dict[str, object]) -> Reply:
        """A dry run of a draft, as if it had been installed."""
        recipe = await self._parse(caller, text)
        kitchen = _kitchen(self._built_in, self._texts | {recipe.name: (recipe, text)})
        draft = kitchen.skill(recipe, recipes.digest(text), DRAFT)
        return await self._dispatch.rehearse(caller, draft, arguments)

    async def install(self, caller: Caller, text: str, replaces: str | None) -> RecipeInfo:
        """For anyone but the operator, it waits for the operator's yes to this very change."""
        recipe = await self._parse(caller, text)
        name, edition = recipe.name, recipes.digest(text)
        self._admit(caller, recipe, text, replaces)
        record: dict[str, object] = {"name": name, "digest": edition, "replaces": replaces}
        if not caller.operator:
            old = self._texts[name][1] if replaces else ""
            question = record | ({"diff": _diff(old, text)} if replaces else {"text": text})
            record["approval"] = await self._authority.approvals.ask(caller, INSTALL, question)
        # Shielded, or a hang-up could leave one recipe on disk and another in force.
        await asyncio.shield(self._install(caller, recipe, text, replaces, record))
        return self._infos[name]

    async def remove(self, caller: Caller, name: str) -> RecipeInfo:
        return await asyncio.shield(self._remove(caller, name))

    async def reread(self, caller: Caller) -> RecipeList:
        async with self._changing:
            self._trail.require()
            texts, self._unread = await asyncio.to_thread(read_recipes, self._folder, self._built_in)
            await self._change(texts, "reread_recipes", {"count": len(texts)})
        return self.listing(caller)

    async def _install(
        self, caller: Caller, recipe: Recipe, text: str, replaces: str | None, record: dict[str, object]
    ) -> None:
        async with self._changing:
            self._authority.confirm(caller)
            self._admit(caller, recipe, text, replaces)
            await asyncio.to_thread(self._write, recipe.name, text, replaces)
            await self._change(
                self._texts | {recipe.name: (recipe, text)}, INSTALL, record | {"by": caller.id}
            )

    async def _remove(self, caller: Caller, name: str) -> RecipeInfo:
        async with self._changing:
            info = self.show(caller, name)
            self._trail.require()
            await asyncio.to_thread(self._write, name, None, info.digest)
            texts = {other: it for other, it in self._texts.items() if other != name}
            await self._change(texts, "remove_recipe", {"name": name, "digest": info.digest})
        return info

    async def _parse(self, caller: Caller, text: str) -> Recipe:
        if not caller.operator:
            self._drafts.spend(self._authority.tokens.family(caller))
        try:
            recipe = await asyncio.to_thread(recipes.parse, text)
        except SetupError as error:
            raise Rejected(400, "recipe.malformed", str(error)) from None
        if _taken(recipe.name, self._built_in):
            detail = f"`{recipe.name}` is one of robotd's own skills. Choose another name."
            raise Rejected(400, "recipe.malformed", detail)
        return recipe

    def _admit(self, caller: Caller, recipe: Recipe, text: str, replaces: str | None) -> None:
        """Raises Refusal for a change that could not be made, so that nobody is asked about it."""
        name, present = recipe.name, self._infos.get(recipe.name)
        kitchen = _kitchen(self._built_in, self._texts | {name: (recipe, text)})
        within = permits(caller.grant, kitchen.skill(recipe, "")) and (
            not present or self._shown(caller, name)
        )
        if not (within or caller.operator):
            detail = f'Recipe {name} uses skills that grant "{caller.grant.name}" does not allow.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")
        if replaces != (present and present.digest):
            now = f"is installed, with the digest {present.digest}" if present else "is not installed"
            raise Refusal("recipe.changed", f"Recipe {name} {now}. Read it, and set `replaces` to match.")
        if len(kitchen.book) > recipes.MAX_RECIPES:
            raise Refusal("recipe.too_large", f"There are {recipes.MAX_RECIPES} recipes. Remove one first.")
        if misfit := kitchen.misfit(recipe):
            raise misfit
        self._trail.require()

    def _write(self, name: str, text: str | None, replaces: str | None) -> None:
        """What the owner has typed since the folder was read is never overwritten."""
        path = self._folder / f"{name}.toml"
        try:
            if path.exists() and recipes.digest(recipes.read(path)) != replaces:
                detail = (
                    f"{path.name} is not as robotd read it. The operator must run `robotd recipe reload`."
                )
                raise Refusal("recipe.changed", detail)
            if text is None:
                path.unlink(missing_ok=True)
            else:
                self._folder.mkdir(mode=0o755, parents=True, exist_ok=True)
                write_atomic(path, text.encode(), 0o644)
        except (OSError, SetupError) as error:
            why = getattr(error, "strerror", None) or "it is not readable text"
            detail = f"{path.name} cannot be changed: {why}. The owner must mend the `recipes` folder."
            raise Refusal("recipe.unsaved", detail) from None

    async def _change(self, texts: Texts, what: str, record: dict[str, object]) -> None:
        self._adopt(texts, await asyncio.to_thread(self._prepare, texts))
        self._trail.append(Operated(what, record))
        await self._dispatch.written()

    def _prepare(self, texts: Texts) -> tuple[Registry, dict[str, RecipeInfo]]:
        kitchen, infos = _kitchen(self._built_in, texts), {}
        for name, (recipe, text) in sorted(texts.items()):
            skill, misfit = kitchen.skill(recipe, recipes.digest(text)), kitchen.misfit(recipe)
            info = RecipeInfo(name, recipe.summary, skill.digest, [it.name for it in skill.uses], text, None)
            infos[name] = (
                replace(info, fault=Fault(misfit.code, misfit.detail, misfit.step)) if misfit else info
            )
        return _registry(self._built_in, texts), infos

    def _adopt(self, texts: Texts, prepared: tuple[Registry, dict[str, RecipeInfo]]) -> None:
        self._texts, (self._dispatch.registry, self._infos) = texts, prepared

    def _shown(self, caller: Caller, name: str) -> bool:
        return caller.operator or permits(caller.grant, self._dispatch.registry.find(name))


def _taken(name: str, built_in: Registry) -> bool:
    # Other doors offer `estop` beside the skills.
    return built_in.get(name) is not None or name in (INSTALL, DRAFT, "estop", "reload")


def _kitchen(built_in: Registry, texts: Texts) -> Kitchen:
    return Kitchen(built_in, {name: recipe for name, (recipe, _) in texts.items()})


def _registry(built_in: Registry, texts: Texts) -> Registry:
    kitchen = _kitchen(built_in, texts)
    made = [kitchen.skill(recipe, recipes.digest(text)) for _, (recipe, text) in sorted(texts.items())]
    return Registry((*built_in, *made))


def _diff(old: str, new: str) -> str:
    return "\n".join(difflib.unified_diff(old.splitlines(), new.splitlines(), "old", "new", lineterm=""))
