"""Pictures, with the pose that each was taken from, and the vision service that reads them."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("calibrate", ".commands:app", "Set up a robot"),))
