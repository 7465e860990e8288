"""The robot's own touchscreen."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
