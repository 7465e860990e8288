"""`robotd grant` and `robotd tls`. Neither needs a daemon."""

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.common.tls import certificate_fingerprint, make_certificate
from robotd.config.load import load_config
from robotd.envelope import explain as words
from robotd.envelope.capsule import load_grant, to_capsule
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.ready import READY_GRANTS, ready_grant
from robotd.setup.home import give_to_folders_owner
from robotd.terminal.options import AsJson, Config, command
from robotd.terminal.output import complain, report, say, say_json

if TYPE_CHECKING:
    from robotd.dispatch.registry import Registry

grant = typer.Typer(help="Read a grant before you hand it out.", no_args_is_help=True)
tls = typer.Typer(help="Encrypt what callers send.", no_args_is_help=True)


@grant.command()
@command
def explain(
    name: Annotated[
        str, typer.Argument(metavar="GRANT", help="observer, tabletop, household, teleop, or a file.")
    ],
    config: Annotated[
        Path | None, typer.Option("--config", "-c", readable=False, help="Cut it to this robot's ceiling.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say in words what a grant allows."""
    from robotd.gateway.catalog import Catalog

    catalog = Catalog(load_config(config)) if config else None
    found = _load(name, catalog.survey()[0] if catalog else None)
    if catalog:
        catalog.check_grant(found)
        found = intersect(found, catalog.fixed.canonical(catalog.config.grant))
    lines = words.explain(found)
    value = {"name": found.name, "allows": lines, "grant": to_capsule(found)}
    report(as_json, value, f'Grant "{found.name}":', *(f"  {line}" for line in lines))


@tls.command()
@command
def init(
    path: Config,
    names: Annotated[
        list[str] | None, typer.Option("--name", help="Another name or address of the robot; repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Make a self-signed certificate, and print its fingerprint."""
    config = load_config(path)
    # The certificate is not kept in the private state folder, since other users' commands pin it.
    usual = Path(config.path).with_name("tls.crt"), Path(config.state_dir) / "tls.key"
    certificate, key = map(Path, config.tls or usual)
    made = make_certificate(certificate, key, [*(names or ()), config.host, *config.allowed_hosts])
    for file in (certificate, key):
        give_to_folders_owner(file)
    if as_json:
        say_json({"fingerprint": made, "certificate": str(certificate), "key": str(key)})
        return
    say(f"Made {certificate} and {key}. Callers pin this fingerprint:")
    say(f"  {made}")
    say("Restart robotd to use it." if config.tls else f"Put these at the top of {path}, and restart robotd:")
    for name, file in () if config.tls else (("tls_certificate", certificate), ("tls_key", key)):
        say(f"  {name} = {json.dumps(str(file), ensure_ascii=False)}")


@tls.command()
@command
def fingerprint(path: Config, as_json: AsJson = False) -> None:
    """Print the fingerprint for callers to pin."""
    config = load_config(path)
    if (pair := config.tls) is None:
        raise SetupError(f"{path} has no `tls_certificate`. Make one with `robotd tls init`.")
    if config.makes_tls and not os.path.exists(pair[0]):  # noqa: PTH110 - its folder may be closed
        raise SetupError(f"{pair[0]} cannot be read. Start robotd once, which makes it, or use sudo.")
    pin = certificate_fingerprint(Path(pair[0]))
    report(as_json, {"fingerprint": pin}, pin)


def grant_to_send(name: str) -> str | Json:
    """A ready grant goes by its name. Raises SetupError."""
    return name if name in READY_GRANTS else to_capsule(_load(name))


def _load(name: str, skills: "Registry | None" = None) -> Grant:
    from robotd.gateway.catalog import built_in, unknown_skills

    is_file = name not in READY_GRANTS and (os.path.lexists(name) or "." in name or "/" in name)
    found = load_grant(name) if is_file else ready_grant(name)
    # Only a config says which skills the drivers have.
    for warning in unknown_skills(skills or built_in(), found if skills or not found.drivers else None):
        complain(
            f"Warning: {warning}" + (" If you have added that skill, all is well." if not skills else "")
        )
    return built_in().canonical(found)
