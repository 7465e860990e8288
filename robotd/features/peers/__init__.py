"""Pairing with other robots, and buying and selling work."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(
    needs=("cameras", "voice", "display"),
    commands=(Command("peer", ".commands:app", "Add devices and robots", rank=2),),
)
