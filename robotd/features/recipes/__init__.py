"""The owner's own skills, made of other skills."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("recipe", ".commands:app", "Teach it skills"),))
