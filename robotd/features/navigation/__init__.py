"""Named places, routes around furniture, and markers that correct the pose."""

from robotd.common.features import Manifest

MANIFEST = Manifest(needs=("cameras",))
