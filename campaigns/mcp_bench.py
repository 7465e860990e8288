"""What MCP adds to a call: the official client through `robotd mcp`, in turns with the Python client alone.

The added time includes the MCP client's own. Both reach one real daemon on emulated servos.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import mcp

from campaigns.harness.bridges import door, mcp_over_http, mcp_over_stdio
from robotd.client import Client
from sim.harness.daemon import running

TARGET_MS = 10.0
_CALLS: dict[str, dict[str, Any]] = {
    "read_joints": {"arm": "left"},
    "move_head": {"pan": 9, "tilt": 0, "dry_run": True},
}
_WARM_UP = 20
_PAUSE_S = 0.005  # keeps two calls a round under the daemon's 300 requests a second


async def _medians_ms(direct: Client, bridged: mcp.Client, skill: str, rounds: int) -> tuple[float, float]:
    alone, through = [], []
    for _ in range(_WARM_UP + rounds):
        await asyncio.sleep(_PAUSE_S)
        began_s = time.perf_counter()
        expected = direct.call(skill, **_CALLS[skill])
        alone.append(time.perf_counter() - began_s)
        await asyncio.sleep(_PAUSE_S)
        began_s = time.perf_counter()
        result = await bridged.call_tool(skill, _CALLS[skill])
        through.append(time.perf_counter() - began_s)
        if result.is_error or result.structured_content.keys() != expected.keys():
            sys.exit(f"{skill} gave {result.structured_content}, and alone {expected}.")
    return 1000 * statistics.median(alone[_WARM_UP:]), 1000 * statistics.median(through[_WARM_UP:])


async def _compare(url: str, door_url: str, token: str, rounds: int) -> float:
    """The most that was added."""
    worst_ms = 0.0
    print(f"{'median of ' + str(rounds):28}{'alone':>10}{'MCP':>10}{'added':>10}{'ratio':>8}")
    with Client(url, token) as direct:
        for name, client in (("stdio", mcp_over_stdio(url, token)), ("HTTP", mcp_over_http(door_url, token))):
            async with client as bridged:
                await bridged.list_tools()
                for skill in _CALLS:
                    alone_ms, through_ms = await _medians_ms(direct, bridged, skill, rounds)
                    times = "".join(f"{ms:7.2f} ms" for ms in (alone_ms, through_ms, through_ms - alone_ms))
                    print(f"{name:8}{skill:20}{times}{through_ms / alone_ms:7.1f}x")
                    worst_ms = max(worst_ms, through_ms - alone_ms)
    return worst_ms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    rounds = max(1, parser.parse_args().rounds)
    with (
        tempfile.TemporaryDirectory() as name,
        running(Path(name), {"physics": False}) as daemon,
        door(Path(name), "mcp", daemon.url) as served,
    ):
        token = daemon.client.issue_token("bench", "tabletop", 3600).token
        worst_ms = asyncio.run(_compare(daemon.url, served.url, token, rounds))
    print(f"MCP adds at most {worst_ms:.2f} ms. The target is {TARGET_MS:g} ms.")
    return int(worst_ms > TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
