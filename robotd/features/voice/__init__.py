"""Speaking and listening."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("models", ".commands:app", "Set up a robot", rank=1),))
