"""The skills and routes that a config gives a robot. It needs no daemon."""

import importlib
from collections.abc import Iterable, Sequence
from functools import cache

from robotd.common import features
from robotd.common.schema import suggest
from robotd.config.model import Config
from robotd.dispatch.registry import RESERVED, ActuateSkill, Registry, Skill
from robotd.dispatch.validation import quoted
from robotd.envelope.grant import EVERY_SKILL, Grant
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


def unknown_skills(skills: Registry, *grants: Grant | None, config: Config | None = None) -> list[str]:
    """Warnings of the skills that a grant names, and that are neither among these nor can be installed."""
    installable = [name for kind in _kinds(config.features if config else None) for name in kind.INSTALLABLE]
    known, lines = [*skills.names, *installable], []
    for grant in filter(None, grants):
        unknown = sorted((grant.skills | grant.approval) - {*known, EVERY_SKILL})
        if unknown and config and config.left_out:
            names = ", ".join(map(quoted, unknown))
            lines.append(f'grant "{grant.name}" names {names}, which this robot lacks. {config.left_out}')
            continue
        for name in unknown:
            hint = f" {hint}" if (hint := suggest(name, known)).endswith("?") else ""
            lines.append(f'grant "{grant.name}" names the skill {quoted(name)}, which robotd lacks.{hint}')
    return list(dict.fromkeys(lines))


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
        added_routes = [route for feature in self.features for route in feature.configured_routes()]
        named = [
            f"{route.method} {route.path}" for route in (*built_in_routes(config.features), *added_routes)
        ]
        if twice := [name for name in named if named.count(name) > 1]:
            raise ValueError(f"two routes are {twice[0]}")
        self.folders = SkillFolders([it.folder for it in self.features if it.folder], self._is_robotds)

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    def survey(self) -> tuple[Registry, list[str]]:
        """Read the folders of skills. Returns every skill, and all that is amiss."""
        problems, config = self.folders.read(), self.config
        skills = self.folders.put_in_force(self.fixed)
        problems += self.folders.faults()
        problems += [line for feature in self.features for line in feature.warnings(skills)]
        unknown = unknown_skills(skills, config.grant, config.local_grant, config=config)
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
