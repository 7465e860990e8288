"""The owner's web console, and signing in to it."""

from robotd.common.features import Manifest

MANIFEST = Manifest()
