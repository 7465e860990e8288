"""Pairing with other robots, and buying and selling work."""

from robotd.common.features import Manifest

MANIFEST = Manifest(needs=("display",))
