"""The owner's web console, and signing in to it."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(
    needs=("cameras", "navigation"), commands=(Command("pair", ".commands:pair", "Find it and sign in"),)
)
