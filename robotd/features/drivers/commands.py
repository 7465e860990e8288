"""`robotd driver`: make, test and list drivers. None of it needs a daemon."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from robotd.common import files
from robotd.common.errors import SetupError
from robotd.common.schema import printable, suggest
from robotd.config.load import load_config
from robotd.features.drivers.conformance import conform, examples
from robotd.features.drivers.manifest import MANIFEST, load_manifest
from robotd.features.drivers.scaffold import make_driver, skills_of
from robotd.features.drivers.tables import DriverSettings, find, known, load_drivers
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import FAILED, report, say, say_json

app = typer.Typer(help="Make, test and list drivers for other devices.", no_args_is_help=True)


@app.command()
@command
def new(
    folder: Annotated[Path, typer.Argument(readable=False, help="A new folder, which names the driver.")],
    as_json: AsJson = False,
) -> None:
    """Write a driver that works in mock mode."""
    name = make_driver(folder)
    report(
        as_json,
        {"name": name, "folder": str(folder.absolute()), "skills": skills_of(name)},
        f"Wrote driver.toml and driver.py in {folder}. Try it: robotd driver test {folder}",
        "To turn it on, add this to robotd.toml, and restart robotd:",
        f"  [drivers.{name}]",
        f"  source = {json.dumps(str(folder.absolute()), ensure_ascii=False)}",
        "  mock = true",
        f"In the ceiling and in each grant, add {' and '.join(skills_of(name))} to the skills, and:",
        f"  [actuation.drivers.{name}]",
    )


@app.command()
@command
def test(
    driver: Annotated[str, typer.Argument(help="A folder or a name; with --config, a name under drivers.")],
    config: Annotated[
        Path | None, typer.Option(readable=False, help="Take its manifest, Python and config from here.")
    ] = None,
    as_json: AsJson = False,
) -> int:
    """Run a driver in mock mode, and hold it to the contract."""
    logging.disable()  # the findings say it, and nothing is restarted here
    tested, private = _configured(driver, config) if config else (_alone(driver), [])
    findings = conform(tested, private)
    passed = all(it.passed for it in findings)
    if as_json:
        say_json({"ok": passed, "driver": tested.manifest.name, "checks": msgspec.to_builtins(findings)})
    else:
        for it in findings:
            say(f"{'ok  ' if it.passed else 'FAIL'}  {it.check}{f'. {it.detail}' if it.detail else ''}")
        verdict = "keeps the contract in mock mode" if passed else "does not keep the contract"
        say(f"{tested.manifest.name} {tested.manifest.version} {verdict}.")
    return 0 if passed else FAILED


@app.command()
@command
def integrate(
    sdk: Annotated[
        str, typer.Argument(metavar="PATH|URL|PACKAGE", help="The vendor's SDK. It is never run.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(readable=False, help="A new folder, which names the driver.", show_default="SDK_driver"),
    ] = None,
    llm: Annotated[
        bool, typer.Option("--llm", help="Send parts of it to the model in OPENAI_BASE_URL, for a draft.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Read an SDK, and write a driver's scaffold and a report."""
    from robotd.features.drivers.integrate.run import integrate as write

    logging.disable()
    result = write(sdk, out, llm)
    if as_json:
        say_json(msgspec.to_builtins(result))
    else:
        say(f"Read {result.origin}. Transport: {result.transport} ({result.certainty}).")
        if result.fault:
            say(f"No draft was kept. {result.fault}")
        what = "a model's draft" if result.drafted else "a scaffold"
        say(f"Wrote {what} in {result.folder}. Nothing is turned on. Read its REPORT.md next.")
    return 0 if result.ok else FAILED


@app.command("list")
@command
def list_drivers(as_json: AsJson = False) -> None:
    """List the drivers that are shipped or installed. None is run."""
    rows = []
    for name in sorted(known()):
        try:
            manifest = load_manifest(find(name, Path) / MANIFEST)
        except SetupError as error:
            rows.append({"name": name, "version": "", "summary": str(error), "skills": list[str]()})
        else:
            told = {"version": manifest.version, "summary": manifest.summary, "skills": [*manifest.skills]}
            rows.append({"name": name, **told})
    if as_json:
        say_json({"drivers": rows})
        return
    for row in rows:
        say(f"{row['name']} {row['version']}: {row['summary']}")
        say(f"  {', '.join(row['skills']) or 'Its skills come from the manifest that you give it.'}")


def _alone(source: str) -> DriverSettings:
    def locate(key: str, text: str) -> Path:
        return files.resolve(text, ".", key)

    here = locate("The driver", source)
    folder = here if (here / MANIFEST).exists() else find(source, lambda _: here)
    manifest = load_manifest(folder / MANIFEST)
    table = {"source": str(folder), "mock": True, "config": examples(manifest.config, manifest)}
    return load_drivers({manifest.name: table}, locate, "With no --config")[0]


def _configured(name: str, path: Path) -> tuple[DriverSettings, list[str]]:
    """A driver may be tried before it is turned on."""
    config, label = load_config(path), files.describe("config", path)
    tables = files.load(path, dict[str, Any], "config").get("drivers", {})
    if name not in tables:
        hint = suggest(name, tables) if tables else "Add it, or leave --config out."
        raise SetupError(f"{label} has no [drivers.{printable(name)}]. {hint}")
    (driver,) = load_drivers(
        {name: tables[name] | {"enabled": True, "mock": True}},
        lambda key, text: files.resolve(text, Path(config.path).parent, f"{label}: `{key}`"),
        label,
    )
    return driver, [*config.secrets, *config.buses.values()]
