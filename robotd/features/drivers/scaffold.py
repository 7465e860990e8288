"""`robotd driver new`: a driver that works in mock mode, to be written over."""

import re
from pathlib import Path

from robotd.common.errors import SetupError, os_errors
from robotd.common.schema import printable
from robotd.features.drivers.manifest import CODE, MANIFEST, check_name
from robotd.gateway.catalog import built_in

_TEMPLATE = Path(__file__).with_name("template")


def skills_of(name: str) -> list[str]:
    return [f"read_{name}", f"set_{name}"]


def make_driver(folder: Path) -> str:
    """The driver is called as its folder is. Raises SetupError, and overwrites nothing."""
    name, shown = folder.absolute().name.replace("-", "_"), printable(str(folder), 400)
    check_name(name, "The folder's name")
    for skill in skills_of(name):
        check_name(skill, "A skill named after the folder")
        if built_in().get(skill):
            raise SetupError(f"robotd has a skill {skill} of its own. Choose another name.")
    words = {"gadget": name, "Gadget": f"{name.title().replace('_', '')}Driver"}
    with os_errors(f"{shown} cannot be written", "Choose another place."):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SetupError(f"{shown} is not empty. Choose another name.")
        for file in (MANIFEST, CODE):
            text = re.sub("[Gg]adget", lambda found: words[found[0]], (_TEMPLATE / file).read_text())
            (folder / file).write_text(text)
    return name
