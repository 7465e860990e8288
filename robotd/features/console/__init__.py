"""The owner's web console, and signing in to it."""

from robotd.common.features import Command, Manifest

MANIFEST = Manifest(commands=(Command("pair", "commands:pair", "Find it and sign in"),))
