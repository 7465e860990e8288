"""`robotd driver new`: a driver that works in mock mode, to be written over."""

import re
from pathlib import Path

from robotd.common.errors import SetupError
from robotd.common.schema import Mismatch, printable
from robotd.features.drivers.manifest import CODE, MANIFEST, check_name
from robotd.gateway.catalog import built_in

_TEMPLATE = Path(__file__).with_name("template")


def skills_of(name: str) -> list[str]:
    return [f"read_{name}", f"set_{name}"]


def make_driver(folder: Path) -> str:
    """The driver is called as its folder is. Raises SetupError, and overwrites nothing."""
    name, shown = folder.absolute().name.replace("-", "_"), printable(str(folder), 400)
    try:
        check_name(name, "The folder's name")
        for skill in skills_of(name):
            check_name(skill, "A skill named after the folder")
            if built_in().get(skill):
                raise Mismatch(f"robotd has a skill {skill} of its own. Choose another name.")
    except Mismatch as error:
        raise SetupError(str(error)) from None
    words = {"gadget": name, "Gadget": f"{name.title().replace('_', '')}Driver"}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SetupError(f"{shown} is not empty. Choose another name.")
        for file in (MANIFEST, CODE):
            text = re.sub("[Gg]adget", lambda found: words[found[0]], (_TEMPLATE / file).read_text())
            (folder / file).write_text(text)
    except OSError as error:
        raise SetupError(f"{shown} cannot be written: {error.strerror}. Choose another place.") from None
    return name
