"""A process that writes to the store without pause, and prints each thing once it is acknowledged."""

import asyncio
import os
import resource
import sys
import traceback
from pathlib import Path

from robotd.authority.budgets import MOTION
from tests.authority.desk import CEILING, Desk, budgeted, refused


async def write(desk, spender):
    async def spend():
        while True:
            (await desk.budgets.charge(spender, MOTION)).close()
            os.write(1, b"spent -\n")

    async def lend():
        while True:
            kept = await desk.tokens.issue(desk.operator, "brief", budgeted(), 600)
            os.write(1, f"issued {kept.id}\n".encode())
            await desk.tokens.revoke(desk.operator, kept.id)
            os.write(1, f"revoked {kept.id}\n".encode())

    await asyncio.gather(spend(), spend(), lend())


def fill_the_disk(desk, spender):
    victim = desk.issue()
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
    for attempt in (
        lambda: desk.revoke(victim.id),
        lambda: desk.charge(spender, MOTION),
        lambda: desk.issue(CEILING),
        lambda: desk.run(desk.rotate_operator()),
    ):
        with refused("authority.unsaved"):
            attempt()
    with refused("token.revoked"):
        desk.who(victim.token)
    assert desk.store.failure
    desk.charge(desk.operator, MOTION).close()
    resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    desk.charge(spender, MOTION).close()
    os.write(1, f"revoked {victim.id}\n".encode())


if __name__ == "__main__":
    job, folder, token = sys.argv[1:]
    # One fork for each line read, since importing takes longer than everything else.
    for _ in sys.stdin:
        if child := os.fork():
            os.waitpid(child, 0)
            os.write(1, b"ended -\n")
            continue
        try:
            os.write(1, f"pid {os.getpid()}\n".encode())
            desk = Desk(Path(folder))
            spender = desk.who(token)
            fill_the_disk(desk, spender) if job == "fill" else asyncio.run(write(desk, spender))
        except BaseException:
            traceback.print_exc()
        os._exit(0)
