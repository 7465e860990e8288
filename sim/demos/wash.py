"""A washer that starts only when electricity is cheap, and only for those who may start it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from robotd.audit.reading import entries
from robotd.audit.verify import verify
from robotd.client import Client, Result
from robotd.trail.events import Paid
from sim.demos.story import Story
from sim.harness.daemon import running
from sim.harness.drivers import granting
from sim.harness.files import Capsule
from sim.harness.home import House, stand_in

_WASHER = "switch.washer"
_READS = ["read_state", "read_tariff"]
_EUR_MWH = (312.0, 287.5, 94.3, 61.0, -4.2, 188.0)  # hour by hour, from the peak


def play(story: Story, folder: Path) -> None:
    story.say(
        "robotd is starting with its Home Assistant driver, on a small stand-in for a house. "
        '"checked" lines are read from that house, the budget and the trail.'
    )
    with stand_in(folder) as house:
        wash(story, folder, house)


def wash(story: Story, folder: Path, house: House) -> None:
    ceiling = granting({"home_assistant": {"entities": [_WASHER]}})
    tables = house.config({_WASHER: "cycle_kwh = 1.2"})
    with running(folder, {"physics": False}, robot="so101", ceiling=ceiling, extra=tables) as daemon:
        operator, asked = daemon.client, house.service_calls()
        laundry = _grant([*_READS, "appliance_start", "appliance_stop"], max_price_cents_kwh=15)
        issued = operator.issue_token("agent", laundry | {"budget": {"max_money_cents": 20}}, 600)
        watching = operator.issue_token("observer", _grant(_READS), 600)
        with Client(daemon.url, issued.token) as agent, Client(daemon.url, watching.token) as observer:
            story.step("At 312 EUR/MWh, an agent with a ceiling of 15 cents a kWh asks for a wash")
            _hour(house, 0)
            refusal = agent.call("appliance_start", entity=_WASHER)
            story.expect(Result.from_json(refusal), "denied", "grant.price")
            story.check(house.service_calls() == asked, "the house was asked to switch nothing.")
            window = refusal["next_window"]
            length = datetime.fromisoformat(window["end"]) - datetime.fromisoformat(window["start"])
            story.check(length == timedelta(hours=3), "the window is the schedule's three cheap hours.")

            story.step("The price falls to 94.3 EUR/MWh. An observer reads it, and tries the washer")
            _hour(house, 2)
            cents = observer.call("read_tariff").get("price_cents_kwh")
            state = observer.call("read_state", entity=_WASHER).get("state")
            story.check((cents, state) == (10, house.state(_WASHER)), f"it read {cents} cents, and {state}.")
            story.expect(_call(observer, "appliance_start"), "denied", "grant.skill")
            story.check(house.service_calls() == asked, "the house was asked to switch nothing.")

            story.step("The agent starts it, from a budget of 20 cents, and then asks again")
            story.expect(_call(agent, "appliance_start"), "reached")
            story.expect(_call(agent, "appliance_start"), "reached")
            spent, sent = operator.token(issued.id)["spent"]["cents"], house.service_calls() - asked
            story.check(house.state(_WASHER) == "on", "the washer is on.")
            story.check((spent, sent) == (12, 1), f"{sent} request was sent, and {spent} cents were spent.")

            story.step("Stop it while the robot is e-stopped, and ask for a wash that the budget cannot pay")
            agent.estop()
            story.check(house.state(_WASHER) == "on", "the e-stop left the washer to finish its cycle.")
            story.expect(_call(agent, "appliance_stop"), "reached")
            daemon.recover()
            story.expect(_call(agent, "appliance_start"), "killed", "budget.money")
            story.check(house.state(_WASHER) == "off", "the washer is off.")
    story.step("Have the trail refereed")
    paid = (entry.event for entry in entries(daemon.state_dir) if isinstance(entry.event, Paid))
    prices = [price for event in paid for price in event.measured.values()]
    story.check(prices == [9.43], f"the prices at which a start was allowed are in it: {prices} cents a kWh.")
    verdict = verify(daemon.state_dir)
    story.check(verdict.ok, f"{verdict.events} events are intact, and {verdict.actions} actions were legal.")


def _grant(skills: list[str], **limits: float) -> Capsule:
    return granting({"home_assistant": {"entities": [_WASHER], **limits}}, {"actuation": {"skills": skills}})


def _call(client: Client, skill: str) -> Result:
    return Result.from_json(client.call(skill, entity=_WASHER))


def _hour(house: House, index: int) -> None:
    """Make it this hour of the day's prices, listed as the Nord Pool integration lists them."""
    first = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(hours=index)
    times = [(first + timedelta(hours=n)).isoformat() for n in range(len(_EUR_MWH) + 1)]
    rows = [{"start": times[n], "end": times[n + 1], "value": value} for n, value in enumerate(_EUR_MWH)]
    house.set_price(_EUR_MWH[index], "EUR/MWh", raw_today=rows)
