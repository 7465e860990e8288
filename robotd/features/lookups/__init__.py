"""Skills that ask an outside service."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
