"""The MCP and A2A doors as real processes, and the official MCP client of one."""

import os
import re
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
import mcp
from mcp.client.streamable_http import streamable_http_client

from robotd.common.processes import IMPORT_ROOT
from sim.errors import SimError
from sim.harness.daemon import end_with_parent, wait_for

ROBOTD = (sys.executable, "-m", "robotd")


class Door(NamedTuple):
    """`key` is the thumbprint of an A2A door's."""

    url: str
    key: str | None
    process: subprocess.Popen[bytes]
    log: Path


@contextmanager
def door(folder: Path, kind: str, daemon_url: str, *options: str | Path) -> Iterator[Door]:
    """`robotd mcp` or `robotd a2a` on a free port. Raises SimError at the end if it logged a traceback."""
    folder.mkdir(parents=True, exist_ok=True)
    log, command = folder / f"{kind}.log", [*ROBOTD, kind, "--listen", "127.0.0.1:0", "--url", daemon_url]
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, *options],
            cwd=IMPORT_ROOT,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            preexec_fn=end_with_parent,
        )

    def greeting() -> re.Match[str] | None:
        if process.poll() is not None:
            raise SimError(f"robotd {kind} ended with status {process.returncode}. {log.read_text()}")
        return re.search(r"is open at ([^\s,]+)(?:, with the key (\S+))?\n", log.read_text())

    with process:
        try:
            said = wait_for(f"robotd {kind} to open", greeting, 60)
            yield Door(said[1], said[2], process, log)
            process.terminate()
            process.wait(20)
        finally:
            process.kill()
    if "Traceback" in log.read_text():
        raise SimError(f"robotd {kind} failed: {log.read_text()}")


def write_allowlist(path: Path, callers: Mapping[str, str], terms: str = "") -> Path:
    lines = ["[session]", terms, "[callers]", *(f'{name} = "{key}"' for name, key in callers.items())]
    path.with_suffix(".new").write_text("\n".join(lines) + "\n")
    return path.with_suffix(".new").replace(path)


@contextmanager
def a2a_door(
    folder: Path, daemon_url: str, token: str, allowlist: Path, *options: str | Path
) -> Iterator[Door]:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "a2a.token").write_text(token)
    files = (
        "--allowlist",
        allowlist,
        "--token-file",
        folder / "a2a.token",
        "--card-key",
        folder / "card.key",
    )
    with door(folder, "a2a", daemon_url, *files, *options) as opened:
        yield opened


@asynccontextmanager
async def mcp_over_http(url: str, token: str | None, **options: Any) -> AsyncIterator[mcp.Client]:
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


def mcp_over_stdio(daemon_url: str, token: str, **options: Any) -> mcp.Client:
    environment = {**os.environ, "ROBOTD_URL": daemon_url, "ROBOTD_TOKEN": token}
    command = mcp.StdioServerParameters(
        command=ROBOTD[0], args=[*ROBOTD[1:], "mcp"], env=environment, cwd=IMPORT_ROOT
    )
    return mcp.Client(command, **options)
