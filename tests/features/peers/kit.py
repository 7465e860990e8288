"""Two gateways in one process, on lockstep robots, with real HTTP between them."""

import json
import socket
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from robotd.authority.keys import robot_key
from robotd.common.errors import Refusal
from robotd.common.tls import make_certificate, server_context
from robotd.dispatch.ports import Rejected
from robotd.envelope.capsule import grant_from_capsule
from robotd.features.peers import papers
from robotd.features.peers.feature import PeersFeature
from sim.harness.files import capsule
from sim.harness.lockstep import Lockstep
from sim.harness.virtual import VirtualGateway

PAN_DEG, PRICE = 30, 40
_OFFERS = f"""
[peers.offers.nod]
summary = "Turn the\N{NO-BREAK SPACE}head."
price_cents = {PRICE}
skill = "move_head"
args = {{ pan = {PAN_DEG}, tilt = 0 }}
grant = "GRANT"
max_per_day = 3

[peers.offers.reach]
summary = "What its grant does not allow."
price_cents = 5
skill = "move_arm"
args = {{ x = 0.25, y = 0.1, z = 0.15 }}
grant = "GRANT"
"""


def with_arm(grant):
    return grant | {"actuation": grant["actuation"] | {"drivers": {"mock_arm": {}}}}


class Robot:
    def __init__(self, folder, table):
        folder.mkdir()
        self.state_dir, self.sim = (
            folder / "state",
            Lockstep(physics=False, ceiling=with_arm(capsule()), extra=table),
        )

    async def start(self):
        self.gateway = await VirtualGateway(self.sim, self.state_dir).__aenter__()
        self.peers, self.call = self.gateway.catalog.feature(PeersFeature).peers, self.gateway.call
        self.signer = papers.PaperSigner(robot_key(self.state_dir))
        self.key = self.signer.key

    async def end(self):
        await self.gateway.__aexit__()

    async def restart(self):
        await self.end()
        self.sim.results.clear()  # the next link uses the same ids
        await self.start()

    def known(self):
        return [it.peer for it in self.peers.listing().peers]


class Market:
    """`heard` has each paper that came to the seller's address. `meddle(paper, answer)` may stand between."""

    def __init__(self, seller, buyer):
        self.seller, self.buyer, self.heard, self.meddle = seller, buyer, [], None

    async def serve(self, request):
        paper = (await request.json())["paper"]
        self.heard.append(paper)
        answer = self.seller.peers.answer
        try:
            reply = await (self.meddle(paper, answer) if self.meddle else answer(paper))
        except (Refusal, Rejected) as error:
            return web.json_response({"code": error.code, "detail": error.detail}, status=409)
        return reply if isinstance(reply, web.Response) else web.json_response({"paper": reply})

    async def invitation(self, **arguments):
        return (await self.seller.call("invite_peer", **arguments))["invitation"]

    async def pair(self, invitation=None):
        return await self.buyer.call("pair_peer", invitation=invitation or await self.invitation())

    async def shopper(self, cents, **more):
        gateway = self.buyer.gateway
        grant = grant_from_capsule(capsule(["buy"]) | {"budget": {"max_money_cents": cents, **more}}, "shop")
        self.token = await gateway.authority.tokens.issue(gateway.operator, "shopper", grant, 3600)

    async def buy(self, order, item="nod", max_cents=PRICE, **more):
        caller = self.buyer.gateway.authority.identify(self.token.token, None)
        arguments = {"peer": self.seller.key, "item": item, "max_cents": max_cents, "order": order}
        return await self.buyer.call("buy", caller, **arguments | more)

    def spent(self):
        return self.buyer.gateway.authority.budgets.spent(self.token.id).cents

    def deliveries(self):
        return self.seller.gateway.dispatch.outcomes["move_head", "reached"]

    def orders(self):
        return [text for text in self.heard if is_order(text)]


def is_order(text):
    return isinstance(papers.read(text)[0], papers.Order)


@asynccontextmanager
async def market(folder, cents=None, buyer="", seller="", tls=False):
    """With `cents`, they are paired and the buyer has a token with that budget. Each side takes more TOML."""
    (grant := folder / "selling.json").write_text(json.dumps(capsule(["move_head"])))
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = listener.getsockname()[1]
        offers, top, context = _OFFERS.replace("GRANT", str(grant)) + seller, "", None
        if tls:
            make_certificate(*(pair := (folder / "tls.crt", folder / "tls.key")))
            top, context = f'tls_certificate = "{pair[0]}"\ntls_key = "{pair[1]}"\n', server_context(*pair)
        address = f"http{'s' * tls}://127.0.0.1:{port}"
        it = Market(
            Robot(folder / "seller", f'{top}[peers]\nname = "depot"\naddress = "{address}"{offers}'),
            Robot(
                folder / "buyer", f'[peers]\nname = "b"\nnetworks = ["127.0.0.1"]\nports = [{port}]\n{buyer}'
            ),
        )
        it.port, it.context = port, context
        for robot in (it.seller, it.buyer):
            await robot.start()
            stack.push_async_callback(robot.end)
        runner = web.ServerRunner(web.Server(it.serve))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, ssl_context=context).start()
        if cents is not None:
            assert (await it.pair())["outcome"] == "reached"
            await it.shopper(cents)
            it.heard.clear()
        yield it


def ending(reply):
    return reply["outcome"], reply.get("code")
