"""Speaking and listening."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
