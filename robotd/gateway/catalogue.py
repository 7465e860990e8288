"""Every skill that robotd has. A new family is one more entry here."""

from robotd.config.load import Config
from robotd.dispatch.registry import Registry
from robotd.features.cameras import skills as seeing
from robotd.features.display import skills as showing
from robotd.features.learning import skills as learning
from robotd.features.picking import locate, pick, place
from robotd.features.teaching import skills as teaching
from robotd.features.voice import skills as talking
from robotd.skills import arms, driving, sensing, stopping, streaming

REGISTRY = Registry(
    (
        *sensing.SKILLS,
        *seeing.SKILLS,
        *arms.SKILLS,
        *driving.SKILLS,
        *streaming.SKILLS,
        *teaching.SKILLS,
        *locate.SKILLS,
        *pick.SKILLS,
        *place.SKILLS,
        *learning.SKILLS,
        *talking.SKILLS,
        *showing.SKILLS,
        *stopping.SKILLS,
    )
)


def skills_for(config: Config) -> Registry:
    """robotd's own, and those of whatever the config turns on. Raises SetupError."""
    skills = [*REGISTRY]
    if config.peers:
        from robotd.features.peers.skills import SKILLS as PEER_SKILLS

        skills += PEER_SKILLS
    if config.fleet:
        from robotd.features.fleet.skills import SKILLS as FLEET_SKILLS

        skills += FLEET_SKILLS
    # Drivers come last, so that their names are checked against all others.
    if config.drivers:
        from robotd.features.drivers.settings import unpack
        from robotd.features.drivers.skills import driver_skills

        skills += driver_skills(unpack(config.drivers), Registry(skills), "The config's driver")
    return Registry(skills)
