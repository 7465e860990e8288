"""Asking the person at the terminal whether a policy has succeeded."""

import asyncio
import sys
import termios

from robotd.authority.approvals import WAIT_S
from robotd.common.schema import printable

_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}


async def ask_at_terminal(question: str) -> bool | None:
    """None if nobody answers. What was typed before the question is no answer to it."""
    loop, typed = asyncio.get_running_loop(), asyncio.Queue[str]()
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    loop.add_reader(sys.stdin, lambda: typed.put_nowait(sys.stdin.readline()))
    try:
        while True:
            print(f"{printable(question, 600)} [y/n] ", end="", file=sys.stderr, flush=True)
            line = await asyncio.wait_for(typed.get(), WAIT_S)
            if not line or line.strip().lower() in _ANSWERS:
                return _ANSWERS.get(line.strip().lower())
    except TimeoutError:
        return None
    finally:
        loop.remove_reader(sys.stdin)
