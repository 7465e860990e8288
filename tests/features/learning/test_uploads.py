"""LeRobot uploads a recording or a trained policy, publicly, unless a flag says not to."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PAGES = [path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    ("program", "flag"),
    [("lerobot-record", "--dataset.push_to_hub=false"), ("lerobot-train", "--policy.push_to_hub=false")],
)
def test_someone_who_follows_the_docs_publishes_no_video_of_their_home(program, flag):
    commands = re.findall(rf"(?m)^{program} .*", "\n".join(PAGES).replace("\\\n", ""))
    assert commands and all(flag in command.split() for command in commands)
    assert all(flag in page for page in PAGES if program in page)
