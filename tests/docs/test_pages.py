"""What can be checked of each page with no process."""

import ast
import json
import re
import shlex
import tomllib
from functools import cache
from itertools import pairwise

import pytest
from typer.main import get_command

from docs.generate import parts
from robotd import recipes
from robotd.apps.a2a import allowlist
from robotd.audit.rank import Task
from robotd.body.description_file import load_description
from robotd.cli.app import build
from robotd.common import files
from robotd.envelope.capsule import load_grant
from robotd.features.drivers import manifest as driver
from robotd.features.learning.policies import manifest as policy
from robotd.features.lookups import format as lookup
from sim.demos import SCENARIOS
from tests.docs.kit import PAGES, ROOT, blocks, commands, inline, name_of, programs, tokens

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)
_ROBOTD = re.compile(r"(?:sudo (?:-u \S+ )?|\w+=\S* )*(?:\S*/)?robotd (.*)", re.DOTALL)
# The least that a config holds. An example may leave it out.
_CONFIG = {"robot": "xlerobot", "calibration": "calibration.json", "grant": "grant.toml", "buses": {}}


@cache
def cli():
    return get_command(build())


@cache
def anchors(page):
    found, parsed = re.findall(r'<a id="([^"]+)"', page.read_text(encoding="utf-8")), tokens(page)
    for opening, heading in pairwise(parsed):
        if opening.type == "heading_open":
            slug = re.sub(r"[^\w -]", "", "".join(it.content for it in heading.children))
            slug = slug.lower().replace(" ", "-")
            found.append(f"{slug}-1" if slug in found else slug)
    return found


def links(page):
    targets = [
        it.attrs.get("href") or it.attrs["src"] for it in inline(page) if it.type in ("link_open", "image")
    ]
    for target in targets:
        if not re.match(r"https?:|mailto:", target):
            path, _, anchor = target.partition("#")
            yield target, (page.parent / path).resolve() if path else page, anchor


def descend(words):
    """The command that the first words name, and the words that are left."""
    command = cli()
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    if words and hasattr(command, "commands"):
        assert not words[0][0].islower(), f"There is no command `{words[0]}` there."
    return command, words


def calls_of_robotd(text):
    for words in programs(text):
        if words[:3] == ["sudo", "sh", "-c"]:
            yield from calls_of_robotd(words[3])
        elif found := _ROBOTD.fullmatch(shlex.join(words)):
            yield shlex.split(found[1])


@each_page
def test_every_link_and_anchor_resolves(page):
    dead = [
        target
        for target, path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert dead == []


def test_every_page_can_be_reached_from_the_readme():
    reached, waiting = set(), [ROOT / "README.md"]
    while waiting:
        reached.add(page := waiting.pop())
        waiting += {path for _, path, _ in links(page) if path in PAGES} - reached
    assert [name_of(page) for page in PAGES if page not in reached] == []


def test_getting_started_lists_every_demo():
    text = (ROOT / "docs/getting-started.md").read_text(encoding="utf-8")
    assert [name for name in SCENARIOS if f"| `{name}` |" not in text] == []


@each_page
def test_every_command_parses(page):
    for block in blocks(page, "sh"):
        for words in (it for command in commands(block) for it in calls_of_robotd(command.text)):
            command, rest = descend(words)
            if not {"--help", "--help-all", "--version"} & set(rest):
                command.make_context(" ".join(words), rest)


@each_page
def test_every_command_and_option_named_in_the_text_exists(page):
    for code in (it.content for it in inline(page) if it.type == "code_inline"):
        # What ends in a version is the text that a signature begins with.
        if found := re.fullmatch(r"(?:sudo )?robotd ([a-z].*)(?<! v1)", code):
            command, rest = descend(found[1].split())
            known = {"--help", *(name for it in command.params for name in (*it.opts, *it.secondary_opts))}
            assert set(re.findall(r"--[a-z][a-z-]*", " ".join(rest))) <= known, code


@each_page
def test_python_compiles_and_its_imports_of_robotd_resolve(page):
    for block in blocks(page, "python"):
        for node in ast.walk(ast.parse(block.text, f"{page.name}:{block.line}")):
            if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "robotd":
                exec(ast.unparse(node), {})


@each_page
def test_json_parses(page):
    for block in blocks(page, "json"):
        json.loads(block.text)


@each_page
def test_every_toml_example_loads(page, tmp_path):
    """Of a config, only the keys, types and bounds are checked, since the files that it names are absent."""
    for block in blocks(page, "toml"):
        document, path = tomllib.loads(block.text), tmp_path / policy.MANIFEST
        path.write_text(block.text, encoding="utf-8")
        label = f"{page.name}:{block.line}"
        match document:
            case {"actuation": _} | {"budget": _}:
                load_grant(path)
            case {"steps": _}:
                recipes.parse(block.text, label)
            case {"request": _}:
                lookup.parse(block.text, label)
            case {"skills": _}:
                driver.load_manifest(path)
            case {"model": _}:
                policy.load_manifest(tmp_path)
            case {"goals": _}:
                files.load(path, Task, label)
            case {"callers": _}:
                allowlist.load(path)
            case {"name": _, "arms": _}:
                load_description(str(path), {}, tmp_path, source=label)
            case _:
                check_config(_CONFIG | document, label)


def check_config(document, label):
    for shape in parts.settings().values():
        own = {key: document.pop(key) for key in shape.__struct_fields__ if key in document}
        files.convert(own, shape, label)
    assert not document, f"{label} has keys that robotd.toml lacks."
