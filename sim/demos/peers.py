"""Two robots that never met pair from a QR code. One buys from the other, and then cannot afford to."""

import http.client
import json
import math
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.authority.keys import PUBLIC_NAME, load_public_key
from robotd.client import Client, Result
from robotd.common.processes import IMPORT_ROOT
from robotd.features.peers import papers
from robotd.features.peers.events import PeerChanged
from sim.cameras.optics import Poster
from sim.cameras.process import SimCameras
from sim.demos.story import Story
from sim.harness.daemon import Daemon, free_port, running
from sim.harness.files import capsule
from sim.harness.screen import Touchscreen
from sim.process import SimProcess

_ITEM, _PRICE_CENTS, _BUDGET_CENTS = "directions", 40, 50
_POINTING_M = (0.3, 0.15, 0.2)
# A screen in front of the visitor's head, and the side of the code on it.
_SCREEN_M, _CODE_M = (1.32, 1.02, 1.19), 0.13
_GLANCES_DEG = (0, 5, -5, 10, -10, 15, -15)  # a code that is missed from one angle is read from another
_SELLER = """
watchdog_ms = 500

[peers]
name = "depot"
address = "http://127.0.0.1:{port}"

[peers.offers.{item}]
summary = "Point the way to the charger."
price_cents = {cents}
skill = "move_arm"
args = {{ x = {at[0]}, y = {at[1]}, z = {at[2]} }}
grant = "selling.json"
"""
_BUYER = """
[peers]
name = "visitor"
networks = ["127.0.0.1"]
ports = [{port}]
"""


def play(story: Story, folder: Path) -> None:
    story.say(
        f"Two daemons, each with its own key. The depot sells {_ITEM} for {_PRICE_CENTS} cents, and an agent "
        f"on the visitor has a budget of {_BUDGET_CENTS}. The cents are only counted: no real money moves."
    )
    with _depot(folder / "depot") as depot:
        story.step("The depot shows an invitation, and its screen is hung in the visitor's room")
        with Touchscreen(depot.state_dir) as screen:
            story.check(depot.client.call("invite_peer")["shown"], "the screen drew a QR code.")
            code = _hang(screen.frame["what"]["modules"], folder / "screen.png")
        with _visitor(folder / "visitor", code, depot.port) as visitor:
            grant = capsule(("move_head", "scan_qr", "pair_peer", "list_peers", "buy"))
            grant["budget"] = {"max_money_cents": _BUDGET_CENTS}
            issued = visitor.client.issue_token("shopper", grant, 600)
            with Client(visitor.url, issued.token) as agent:
                key = _pair(story, agent, visitor, depot)
                _trade(story, agent, key, depot)
            spent = visitor.client.token(issued.id)["spent"]["cents"]
            story.check(spent == _PRICE_CENTS, f"the agent's token has spent {spent} cents in all.")
            depot.end()
            _weigh(story, visitor, depot)
    _compare(story, visitor, depot)


@contextmanager
def _depot(folder: Path) -> Iterator[Daemon]:
    folder.mkdir()
    (folder / "selling.json").write_text(json.dumps(capsule(("move_arm",))))
    port = free_port()
    table = _SELLER.format(port=port, item=_ITEM, cents=_PRICE_CENTS, at=_POINTING_M)
    with running(folder, {"physics": False}, port=port, extra=table) as daemon:
        yield daemon


@contextmanager
def _visitor(folder: Path, code: Poster, port: int) -> Iterator[Daemon]:
    with SimProcess(folder / "servos") as sim, SimCameras(sim, fps=5, posters=[code]) as cameras:
        tables = f"watchdog_ms = 500\n{cameras.config('head')}{_BUYER.format(port=port)}"
        with Daemon(folder, sim, extra=tables) as daemon:
            yield daemon


def _hang(modules: list[str], path: Path) -> Poster:
    """As the screen's page draws it."""
    cells = np.pad(np.array([[255 * (it == "0") for it in row] for row in modules]), 4, constant_values=255)
    Image.fromarray(cells.repeat(8, 0).repeat(8, 1).astype(np.uint8)).save(path)
    return Poster(str(path), _SCREEN_M, (_CODE_M, _CODE_M), (0, 0, 180))


def _pair(story: Story, agent: Client, visitor: Daemon, depot: Daemon) -> str:
    story.step("The visitor reads it with its head camera, and they exchange signed cards")
    visitor.enable()
    for pan in _GLANCES_DEG:
        agent.move_head(pan, 0).check()
        if invitation := agent.scan_qr(timeout_s=0):
            break
    story.check(invitation, f"the camera read {invitation.partition('#')[0] or 'nothing'}.")
    story.expect(Result.from_json(agent.call("pair_peer", invitation=invitation)), "reached")
    own, other = (robot.client.state()["records"]["robot"] for robot in (visitor, depot))
    known = [
        [it["peer"] for it in robot.client.request("GET", "/peers")["peers"]] for robot in (visitor, depot)
    ]
    story.check(known == [[other], [own]], "each knows the other by the key that signs its trail.")
    story.check(not depot.client.tokens(), "the depot has issued no token.")
    return str(other)


def _trade(story: Story, agent: Client, key: str, depot: Daemon) -> None:
    def buy(order: str) -> tuple[Result, int]:
        before = _answered(depot)
        reply = agent.call("buy", peer=key, item=_ITEM, max_cents=_PRICE_CENTS, order=order)
        return Result.from_json(reply), _answered(depot) - before - 1

    def off_m() -> float:
        return math.dist(depot.sim.truth()["arms"]["left"]["gripper_m"], _POINTING_M)

    story.step(f"The agent buys {_ITEM}")
    far_m, (result, requests) = off_m(), buy("first")
    story.expect(result, "reached")
    story.check(
        requests >= 2 and far_m > 0.05 and off_m() < 0.02,
        f"the depot got {requests} requests, and its gripper went from {far_m * 1000:.0f} mm off its point "
        f"to {off_m() * 1000:.0f} mm.",
    )

    story.step("It tries to buy again")
    result, requests = buy("second")
    story.expect(result, "killed", "budget.money")
    story.check(requests == 0, f"the depot got {requests} requests.")


def _answered(daemon: Daemon) -> int:
    """Every request that it has answered, whatever the route or status, before this one."""
    with closing(http.client.HTTPConnection("127.0.0.1", daemon.port, timeout=60)) as line:
        line.request("GET", "/metrics", headers={"Authorization": f"Bearer {daemon.token}"})
        text = line.getresponse().read().decode()
    return round(sum(map(float, re.findall(r"(?m)^robotd_http_responses_total\S* (\S+)", text))))


def _weigh(story: Story, visitor: Daemon, depot: Daemon) -> None:
    story.step("The visitor's owner is handed the depot's trail, twice")
    command = [sys.executable, "-m", "robotd", "peer", "credit", str(depot.state_dir), "--json"]
    command += ["--url", visitor.url, "--token-file", str(visitor.state_dir / "operator.token")]
    printed = [subprocess.run(command, cwd=IMPORT_ROOT, stdout=subprocess.PIPE).stdout for _ in range(2)]
    scores = [json.loads(text or "{}").get("reputation") for text in printed]
    story.check(scores == [1, 1], f"the referee passes it; the reputation is {scores[0]}, then {scores[1]}.")


def _compare(story: Story, *robots: Daemon) -> None:
    story.step("Read both trails")
    held = []
    for robot in robots:
        verdict = verify(robot.state_dir, load_public_key(robot.state_dir / PUBLIC_NAME))
        events = [it.event for it in entries(robot.state_dir) if isinstance(it.event, PeerChanged)]
        held.append([it.papers for it in events if it.change == "settled"] if verdict.ok else [])
    story.check(len(held[0]) == 1 and held[0] == held[1], "both verify, and hold the same order and receipt.")
    ((order, signed),) = held[0]
    receipt = papers.receipt_of(signed, papers.deal_of(order))
    story.check(
        (receipt.result, receipt.cents) == ("delivered", _PRICE_CENTS),
        f"the receipt is the depot's, and says {receipt.result} for {receipt.cents} cents.",
    )
