"""Other devices as skills, each driven from a confined process of its own."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("driver", ".commands:app", "Add devices and robots"),))
