"""The list of generated pages."""

from pathlib import Path

from docs.generate import api, codes, commands, config

FOLDER = Path(__file__).parents[1] / "reference"
PAGES = {
    "skills.md": api.skills,
    "routes.md": api.routes,
    "codes.md": codes.page,
    "config.md": config.page,
    "commands.md": commands.page,
}
_NOTICE = "<!-- Written by `make docs`. Change the code or docs/generate/, and not this file. -->"


def render(name: str) -> str:
    return "\n\n".join([_NOTICE, *PAGES[name]()]) + "\n"
