"""The options that commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from robotd.client import Client
from robotd.client.results import Json
from robotd.common.network import Network
from robotd.terminal import remote
from robotd.terminal.target import Options

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, for scripts.")]
# `readable=False` leaves an unreadable file to the command, so that it cannot get in the way of a stop.
Config = Annotated[Path, typer.Option("--config", "-c", readable=False, help="The robot's robotd.toml.")]
TlsCertificate = Annotated[
    Path | None,
    typer.Option(help="Serve TLS with this PEM certificate.", show_default="off loopback, its own"),
]
TlsKey = Annotated[Path | None, typer.Option(help="That certificate's key.")]


def _where(kind: Any, text: str, *names: str, envvar: str | None = None) -> Any:
    option = typer.Option(*names, envvar=envvar, readable=False, help=text, rich_help_panel="Which daemon")
    return Annotated[kind | None, option]


_OPTIONS = {
    "url": _where(str, "Its address, else the config's.", "--url", envvar="ROBOTD_URL"),
    "token_file": _where(Path, "A file with a token; or set ROBOTD_TOKEN."),
    "state_dir": _where(Path, "The folder with its operator.token."),
    "config": _where(Path, "Its robotd.toml.", "--config", "-c"),
    "fingerprint": _where(str, "Of its TLS certificate, to pin.", envvar="ROBOTD_FINGERPRINT"),
    "key_file": _where(Path, "The key that the token is bound to.", envvar="ROBOTD_KEY_FILE"),
    "network": _where(Network, "http lets the token go to an http:// address; or set ROBOTD_NETWORK."),
}


def remotely(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command one flag for each field of `Options`, in place of its parameter `options`."""

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        options = Options(**{name: given.pop(name) for name in _OPTIONS})
        command(options=options, **given)

    parameters = [it for it in inspect.signature(command).parameters.values() if it.name != "options"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]
    gathering.__dict__["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {it.name: it.annotation for it in parameters}
    return gathering


def ask(
    options: Options, as_json: bool, question: Callable[[Client], Json], show: Callable[[Json], None]
) -> NoReturn:
    raise typer.Exit(remote.run(options, as_json, question, show))
