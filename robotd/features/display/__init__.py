"""The robot's own touchscreen."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(
    needs=("cameras", "voice"), commands=(Command("kiosk", ".commands:kiosk", "Run the daemon"),)
)
