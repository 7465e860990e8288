"""`robotd discover`: the robots that announce themselves on this network. Anyone can announce anything."""

import asyncio
import ipaddress
from typing import Annotated, Any

import typer

from robotd.common.errors import SetupError
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import FAILED, complain, say, say_json

SERVICE = "_robotd._tcp.local."
_MOST_ROBOTS = 256
_RESOLVE_MS = 1500


@command
def discover(
    wait: Annotated[float, typer.Option(help="Seconds to listen.")] = 2.0,
    interface: Annotated[str | None, typer.Option(help="Ask only from this address of ours.")] = None,
    as_json: AsJson = False,
) -> int:
    """Find the robots on this network."""
    if not 0 < wait <= 60:
        raise SetupError("--wait takes more than 0 and at most 60 seconds.")
    try:
        robots = asyncio.run(_browse(wait, interface and str(ipaddress.ip_address(interface))))
    except ImportError:
        raise SetupError("This needs zeroconf. Install robotd with its `discover` extra.") from None
    except (OSError, RuntimeError, ValueError) as error:
        raise SetupError(
            f"Cannot listen for mDNS: {error}. Join a network, or give --interface an address of "
            "this computer."
        ) from None
    if as_json:
        say_json({"robots": robots})
    elif not robots:
        complain("No robot answered. Check that it is on, and on this network, or try a longer --wait.")
    else:
        for robot in robots:
            say(f"{robot['host']}:{robot['port']}  {' '.join(robot['addresses'])}  {robot['name']}")
    return 0 if robots else FAILED


async def _browse(wait_s: float, interface: str | None) -> list[dict[str, Any]]:
    from zeroconf import BadTypeInNameException, InterfaceChoice, ServiceStateChange
    from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

    names: set[str] = set()

    def changed(name: str, state_change: ServiceStateChange, **_: object) -> None:
        if state_change is ServiceStateChange.Removed:
            names.discard(name)
        elif len(names) < _MOST_ROBOTS:
            names.add(name)

    async def resolve(name: str) -> dict[str, Any] | None:
        try:
            info = await mdns.async_get_service_info(SERVICE, name, _RESOLVE_MS)
        except BadTypeInNameException:
            return None
        if info is None:
            return None
        return {
            "name": name.removesuffix(f".{SERVICE}"),
            "host": (info.server or "").rstrip("."),
            "port": info.port,
            "addresses": info.parsed_addresses(),
        }

    async with AsyncZeroconf(interfaces=[interface] if interface else InterfaceChoice.All) as mdns:
        async with AsyncServiceBrowser(mdns.zeroconf, SERVICE, handlers=[changed]):
            await asyncio.sleep(wait_s)
        return [robot for robot in await asyncio.gather(*map(resolve, sorted(names))) if robot]
