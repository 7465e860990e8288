"""The options that commands share, and the decorators that make a command of a function."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from robotd.client.results import Json
from robotd.common.errors import SetupError
from robotd.common.network import Network
from robotd.terminal import remote
from robotd.terminal.output import BAD_SETUP, report_failure
from robotd.terminal.setup_errors import guarded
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
_FLAGS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=it) for name, it in _OPTIONS.items()
]
_JSON_FLAG = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=AsJson)

_Command = Callable[..., None]


def command(work: Callable[..., int | None]) -> _Command:
    """For a function that returns its exit code, or raises SetupError.

    A parameter `options` becomes one flag for each field of `Options`.
    """
    parameters = dict(signature(work).parameters)
    flags = _FLAGS if parameters.pop("options", None) else []

    @wraps(work)
    def run(**given: Any) -> None:
        if flags:
            given["options"] = _take_options(given)
        # A group's callback must return for its subcommand to run.
        if code := guarded(partial(work, **given), given.get("as_json", False)):
            raise typer.Exit(code)

    return _with_parameters(run, [*parameters.values(), *flags])


def asks(show: Callable[[Json], None]) -> Callable[[Callable[..., Json]], _Command]:
    """For a function that takes a client first, and returns the reply that `show` or `--json` prints."""

    def decorate(question: Callable[..., Json]) -> _Command:
        _client, *parameters = signature(question).parameters.values()

        @wraps(question)
        def run(as_json: bool, **given: Any) -> NoReturn:
            options = _take_options(given)
            raise typer.Exit(remote.run(options, as_json, partial(question, **given), show))

        return _with_parameters(run, [*parameters, _JSON_FLAG, *_FLAGS])

    return decorate


@contextmanager
def failing(code: str, as_json: bool, status: int = BAD_SETUP) -> Iterator[None]:
    """Ends the command on a SetupError, which is reported under a code of the command's own."""
    try:
        yield
    except SetupError as error:
        report_failure(code, str(error), as_json)
        raise typer.Exit(status) from None


def _take_options(given: dict[str, Any]) -> Options:
    return Options(**{name: given.pop(name) for name in _OPTIONS})


def _with_parameters(run: _Command, parameters: list[Parameter]) -> _Command:
    """Typer reads a command's flags from these."""
    run.__dict__["__signature__"] = Signature(parameters)
    run.__annotations__ = {it.name: it.annotation for it in parameters}
    return run
