"""Claims on the floor, from an arbiter that several robots share."""

from robotd.common.features import Manifest

MANIFEST = Manifest(needs=("cameras", "navigation"))
