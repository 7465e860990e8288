"""SIGKILL the daemon while callers keep it writing, and look for everything that it had acknowledged.

Each round kills the gateway, and every fourth all three processes. A kill spares the kernel's cache, so this
shows the order of writes and replies. Power cuts are in the trail's and the store's own tests.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.keys import load_public_key
from robotd.client import Client, Issued, NotAllowed, RobotError, Unreachable
from robotd.trail import events as ev
from sim.errors import SimError
from sim.harness.daemon import Daemon, running, wait_for
from sim.harness.files import capsule

_METERED = capsule() | {"budget": {"max_commands": 10**6, "wall_clock_secs": 10**6}}
_ROUND_S = 0.25


@dataclass
class Ledger:
    """What callers were told, by token id. `in_flight` counts the requests that a kill cut off."""

    issued: dict[str, str] = field(default_factory=dict)
    revoked: set[str] = field(default_factory=set)
    outcomes: Counter[str] = field(default_factory=Counter)
    in_flight: int = 0
    losses: list[str] = field(default_factory=list)


def run(folder: Path, rounds: int, seed: int) -> Ledger:
    ledger, chance = Ledger(), random.Random(seed)
    with running(folder, {"physics": False}) as daemon:
        spenders = [daemon.client.issue_token(arm, _METERED, 86400) for arm in ("left", "right")]
        for number in range(1, rounds + 1):
            before, pids = len(ledger.issued), daemon.pids()
            victims = [pids["gateway"]] if number % 4 else list(pids.values())
            _round(daemon, ledger, spenders, victims, chance.uniform(0, _ROUND_S))
            if number % 4:
                wait_for("a new gateway", partial(_replaced, daemon, pids["gateway"]), 60)
            else:
                wait_for("a new daemon", partial(_restarted, daemon), 60)
            _audit(daemon, ledger, list(ledger.issued)[before:], number)
            daemon.recover(60)
    _audit_trail(daemon.state_dir, ledger)
    return ledger


def _replaced(daemon: Daemon, gateway: int) -> bool:
    return daemon.pids()["gateway"] != gateway


def _restarted(daemon: Daemon) -> bool:
    """robotd refuses to start while a port is still open elsewhere, and systemd would try again."""
    daemon.end()
    try:
        daemon.start()
    except SimError as error:
        if "already in use" not in str(error).splitlines()[-1]:
            raise
        return False
    return True


def _round(daemon: Daemon, ledger: Ledger, spenders: list[Issued], victims: list[int], wait_s: float) -> None:
    killed, spent = threading.Event(), threading.Event()

    def lend(robot: Client) -> None:
        issued = robot.issue_token("passing", "observer", 86400)
        ledger.issued[issued.id] = issued.token
        robot.revoke_token(issued.id)
        ledger.revoked.add(issued.id)
        # Only the last 256 to end are remembered, and a round must not outrun that.
        time.sleep(0.01)

    def spend(id: str, arm: str, robot: Client) -> None:
        if robot.set_gripper(50, arm=arm).outcome == "reached":
            ledger.outcomes[id] += 1
            spent.set()

    def work(token: str, step: Callable[[Client], None]) -> None:
        with Client(daemon.url, token) as robot:
            while not killed.is_set():
                try:
                    step(robot)
                except Unreachable as error:
                    ledger.in_flight += error.code == "client.disconnected"
                    return

    arms = zip(spenders, ("left", "right"), strict=True)
    threads = [threading.Thread(target=work, args=(it.token, partial(spend, it.id, arm))) for it, arm in arms]
    lenders = [threading.Thread(target=work, args=(daemon.token, lend)) for _ in range(2)]
    for thread in threads:
        thread.start()
    spent.wait(10)
    for thread in lenders:
        thread.start()
    time.sleep(0.03 + wait_s)
    killed.set()
    for pid in victims:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for thread in (*threads, *lenders):
        thread.join()


def _audit(daemon: Daemon, ledger: Ledger, fresh: list[str], number: int) -> None:
    operator = daemon.client
    known = {one["id"]: one for one in operator.tokens()}
    for id in fresh:
        if id not in known:
            ledger.losses.append(f"kill {number}: token {id} is gone")
        elif id in ledger.revoked and _works(daemon, ledger.issued[id]):
            ledger.losses.append(f"kill {number}: revoked token {id} works again")
    for id, count in ledger.outcomes.items():
        if (spent := operator.token(id)["spent"]["commands"]) < count:
            ledger.losses.append(f"kill {number}: {id} ran {count} actions, and is charged for {spent}")
    for one in known.values():
        if (one["subject"], one["state"]) == ("passing", "active"):
            operator.revoke_token(one["id"])


def _works(daemon: Daemon, token: str) -> bool:
    with Client(daemon.url, token) as robot:
        try:
            return bool(robot.skills())
        except NotAllowed:
            return False


def _audit_trail(state_dir: Path, ledger: Ledger) -> None:
    changes, actors, reached = set(), {}, Counter[str]()
    for entry in entries(state_dir):
        match entry.event:
            case ev.TokenChanged(change, id):
                changes.add((change, id.rpartition("#")[2]))
            case ev.Decision(action, actor):
                actors[action] = actor.id.rpartition("#")[2]
            case ev.Outcome(action, "reached"):
                reached[actors[action]] += 1
    told = {("issued", id) for id in ledger.issued} | {("revoked", id) for id in ledger.revoked}
    ledger.losses += [f"the trail lacks that {id} was {change}" for change, id in sorted(told - changes)]
    ledger.losses += [
        f"the trail lacks {n} outcomes of {id}" for id, n in (ledger.outcomes - reached).items()
    ]
    verdict = verify(state_dir, load_public_key(state_dir / "robot.pub"))
    ledger.losses += [f"verify: {finding}" for finding in verdict.problems.first + verdict.violations.first]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="robotd-kills-") as folder:
        try:
            ledger = run(Path(folder), options.kills, options.seed)
        except (RobotError, SimError) as error:
            sys.exit(f"The campaign could not go on: {str(error).splitlines()[-1]}")
    print(
        f"{options.kills} kills cut off {ledger.in_flight} requests. Acknowledged: {len(ledger.issued)} "
        f"tokens, {len(ledger.revoked)} revocations and {ledger.outcomes.total()} paid actions. "
        f"Lost: {len(ledger.losses)}."
    )
    for loss in ledger.losses:
        print(f"  {loss}")
    return 1 if ledger.losses else 0


if __name__ == "__main__":
    sys.exit(main())
