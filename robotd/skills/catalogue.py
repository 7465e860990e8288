"""Every skill that robotd has. A new family is one more entry here."""

from robotd.skills import arms, driving, sensing, stopping
from robotd.skills.registry import Registry

REGISTRY = Registry((*sensing.SKILLS, *arms.SKILLS, *driving.SKILLS, *stopping.SKILLS))
