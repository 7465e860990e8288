"""Every skill that robotd has. A new family is one more entry here."""

from robotd.skills import (
    arms,
    driving,
    learning,
    locating,
    picking,
    placing,
    seeing,
    sensing,
    showing,
    stopping,
    streaming,
    talking,
    teaching,
)
from robotd.skills.registry import Registry

REGISTRY = Registry(
    (
        *sensing.SKILLS,
        *seeing.SKILLS,
        *arms.SKILLS,
        *driving.SKILLS,
        *streaming.SKILLS,
        *teaching.SKILLS,
        *locating.SKILLS,
        *picking.SKILLS,
        *placing.SKILLS,
        *learning.SKILLS,
        *talking.SKILLS,
        *showing.SKILLS,
        *stopping.SKILLS,
    )
)
