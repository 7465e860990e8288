"""Claims on the floor, from an arbiter that several robots share."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(
    needs=("cameras", "navigation"),
    commands=(Command("fleet", ".commands:app", "Add devices and robots", rank=1),),
)
