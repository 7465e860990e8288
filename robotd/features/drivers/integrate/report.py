"""REPORT.md. Whatever came from the SDK or a model stands in code spans, where it cannot pass for ours."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from robotd.common.schema import printable
from robotd.features.drivers.integrate.draft import Draft
from robotd.features.drivers.integrate.operations import Operation
from robotd.features.drivers.integrate.sdk import Sdk
from robotd.features.drivers.integrate.transports import Candidate, certainty

REPORT = "REPORT.md"
_ROLES = {"stop": "Stops", "open": "Opens", "close": "Closes", "actuate": "Acts", "sense": "Reads"}
_SHIPPED = {"lerobot": "lerobot", "mcp": "mcp_device"}


def findings(
    sdk: Sdk, candidates: list[Candidate], operations: Sequence[Operation], unparsed: Sequence[str]
) -> Iterator[str]:
    yield f"Source: {_quoted(sdk.origin)}. Files read: {len(sdk.texts)}. None of them was run."
    if sdk.passed_over:
        yield f"Passed over, as links or as too large: {sdk.passed_over}."
    if unparsed:
        yield f"Python files that do not parse: {len(unparsed)}, such as {_quoted(unparsed[0])}."
    best = candidates[0].transport.name if candidates else "unknown"
    yield f"\n## Transport: {best} ({certainty(candidates)})\n"
    if best in _SHIPPED:
        yield f"You may need no code: robotd ships the driver `{_SHIPPED[best]}`.\n"
    yield "| Transport | Score | Evidence | Where |\n|---|---|---|---|"
    for candidate in candidates[:5]:
        for it in candidate.evidence[:4]:
            name, place = candidate.transport.name, _place(it.path, it.line)
            yield f"| {name} | {candidate.score} | {it.sign} | {place} |"
    yield "\n## Operations\n\nSorted by their names alone, so check each against the device's manual.\n"
    if not any(it.role == "stop" for it in operations):
        yield "**Nothing in it is named like a stop.** Find out how the device stops before you move it.\n"
    yield "| It seems that it | Operation | Where |\n|---|---|---|"
    for role, word in _ROLES.items():
        for operation in [it for it in operations if it.role == role][:12]:
            yield f"| {word} | {_quoted(operation.signature)} | {_place(operation.path, operation.line)} |"


def authorship(chosen: Mapping[str, Operation], draft: Draft | None, sent: Sequence[str]) -> Iterator[str]:
    yield "\n## The driver\n"
    if draft and not draft.fault:
        yield "**A model wrote both files, from a stranger's text.** Read every line, and every limit."
        yield "Its mock passed `robotd driver test` in a sandbox. The rest of it has never run.\n"
    else:
        yield "It is a scaffold: its mock works, and it refuses to open a real device.\n"
        yield from (f"- `{skill}` stands for {_quoted(it.signature)}." for skill, it in chosen.items())
    if draft:
        yield f"\nThe model was sent the operations' names, and text from: {', '.join(map(_quoted, sent))}."
        if draft.dropped:
            yield f"These files of the model's were not written: {', '.join(map(_quoted, draft.dropped))}."
        if draft.fault:
            yield f"No draft was kept: {_quoted(draft.fault)}"


def next_steps(name: str, folder: Path) -> Iterator[str]:
    yield "\n## Turning it on\n"
    yield "1. Finish or check driver.py, `stop` first. Set each limit in driver.toml from the manual."
    yield "2. Run `robotd driver test` on this folder."
    yield f"3. In the ceiling and in each grant, name its skills and add `[actuation.drivers.{name}]`."
    yield "4. Add this to robotd.toml, and restart robotd. Remove `mock` last, with a hand on the power.\n"
    source = json.dumps(str(folder), ensure_ascii=False)
    yield f"```toml\n[drivers.{name}]\nsource = {source}\nmock = true\n```"


def _place(path: str, line: int) -> str:
    return _quoted(f"{path}:{line}")


def _quoted(text: str) -> str:
    return "`{}`".format(printable(text, 600).replace("`", "'").replace("|", "/"))
