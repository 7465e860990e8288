"""The folder of recipes."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from robotd import recipes
from robotd.authority.identity import Caller
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import RecipeSkill, Registry, permits
from robotd.dispatch.replies import FailedStep, Reply
from robotd.features.recipes.skills import Kitchen
from robotd.gateway.skill_folder import SkillFolder, Texts
from robotd.recipes import Recipe

DRAFT = "draft_recipe"  # how the trail and the metrics name a draft, whatever it calls itself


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


def read_recipes(folder: Path, taken: Callable[[str], bool]) -> tuple[Texts[Recipe], list[str]]:
    return recipes.read_folder(folder, "recipe", recipes.parse, taken)


def stock(steps: Registry, texts: Texts[Recipe]) -> tuple[list[RecipeSkill], dict[str, RecipeInfo]]:
    """Each recipe as a skill and as it is listed. `steps` has every skill that is not a recipe."""
    kitchen, skills, infos = _kitchen(steps, texts), [], {}
    for name, (recipe, text) in sorted(texts.items()):
        skill, misfit = kitchen.skill(recipe, recipes.digest(text)), kitchen.misfit(recipe)
        fault = Fault(misfit.code, misfit.detail, misfit.step) if misfit else None
        infos[name] = RecipeInfo(
            name, recipe.summary, skill.digest, [it.name for it in skill.uses], text, fault
        )
        skills.append(skill)
    return skills, infos


class RecipeFolder(SkillFolder[Recipe, RecipeInfo]):
    kind = "recipe"

    def read(self) -> tuple[Texts[Recipe], list[str]]:
        return read_recipes(self._folder, self._taken)

    async def rehearse(self, caller: Caller, text: str, arguments: dict[str, object]) -> Reply:
        """A dry run of a draft, as if it had been installed."""
        recipe = await self._draft(caller, text)
        draft = self._with(recipe, text).skill(recipe, recipes.digest(text), DRAFT)
        return await self._keeper.dispatch.rehearse(caller, draft, arguments)

    def _parse(self, text: str) -> Recipe:
        return recipes.parse(text)

    def _vet(self, caller: Caller, item: Recipe, text: str) -> None:
        kitchen = self._with(item, text)
        if not (caller.operator or permits(caller.grant, kitchen.skill(item, ""))):
            detail = f'Recipe {item.name} uses skills that grant "{caller.grant.name}" does not allow.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")
        if misfit := kitchen.misfit(item):
            raise misfit

    def _with(self, recipe: Recipe, text: str) -> Kitchen:
        steps = Registry(it for it in self._keeper.dispatch.registry if not isinstance(it, RecipeSkill))
        return _kitchen(steps, self.texts | {recipe.name: (recipe, text)})


def _kitchen(steps: Registry, texts: Texts[Recipe]) -> Kitchen:
    return Kitchen(steps, {name: recipe for name, (recipe, _) in texts.items()})
