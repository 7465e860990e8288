"""Other devices as skills, each driven from a confined process of its own."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
