"""`robotd fleet`."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from robotd.common import listening
from robotd.common.errors import UnavailableError
from robotd.common.network import Network
from robotd.features.fleet.arbiter import Arbiter
from robotd.features.fleet.server import Server
from robotd.features.fleet.store import Store
from robotd.terminal.options import TlsCertificate, TlsKey, command
from robotd.terminal.output import FAILED, complain
from robotd.terminal.target import own_folder

app = typer.Typer(help="Let robots share a floor.", no_args_is_help=True)


@app.command()
@command
def serve(
    listen: Annotated[str, typer.Option(help="Its address and port.")] = "127.0.0.1:8905",
    database: Annotated[
        Path | None, typer.Option(help="Its SQLite file.", show_default="~/.local/state/robotd/fleet.db")
    ] = None,
    max_claims: Annotated[int, typer.Option(min=1, max=100_000, help="Live claims in all.")] = 20_000,
    max_per_address: Annotated[int, typer.Option(min=1, help="Live claims from one address.")] = 128,
    tls_certificate: TlsCertificate = None,
    tls_key: TlsKey = None,
    network: Annotated[Network, typer.Option(help="http serves plain HTTP off loopback too.")] = "tls",
) -> int:
    """Run the arbiter, from which robots claim the floor."""
    file = database or own_folder() / "fleet.db"
    with closing(Store(file)) as store:
        wanted = listening.ListenOptions("fleet", listen, tls_certificate, tls_key, network)
        try:
            listener = listening.listen(wanted, file.parent)
        except UnavailableError as error:
            complain(str(error))
            return FAILED
        arbiter = Arbiter(store, max_claims, max_per_address)
        server = Server(arbiter)
        greeting = listener.greeting(f"The arbiter is ready at {listener.url}. Live claims: {len(arbiter)}.")
        asyncio.run(server.run(listener.socket, listener.context, lambda: print(greeting, flush=True)))
    if server.failure:
        complain(server.failure)
    return FAILED if server.failure else 0
