"""Skills that ask an outside service."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("lookup", ".commands:app", "Teach it skills", rank=1),))
