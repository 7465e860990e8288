"""The owner's own skills, made of other skills."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
