"""The folder of recipes."""

from pathlib import Path

from msgspec import Struct

from robotd import recipes
from robotd.authority.identity import Caller
from robotd.common import skill_files
from robotd.config.model import Config
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import RecipeSkill, Registry, permits
from robotd.dispatch.replies import FailedStep, Reply
from robotd.features.recipes.skills import Composer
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


class RecipeFolder(SkillFolder[Recipe, RecipeInfo]):
    kind = "recipe"

    def __init__(self, config: Config) -> None:
        super().__init__(Path(config.tables["recipes"] or Path(config.state_dir) / "recipes"))

    def make_skills(self, earlier: Registry) -> tuple[list[RecipeSkill], dict[str, RecipeInfo]]:
        composer, skills, infos = _composer(earlier, self.texts), [], {}
        for name, (recipe, text) in sorted(self.texts.items()):
            skill, misfit = composer.skill(recipe, skill_files.digest(text)), composer.misfit(recipe)
            fault = Fault(misfit.code, misfit.detail, misfit.step) if misfit else None
            uses = [it.name for it in skill.uses]
            infos[name] = RecipeInfo(name, recipe.summary, skill.digest, uses, text, fault)
            skills.append(skill)
        return skills, infos

    def faults(self) -> list[str]:
        return [it.fault.detail for it in self.infos.values() if it.fault]

    async def rehearse(self, caller: Caller, text: str, arguments: dict[str, object]) -> Reply:
        """A dry run of a draft, as if it had been installed."""
        recipe = await self._draft(caller, text)
        draft = self._with(recipe, text).skill(recipe, skill_files.digest(text), DRAFT)
        return await self._daemon.dispatch.rehearse(caller, draft, arguments)

    def _parse(self, text: str, label: str) -> Recipe:
        return recipes.parse(text, label)

    def _vet(self, caller: Caller, item: Recipe, text: str) -> None:
        composer = self._with(item, text)
        if not (caller.operator or permits(caller.grant, composer.skill(item, ""))):
            detail = f'Recipe {item.name} uses skills that grant "{caller.grant.name}" does not allow.'
            raise Rejected(403, "grant.skill", f"{detail} Nothing was installed.")
        if misfit := composer.misfit(item):
            raise misfit

    def _with(self, recipe: Recipe, text: str) -> Composer:
        steps = Registry(it for it in self._daemon.dispatch.registry if not isinstance(it, RecipeSkill))
        return _composer(steps, self.texts | {recipe.name: (recipe, text)})


def _composer(steps: Registry, texts: Texts[Recipe]) -> Composer:
    return Composer(steps, {name: recipe for name, (recipe, _) in texts.items()})
