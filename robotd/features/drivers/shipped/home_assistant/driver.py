"""Starts appliances when the price allows, and believes only the state that it reads back."""

import math
import re
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from datetime import datetime, timedelta
from datetime import time as time_of_day
from decimal import Decimal
from typing import Any

from robotd.driver import Call, Driver, Outcome, Quote, Refused, Why, reached, stalled
from robotd.features.drivers.shipped.home_assistant import tariff
from robotd.features.drivers.shipped.home_assistant.hub import Hub, MockHub, Unanswered, check_entity

_POLL_S = 0.1
_ESTOP_CONFIRM_S = 3.0  # twice, with a request that times out between, is within the manifest's `stop_s`
_CLOCK = re.compile(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")


class HomeAssistant(Driver):
    def open(self) -> None:
        config = self.config
        self._appliances: dict[str, dict[str, Any]] = config["appliances"]
        self._sensor: str | None = config.get("price_entity")
        for entity in (*self._appliances, *config["schedule_entities"], *filter(None, [self._sensor])):
            check_entity(entity)
        self._hub = (
            MockHub(list(self._appliances), self._sensor)
            if self.mock
            else Hub(
                config["url"],
                config["token_file"],
                config.get("ca_file"),
                config.get("fingerprint"),
                config.get("network", "tls"),
            )
        )
        self._zone = self._hub.zone()
        self._coming: dict[str, float] = {}  # told to turn on, not yet seen on, and until when that may be
        self._recalled: set[str] = set()  # told to turn off since a start was last checked
        self._cuts: dict[str, futures.Future[str | None]] = {}
        self._cutting = futures.ThreadPoolExecutor(len(self._appliances) or 1)

    def stop(self, why: Why) -> None:
        """Others run on: anyone can e-stop, and a washer cut in mid-cycle is left locked and full."""
        chosen = [entity for entity, it in self._appliances.items() if it["off_on_estop"] and why == "estop"]
        for entity in chosen:
            if entity not in self._cuts or self._cuts[entity].done():
                self._cuts[entity] = self._cutting.submit(self._cut, entity)
        cuts = {entity: self._cuts[entity] for entity in chosen}
        done = futures.wait(cuts.values(), _ESTOP_CONFIRM_S).done  # the others go on
        said = (cut.result() if cut in done else f"{it} is not known to be off." for it, cut in cuts.items())
        faults = " ".join(filter(None, said))
        if faults:
            print(faults, flush=True)
            raise Refused("home.unconfirmed", faults)

    def read_state(self, call: Call) -> dict[str, Any]:
        entity = call.args["entity"]
        try:
            found = self._hub.entity(entity)
        except Refused as no:
            raise Refused(no.code, no.detail, entity=entity, state="") from None
        unit = str(found.attributes.get("unit_of_measurement") or "")[:40]
        return {"entity": entity, "state": found.state, "detail": f"It is {f'{found.state} {unit}'.strip()}."}

    def read_tariff(self, call: Call) -> dict[str, Any]:
        clock = _CLOCK.fullmatch(at := call.args.get("at", ""))
        if at and not clock:
            raise Refused("home.no_price", f"`at` is {at!r}. Give HH:MM, such as 02:30, or leave it out.")
        sensor, slots = self._prices()
        if not clock:
            cents, period, when = self._price(sensor, slots), "live", sensor.now
        else:
            when = tariff.next_time(time_of_day(int(clock[1]), int(clock[2])), sensor.now, self._zone)
            if not (slot := tariff.slot_at(slots, when)):
                raise Refused("home.no_price", f"{self._sensor} lists no price for {at}. Leave `at` out.")
            cents, period = slot.cents_kwh, "scheduled"
        return {"price_cents_kwh": math.ceil(cents), "period": period, "at": f"{self._local(when):%H:%M}"}

    def check_appliance_start(self, call: Call) -> Quote:
        self._recalled.discard(call.args["entity"])
        return self._quote(call)

    def appliance_start(self, call: Call) -> Outcome:
        """A slow disk may lie between the check and this, and only what was paid and recorded may start."""
        entity, quote = call.args["entity"], self._quote(call)
        if (quote.cents, quote.measured) != (call.cents, call.measured):
            raise _changed(f"{entity} or the price changed")
        if not quote.measured:
            return reached(f"{entity} is on already. Nothing was sent, and nothing was paid.")
        # Noted before the last look for a stop, so that one of the two always sees the other.
        self._coming[entity], within_s = math.inf, 0.0
        try:
            call.wait()
            if entity in self._recalled:
                raise _changed(f"{entity} was stopped")
            self._send(entity, "on")
            within_s = self.config["confirm_s"]
        finally:
            if entity in self._coming:
                self._coming[entity] = time.monotonic() + within_s
        while True:
            last = not self._is_coming(entity)
            state, seen = self._look(entity)
            if state == "on" or entity not in self._coming:  # a stop may have seen it first
                return reached(f"{entity} turned on. {quote.detail}", **quote.fields)
            if last:
                fault = _unconfirmed(entity, "on", seen)
                return stalled("home.unconfirmed", f"{fault} It may yet start, so it stays paid for.")
            call.wait(_POLL_S)

    def appliance_stop(self, call: Call) -> Outcome:
        entity = call.args["entity"]
        self._appliance(entity)
        if fault := self._turn_off(entity, call.wait):
            return stalled("home.unconfirmed", fault)
        return reached(f"{entity} is off.")

    def _cut(self, entity: str) -> str | None:
        try:
            return self._turn_off(entity, time.sleep)
        except Refused as no:
            return f"{entity} was not switched off. {no.detail}"

    def _turn_off(self, entity: str, wait: Callable[[float], None]) -> str | None:
        """What is wrong, if anything. While a start is on its way, `off` is not yet the answer."""
        self._recalled.add(entity)
        racing = self._is_coming(entity)
        self._send(entity, "off")
        give_up_s = time.monotonic() + self.config["confirm_s"]
        while True:
            coming = self._is_coming(entity)
            state, seen = self._look(entity)
            if state == "off" and not coming:
                return None
            if state == "on" and racing:
                with suppress(Refused):
                    self._send(entity, "off")
                racing, give_up_s = False, time.monotonic() + self.config["confirm_s"]
            if state is None or (time.monotonic() > give_up_s and not coming):
                return _unconfirmed(entity, "off", seen)
            wait(_POLL_S)

    def _send(self, entity: str, wanted: str) -> None:
        """Raises Refused only if nothing can have been done."""
        with suppress(Unanswered):
            self._hub.turn(entity, wanted)

    def _is_coming(self, entity: str) -> bool:
        return time.monotonic() < self._coming.get(entity, -math.inf)

    def _state(self, entity: str) -> str:
        if (state := self._hub.entity(entity).state) == "on":
            self._coming.pop(entity, None)
        return state

    def _look(self, entity: str) -> tuple[str | None, str]:
        """Its state, which is empty if unread and None if there is no such entity, and that in words."""
        try:
            return (state := self._state(entity)), f"It is {state!r}. Look at the appliance."
        except Refused as no:
            return None if no.code == "home.unknown_entity" else "", no.detail

    def _appliance(self, entity: str) -> dict[str, Any]:
        if entity not in self._appliances:
            detail = f"{entity} can only be read. The owner lists what may be switched under `appliances`."
            raise Refused("home.not_appliance", detail)
        return self._appliances[entity]

    def _quote(self, call: Call) -> Quote:
        """No price is measured for one that is on already."""
        entity = call.args["entity"]
        state, kwh = self._state(entity), self._appliance(entity)["cycle_kwh"]
        if state == "on":
            return Quote(0, "It is on already, so there is nothing to pay.")
        if self._is_coming(entity):
            detail = f"{entity} was started a moment ago, and has not said so yet. Nothing was paid. Wait."
            raise Refused("home.starting", detail)
        if state != "off":
            raise Refused("home.unavailable", f"{entity} is {state!r}, not on or off. Look at the appliance.")
        sensor, slots = self._prices()
        cents, most = self._price(sensor, slots), call.limits["max_price_cents_kwh"]
        if most is not None and cents > (ceiling := Decimal(str(most))):
            raise self._too_dear(cents, ceiling, tariff.next_window(slots, sensor.now, ceiling))
        cost = tariff.cost_cents(cents, kwh)
        detail = f"Its {kwh:g} kWh at {_plain(cents)} cents each cost {cost} cents."
        return Quote(cost, detail, {"max_price_cents_kwh": float(cents)}, price_cents_kwh=math.ceil(cents))

    def _too_dear(self, cents: Decimal, ceiling: Decimal, window: tariff.Slot | None) -> Refused:
        fields: dict[str, Any] = {"price_cents_kwh": math.ceil(cents)}
        advice = "The sensor lists no time when it is that low. Try later, or ask the operator for more."
        if window:
            start, end = self._local(window.start), self._local(window.end)
            advice = f"Try again between {start:%a %H:%M %Z} and {end:%a %H:%M %Z}."
            # A Lex client takes the first `price_cents_kwh` in the text, so this one has another name.
            fields["next_window"] = {
                "start": start.isoformat(),
                "end": end.isoformat(),
                "dearest_cents_kwh": math.ceil(window.cents_kwh),
            }
        fact = (
            f"A kWh costs {_plain(cents)} cents, and the grant's `max_price_cents_kwh` is {_plain(ceiling)}"
        )
        return Refused("grant.price", f"{fact}. Nothing was started. {advice}", **fields)

    def _prices(self) -> tuple[tariff.Entity, list[tariff.Slot]]:
        if self._sensor is None:
            raise Refused("home.no_price", "There is no price. The owner must set `price_entity`.")
        try:
            entities = [sensor := self._hub.entity(self._sensor)]
        except Refused as no:
            raise Refused(
                "home.no_price" if no.code == "home.unknown_entity" else no.code, no.detail
            ) from None
        for name in self.config["schedule_entities"]:
            with suppress(Refused):  # tomorrow's may not exist yet
                entities.append(self._hub.entity(name))
        return sensor, tariff.schedule(entities, sensor.attributes.get("unit_of_measurement"), self._zone)

    def _price(self, sensor: tariff.Entity, slots: list[tariff.Slot]) -> Decimal:
        # A helper holds what it was given, and no feed lies behind it that could have died.
        kept = str(self._sensor).startswith("input_number.")
        max_age = timedelta.max if kept else timedelta(seconds=self.config["max_price_age_s"])
        try:
            return tariff.price(sensor, slots, max_age)
        except tariff.NoPrice as why:
            raise Refused("home.no_price", f"{self._sensor} {why}. Look at it in Home Assistant.") from None

    def _local(self, when: datetime) -> datetime:
        return when.astimezone(self._zone)


def _changed(what: str) -> Refused:
    return Refused("home.changed", f"{what} just now. Nothing was sent, and nothing was paid. Try again.")


def _unconfirmed(entity: str, wanted: str, seen: str) -> str:
    return f"{entity} was told to turn {wanted}, and has not said that it did. {seen}"


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"
