"""Finding a thing by name, picking it up and setting it down."""

from robotd.common.features import Manifest

MANIFEST = Manifest(needs=("cameras", "navigation"))
