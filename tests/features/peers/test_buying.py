"""What a purchase costs and delivers, whatever becomes of its messages."""

import asyncio
import json
import math
import shutil

import pytest
from aiohttp import web
from msgspec.structs import replace

from robotd.audit.verify import verify
from robotd.authority.keys import robot_key
from robotd.authority.store import Store
from robotd.common.errors import Refusal
from robotd.common.tls import make_certificate
from robotd.features.drivers.feature import DriversFeature
from robotd.features.peers import papers
from robotd.features.peers.events import PeerChanged
from robotd.features.peers.store import PeerStore
from robotd.gateway.catalog import Catalog
from robotd.trail import events as ev
from sim.demos import run as run_demo
from sim.harness.files import capsule
from sim.harness.virtual import run
from tests.features.peers.kit import PAN_DEG, PRICE, ending, is_order, market, with_arm
from tests.trail.kit import codes, events, forge

REACHED = ("reached", None)


def test_a_purchase_is_delivered_once_and_the_budget_stops_the_next_at_home(tmp_path):
    async def main():
        async with market(tmp_path, cents=70) as it:
            assert ending(await it.buy("a", dry_run=True)) == ("accepted", None)
            assert (it.heard, it.spent()) == ([], 0)
            assert ending(await it.buy("a")) == REACHED
            assert math.degrees(it.seller.sim.snapshot().head.pan_rad) == pytest.approx(PAN_DEG, abs=2)
            (order,) = it.orders()
            receipt = await it.seller.peers.answer(order)
            assert it.deliveries() == 1

            await it.seller.restart()
            await it.buyer.restart()
            it.heard.clear()
            assert await it.seller.peers.answer(order) == receipt
            assert ending(await it.buy("a")) == REACHED
            assert ending(await it.buy("a", item="reach")) == ("denied", "peer.order")
            assert ending(await it.buy("b")) == ("killed", "budget.money")
            assert (it.heard, it.spent(), it.deliveries()) == ([], PRICE, 0)

            await it.seller.peers.forget(it.buyer.key, "operator")
            await it.pair()
            with pytest.raises(Refusal, match=r"peer\.stale"):
                await it.seller.peers.answer(order)
            return order, receipt

    held = run(main())
    for name in ("buyer", "seller"):
        trail = tmp_path / name / "state" / "trail"
        assert verify(trail).ok
        assert [it.papers for it in events(trail, PeerChanged) if it.change == "settled"] == [held]

    state_dir = tmp_path / "buyer" / "state"

    def judged(edit):
        return codes(
            verify(forge(state_dir / "trail", tmp_path / "f", edit, robot_key(state_dir))).violations
        )

    def cheaper(event):
        paper = replace(papers.read(held[1])[0], cents=1)
        receipt = papers.PaperSigner(robot_key(state_dir)).sign(paper)
        return [replace(event, papers=(held[0], receipt)) if getattr(event, "papers", ()) == held else event]

    assert judged(lambda event: [event]) == set()
    assert "peer.repeated" in judged(lambda event: [event] * (1 + isinstance(event, PeerChanged)))
    assert judged(cheaper) == {"peer.forged"}
    assert judged(lambda event: [] if isinstance(event, ev.Paid) else [event]) == {"peer.unpaid"}


def test_purchases_at_once_cannot_overspend(tmp_path):
    async def main():
        async with market(tmp_path, cents=PRICE + 39) as it:
            replies = await asyncio.gather(*map(it.buy, "aabcd"))
            assert sorted(map(ending, replies), key=str) == [
                ("denied", "peer.order"),
                *[("killed", "budget.money")] * 3,
                REACHED,
            ]
            assert (len(it.orders()), it.spent(), it.deliveries()) == (1, PRICE, 1)

    run(main())


def test_the_seller_cannot_raise_the_price(tmp_path):
    async def main():
        async with market(tmp_path, cents=500) as it:

            async def dearer(text, answer):
                paper = papers.read(await answer(text))[0]
                if isinstance(paper, papers.Receipt):
                    return it.seller.signer.sign(replace(paper, cents=paper.cents + 1))
                return it.seller.signer.sign(replace(paper, offer=papers.Offer("", PRICE + 1)))

            it.meddle = dearer
            assert ending(await it.buy("a")) == ("denied", "peer.price")
            assert (it.orders(), it.spent()) == ([], 0)
            assert it.buyer.peers.info(it.seller.key).offers["nod"].price_cents == PRICE + 1
            it.meddle = lambda text, answer: dearer(text, answer) if is_order(text) else answer(text)
            assert ending(await it.buy("a", max_cents=100, timeout_s=0)) == ("timeout", "peer.unsettled")
            assert it.spent() == PRICE

    run(main())


def test_an_unknown_outcome_stays_paid_and_a_retry_learns_it(tmp_path):
    async def main():
        async with market(tmp_path, cents=500) as it:
            on_disk = []
            await it.shopper(500, max_commands=1)

            async def losing(text, answer):
                if not is_order(text):
                    return await answer(text)
                copy = tmp_path / "copy"
                copy.mkdir()
                for path in it.buyer.state_dir.glob("authority.db*"):
                    (copy / path.name).write_bytes(path.read_bytes())
                store = Store(copy)
                on_disk.extend((*store.take("spent/").values(), *store.take("peers/1/purchase/").values()))
                store.close()
                await answer(text)
                return web.json_response({"code": "peer.unknown", "detail": "Nothing was done."}, status=409)

            it.meddle = losing
            reply = await it.buy("a", timeout_s=0)
            assert (*ending(reply), reply["cents"], it.spent()) == ("timeout", "peer.unsettled", PRICE, PRICE)
            assert b'"cents":40' in on_disk[0] and it.orders()[0].encode() in on_disk[1]
            it.meddle = None
            await it.buyer.restart()
            assert ending(await it.buy("a")) == REACHED
            assert (it.spent(), it.deliveries(), len(set(it.orders()))) == (PRICE, 1, 1)

    run(main())
    assert verify(tmp_path / "buyer" / "state").ok


def test_what_never_began_is_refunded_and_what_was_cut_short_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("robotd.features.peers.store.MAX_SALES", 2)

    async def main():
        async with market(tmp_path, cents=500) as it:
            seller = it.seller

            async def declined(order, **more):
                reply = await it.buy(order, **more)
                assert (*ending(reply), reply["cents"]) == ("denied", "peer.declined", 0)
                return reply["detail"]

            assert ending(await it.buy("a", item="tea")) == ("denied", "peer.refused")
            config = seller.sim.config
            assert ["offers.reach" in line for line in Catalog(config).survey()[1]] == [True]
            assert "grant.skill" in await declined("b", item="reach")
            monkeypatch.setattr("robotd.features.peers.seller.QUOTE_S", -1)
            assert "peer.expired" in await declined("c")
            monkeypatch.setattr("robotd.features.peers.seller.QUOTE_S", 60)
            assert (it.spent(), it.deliveries()) == (0, 0)

            def stop(snapshot):
                if snapshot.busy and snapshot.state == "enabled":
                    seller.sim.estop()

            seller.gateway.link.listeners.append(stop)
            assert ending(await it.buy("d")) == ("stalled", "peer.failed")
            assert "state.stopped" in await declined("e")
            assert it.spent() == PRICE
            with pytest.raises(Refusal, match=r"peer\.stale"):
                await seller.peers.answer(it.orders()[1])

            seller.gateway.link.listeners.remove(stop)
            seller.sim.run(1)
            seller.sim.reset()
            await seller.gateway.__aenter__()
            assert [ending(await it.buy(order)) for order in "fg"] == [REACHED] * 2
            assert "peer.sold_out" in await declined("h")

    run(main())
    assert verify(tmp_path / "buyer" / "state").ok and verify(tmp_path / "seller" / "state").ok


def test_a_stop_ends_the_buyers_wait(tmp_path, monkeypatch):
    monkeypatch.setattr("robotd.features.peers.buyer._WATCH_S", 0.005)

    async def main():
        async with market(tmp_path, cents=500) as it:

            async def pending(text, answer):
                if not is_order(text):
                    return await answer(text)
                it.buyer.sim.estop()
                it.buyer.gateway.link.publish()
                return None

            it.meddle = pending
            assert (ending(await it.buy("a")), it.spent()) == (("killed", "state.stopped"), PRICE)

    run(main())


def test_a_delivery_ends_when_its_buyer_is_forgotten_and_is_not_run_again_after_a_crash(tmp_path):
    async def main():
        async with market(tmp_path, cents=500) as it:
            seller, forgetting = it.seller, []

            def forget(snapshot):
                if snapshot.busy and not forgetting:
                    forgetting.append(asyncio.create_task(seller.peers.forget(it.buyer.key, "operator")))

            seller.gateway.link.listeners.append(forget)
            assert ending(await it.buy("a", timeout_s=0)) == ("timeout", "peer.unsettled")
            assert seller.gateway.dispatch.outcomes["move_head", "killed"] == 1
            await it.pair()
            assert ending(await it.buy("b")) == REACHED

            await seller.end()
            store = Store(seller.state_dir)
            sales = PeerStore(store).sales
            for id, sale in list(sales.items()):
                sales.put(id, replace(sale, receipt=None))
            store.close()
            await seller.start()
            receipt = papers.read(await seller.peers.answer(it.orders()[-1]))[0]
            assert (receipt.result, receipt.code, it.deliveries()) == ("failed", "daemon.died", 0)

    run(main())


def test_a_recipe_and_a_driver_deliver_and_what_cannot_begin_costs_nothing(tmp_path):
    grant = capsule(["move_head", "move_tool", "observe"])
    (tmp_path / "rich.json").write_text(json.dumps(with_arm(grant)))
    (tmp_path / "poor.json").write_text(json.dumps(grant | {"budget": {"max_commands": 0}}))
    (recipes := tmp_path / "recipes").mkdir()
    (recipes / "glance.toml").write_text(
        'version = 1\nname = "glance"\nsummary = "Look."\n'
        f'[[steps]]\nskill = "move_head"\nargs = {{ pan = {PAN_DEG}, tilt = 0 }}\n'
        f'[[checks]]\nskill = "observe"\nexpect = [{{ field = "head.pan", near = {PAN_DEG}, within = 3 }}]'
    )
    table = '[drivers.mock_arm]\nsource = "mock_arm"\nenabled = true\n'
    for item, skill, args, name in (
        ("glance", "glance", "", "rich"),
        ("tool", "move_tool", "x = 0.21, y = 0, z = 0.2, speed = 0.5", "rich"),
        ("poor", "glance", "", "poor"),
        ("unnamed", "move_tool", "x = 0.21, y = 0, z = 0.2", "poor"),
        ("reading", "observe", "", "rich"),
    ):
        table += f'[peers.offers.{item}]\nsummary = ""\nprice_cents = {PRICE}\nskill = "{skill}"\n'
        table += f'args = {{ {args} }}\ngrant = "{tmp_path / name}.json"\n'

    async def main():
        async with market(tmp_path, cents=500, seller=table) as it:
            gateway, dispatch = it.seller.gateway, it.seller.gateway.dispatch
            shutil.copytree(recipes, it.seller.state_dir / "recipes")
            dispatch.registry, warnings = gateway.catalog.survey()
            warned = [line.split("`")[1] for line in warnings]
            assert warned == [f"peers.offers.{item}" for item in ("reach", "unnamed", "reading")]
            for item in ("poor", "reading"):
                assert (ending(await it.buy(item, item)), it.spent()) == (("denied", "peer.declined"), 0)
            assert not dispatch.outcomes["observe", "read"]
            assert [ending(await it.buy(item, item)) for item in ("glance", "tool")] == [REACHED] * 2
            assert math.degrees(it.seller.sim.snapshot().head.pan_rad) == pytest.approx(PAN_DEG, abs=2)
            assert (dispatch.outcomes["move_tool", "reached"], it.spent()) == (1, 2 * PRICE)

    run(main())
    assert verify(tmp_path / "seller" / "state").ok


def test_what_is_sold_for_a_time_is_stopped_when_that_is_over_or_the_buyer_is_forgotten(tmp_path):
    (grant := tmp_path / "tool.json").write_text(json.dumps(with_arm(capsule(["move_tool"]))))
    table = "[drivers.mock_arm]\n"
    for item, lasts_s in (("moment", 0.05), ("hour", 3600)):
        table += f'[peers.offers.{item}]\nsummary = ""\nprice_cents = 1\nlasts_s = {lasts_s}\n'
        table += f'grant = "{grant}"\nskill = "move_tool"\nargs = {{ x = 0.21, y = 0, z = 0.2 }}\n'

    async def main():
        async with market(tmp_path, cents=500, seller=table) as it:
            device, stops = (
                it.seller.gateway.catalog.feature(DriversFeature).host.devices["mock_arm"],
                asyncio.Queue(),
            )
            stop = device.stop
            device.stop = lambda why: (stops.put_nowait(why) if why == "cancelled" else None) or stop(why)
            assert ending(await it.buy("a", "moment")) == REACHED
            await stops.get()
            await stop("cancelled")
            while not stops.empty():
                stops.get_nowait()
            assert ending(await it.buy("b", "hour")) == REACHED
            assert "peer.busy" in (await it.buy("c"))["detail"]
            assert (stops.empty(), it.spent()) == (True, 2)
            await it.seller.peers.forget(it.buyer.key, "operator")
            assert not stops.empty()

    run(main())


def test_over_tls_only_the_certificate_on_the_card_is_spoken_to(tmp_path):
    async def main():
        async with market(tmp_path, cents=500, tls=True) as it:
            assert ending(await it.buy("a")) == REACHED
            it.heard.clear()
            make_certificate(*(pair := (tmp_path / "tls.crt", tmp_path / "tls.key")), replace=True)
            it.context.load_cert_chain(*pair)
            await it.seller.restart()
            assert ("pair again" in (await it.buy("b"))["detail"], it.heard, it.spent()) == (True, [], PRICE)
            await it.pair()
            assert ending(await it.buy("b")) == REACHED

    run(main())


def test_neither_a_buyer_nor_a_failing_store_can_spoil_an_honest_sellers_trail(tmp_path, monkeypatch):
    monkeypatch.setattr("robotd.features.peers.store.MAX_SALES", 1)

    async def main():
        async with market(tmp_path, cents=500) as it:
            seller, signer = it.seller, it.buyer.signer

            async def order(id):
                quote = await seller.peers.answer(signer.sign(papers.Ask(seller.key, id * 32, "nod")))
                return signer.sign(papers.Order(seller.key, quote))

            for id in "aba":
                await seller.peers.answer(await order(id))
            assert it.deliveries() == 3

            def full(*_):
                raise OSError(28, "No space left on device")

            unsaved = await order("c")
            monkeypatch.setattr(seller.gateway.authority.store._file, "commit", full)
            with pytest.raises(Refusal, match=r"authority\.unsaved"):
                await seller.peers.answer(unsaved)
            await seller.restart()
            assert papers.read(await seller.peers.answer(unsaved))[0].result == "declined"

    run(main())
    assert verify(tmp_path / "seller" / "state").ok


@pytest.mark.realtime
def test_the_demo_holds(gl):
    assert run_demo("peers") == 0
