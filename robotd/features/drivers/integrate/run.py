"""`robotd driver integrate`. It writes three files in one new folder, and changes no config."""

import re
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec import Struct

from robotd.common import files
from robotd.common.chat_model import Endpoint, configured
from robotd.common.errors import SetupError, os_errors
from robotd.common.schema import printable
from robotd.features.drivers import sandbox
from robotd.features.drivers.integrate import report
from robotd.features.drivers.integrate.draft import draft, excerpts
from robotd.features.drivers.integrate.operations import snake, survey
from robotd.features.drivers.integrate.scaffold import actions, scaffold
from robotd.features.drivers.integrate.sdk import read_sdk
from robotd.features.drivers.integrate.transports import UNKNOWN, certainty, infer
from robotd.gateway.catalog import built_in

_NAME = re.compile(r"(?!check(_|$))[a-z][a-z0-9_]{0,23}")  # short, since its skills' names hold it


class Result(Struct, frozen=True):
    """`fault` is why a draft that was asked for is not there."""

    ok: bool
    name: str
    folder: str
    origin: str
    transport: str
    certainty: str
    drafted: bool
    fault: str | None


def integrate(source: str, out: Path | None, llm: bool) -> Result:
    """Raises SetupError, and overwrites nothing."""
    endpoint = _endpoint() if llm else None
    sdk = read_sdk(source)
    folder = (out or Path(f"{_name_from(sdk.title)}_driver")).absolute()
    name = folder.name.replace("-", "_").removesuffix("_driver")
    if not _NAME.fullmatch(name) or built_in().get(f"read_{name}"):
        raise SetupError(
            f'"{printable(name)}" cannot name a driver. Give --out a folder named by up to 24 lower-case '
            "letters, digits and underscores, and unlike robotd's own skills."
        )
    candidates, (operations, unparsed) = infer(sdk.texts), survey(sdk.texts)
    transport = candidates[0].transport if candidates else UNKNOWN
    chosen = {skill: it for skill, it in actions(name, operations).items() if not built_in().get(skill)}
    written = scaffold(name, transport, chosen)
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise SetupError(f"{printable(str(folder), 400)} is not empty. Give --out a new folder.")
    _write(folder, written)
    drafted, sent = None, excerpts(sdk.texts, operations)
    if endpoint:
        told = {"transport": transport.name, "operations": [it.signature for it in operations[:100]]}
        drafted = draft(endpoint, name, written, told | {"files": sent})
        _write(folder, dict(drafted.files))
    lines = (
        f"# {name}\n",
        *report.findings(sdk, candidates, operations, unparsed),
        *report.authorship(chosen, drafted, [*sent]),
        *report.next_steps(name, folder),
    )
    _write(folder, {report.REPORT: "\n".join(lines) + "\n"})
    fault = drafted.fault if drafted else None
    sure = certainty(candidates)
    return Result(not fault, name, str(folder), sdk.origin, transport.name, sure, llm and not fault, fault)


def _endpoint() -> Endpoint:
    if not (settings := configured()):
        raise SetupError("--llm needs a model. Set OPENAI_BASE_URL and OPENAI_MODEL, or leave --llm out.")
    if not sandbox.available():
        raise SetupError(
            "A model's draft runs only in a sandbox, which needs Linux 6.2 with Landlock, on x86-64 or "
            "arm64. "
            "Nothing was sent or written. Use such a machine, or leave --llm out."
        )
    return Endpoint(settings)


def _name_from(title: str) -> str:
    name = snake(re.split(r"-\d|\.", title)[0])[:24].rstrip("_")
    return name if _NAME.fullmatch(name) else "device"


def _write(folder: Path, texts: dict[str, str]) -> None:
    with _writing(folder):
        for path, text in texts.items():
            files.write_atomic(folder / path, text.encode(errors="replace"), 0o644)


def _writing(folder: Path) -> AbstractContextManager[None]:
    return os_errors(f"{printable(str(folder), 400)} cannot be written", "Give --out another folder.")
