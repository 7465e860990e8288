"""The skills and routes that a config gives a robot. It needs no daemon."""

import importlib
from collections.abc import Iterable, Sequence
from functools import cache

from robotd.common import features
from robotd.config.model import Config
from robotd.dispatch.registry import RESERVED, ActuateSkill, Registry, Skill
from robotd.envelope.grant import Grant
from robotd.gateway.feature import F, Feature
from robotd.gateway.http.exchange import Route
from robotd.gateway.http.routes import core_routes
from robotd.gateway.skill_folders import SkillFolders
from robotd.skills import arms, driving, sensing, stopping, streaming

CORE_SKILLS: tuple[Skill, ...] = (
    *sensing.SKILLS,
    *arms.SKILLS,
    *driving.SKILLS,
    *streaming.SKILLS,
    *stopping.SKILLS,
)


@cache
def built_in(names: tuple[str, ...] | None = None) -> Registry:
    """The skills of every robot that has these features, or by default all of them."""
    skills = [*CORE_SKILLS]
    for kind in _kinds(names):
        for skill in kind.SKILLS:
            skills.insert([it.name for it in skills].index(skill.listed_before), skill)
    return Registry(skills)


@cache
def built_in_routes(names: tuple[str, ...] | None = None) -> tuple[Route, ...]:
    kinds = _kinds(names)
    moving = tuple(skill.name for skill in built_in(names) if isinstance(skill, ActuateSkill))
    routes = [*core_routes(moving, [field for kind in kinds for field in kind.STATE])]
    if folders := [kind.WEB for kind in kinds if kind.WEB]:
        from robotd.gateway.http import pages

        routes.append(pages.files_route(folders))
    return (*routes, *(route for kind in kinds for route in kind.ROUTES))


def unknown_skills(
    skills: Registry, *grants: Grant | None, names: tuple[str, ...] | None = None
) -> list[str]:
    """A warning for each skill that a grant names, and that is neither among these nor can be installed."""
    return skills.warnings(*grants, installable=[name for kind in _kinds(names) for name in kind.INSTALLABLE])


class Catalog:
    """`added` has each feature's skills that depend on the config. Raises SetupError."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.features = [kind(config) for kind in _kinds(config.features)]
        self.added: dict[Feature, Sequence[Skill]] = {}
        fixed = built_in(config.features)
        for feature in self.features:
            self.added[feature] = [*feature.configured_skills(fixed)]
            fixed = Registry((*fixed, *self.added[feature]))
        self.fixed = fixed
        self.folders = SkillFolders([it.folder for it in self.features if it.folder], self._is_robotds)

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    def survey(self) -> tuple[Registry, list[str]]:
        """Read the folders of skills. Returns every skill, and all that is amiss."""
        problems, config = self.folders.read(), self.config
        skills = self.folders.put_in_force(self.fixed)
        problems += self.folders.faults()
        problems += [line for feature in self.features for line in feature.warnings(skills)]
        unknown = unknown_skills(skills, config.grant, config.local_grant, names=config.features)
        return skills, list(dict.fromkeys([*unknown, *problems]))

    def check_grant(self, grant: Grant) -> None:
        """Raises SetupError."""
        for feature in self.features:
            feature.check_grant(grant)

    def _is_robotds(self, name: str) -> bool:
        return self.fixed.get(name) is not None or name in RESERVED


def _kinds(names: Iterable[str] | None) -> list[type[Feature]]:
    names = features.available() if names is None else names
    return [importlib.import_module(f"robotd.features.{name}.feature").FEATURE for name in names]
