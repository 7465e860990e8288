"""Home Assistant's REST API. `http.client` knows no redirect and no proxy, so the token goes to one place."""

import http.client
import json
import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from robotd.common.network import CHOICE, exposure, trusting
from robotd.driver import Refused
from robotd.features.drivers.shipped.home_assistant.tariff import Entity, moment

TIMEOUT_S = 3.0  # a choice: it is on the same network, and a stop waits out one request
MAX_REPLY_BYTES = 1 << 20  # two days of five-minute prices take a fifth of it
# It goes into a path, and a service would take `all` or `a,b` for many entities.
_ENTITY = re.compile(r"[a-z0-9_]{1,64}\.[a-z0-9_]{1,190}")
_HINTS = {
    3: "That is a redirect, which is never followed. Set `url` to the final address",
    400: "Check that the entity can be turned on and off",
    401: "Put a new long-lived token in `token_file`, and restart robotd",
    403: "It may have banned this address. See its ip_bans.yaml",
}


class Unanswered(Refused):
    """The request went out, and may have been obeyed."""


def check_entity(entity: str) -> None:
    if not _ENTITY.fullmatch(entity):
        raise Refused("home.unknown_entity", f"{entity[:80]!r} is no entity id. Give one like switch.washer.")


class Hub:
    """Every method raises Refused, with nothing of the reply's body in it."""

    def __init__(
        self,
        url: str,
        token: str,
        ca_file: str | None = None,
        fingerprint: str | None = None,
        network: str = "tls",
    ) -> None:
        try:
            parts = urlsplit(url.strip())
            self._host, self._port = parts.hostname or "", parts.port
        except ValueError:
            parts, self._host = urlsplit(""), ""
        plain = re.fullmatch(r"[\w.:-]+", self._host) and re.fullmatch(r"[!-~]*", parts.path)
        if parts.scheme not in ("http", "https") or not plain or "@" in parts.netloc or parts.query:
            raise _unreachable("`url` is no plain address. Give one like https://homeassistant.local:8123")
        if not re.fullmatch(r"[!-~]+", token):
            raise _unreachable("`token_file` holds more than a token. Leave only the token in it")
        if why := exposure(parts.geturl(), network, "the token", f"{CHOICE} in the driver's config"):
            raise Refused("home.unreachable", why)
        self._base, self._token, self._tls = parts.path.rstrip("/") + "/api/", token, None
        if parts.scheme == "https":
            try:
                self._tls = trusting(ca_file, fingerprint)
            except ValueError as error:
                raise Refused("home.unreachable", str(error)) from None
        elif ca_file or fingerprint:
            raise _unreachable(
                "`ca_file` or `fingerprint` is set, and `url` is not https. Change one of them"
            )

    def zone(self) -> tzinfo:
        name = (self._request("config")[0] or {}).get("time_zone")
        if not isinstance(name, str):
            raise _unreachable("What answers at `url` is not Home Assistant. Correct it")
        try:
            return ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise _unreachable("This computer lacks Home Assistant's time zone. Install tzdata") from None

    def entity(self, entity: str) -> Entity:
        check_entity(entity)
        body, now = self._request(f"states/{entity}")
        if body is None:
            raise _unknown(entity)
        state, attributes = body.get("state"), body.get("attributes")
        reported = moment(body.get("last_reported") or body.get("last_updated"))
        if not (isinstance(state, str) and isinstance(attributes, dict) and reported):
            raise _unreachable(f"The answer for {entity} is no state. Check that `url` is Home Assistant's")
        # The header is in whole seconds, so a state can be a moment newer.
        now = max(now, min(reported, now + timedelta(seconds=1)))
        return Entity(state[:255], attributes, max(timedelta(0), now - reported), now)

    def turn(self, entity: str, state: str) -> None:
        """Success proves nothing: it answers 200 for an entity that it lacks, too."""
        check_entity(entity)
        self._request(f"services/{entity.partition('.')[0]}/turn_{state}", {"entity_id": entity})

    def _request(self, path: str, body: object = None) -> tuple[dict[str, Any] | None, datetime]:
        """What a GET found, if anything, and the time by Home Assistant's clock: a Pi's own may be wrong."""
        status, date, data = self._exchange(path, body)
        if status != 200 and (body or status != 404):
            hint = _HINTS.get(status) or _HINTS.get(status // 100) or "See its log"
            kind = Refused if 300 <= status < 500 else Unanswered
            raise kind("home.unreachable", f"Home Assistant answered with status {status}. {hint}.")
        try:
            now = parsedate_to_datetime(date).astimezone(UTC)
        except (ValueError, OverflowError):
            now = datetime.now(UTC)
        if body or status == 404:
            return None, now
        try:
            found = json.loads(data, parse_float=Decimal) if len(data) <= MAX_REPLY_BYTES else None
        except (ValueError, ArithmeticError, RecursionError):
            found = None
        if not isinstance(found, dict):
            raise _unreachable(
                "The answer is no JSON object within 1 MiB. Check that `url` is Home Assistant's"
            )
        return found, now

    def _exchange(self, path: str, body: object) -> tuple[int, str, bytes]:
        connection = (
            http.client.HTTPSConnection(self._host, self._port or 443, timeout=TIMEOUT_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port or 80, timeout=TIMEOUT_S)
        )
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        kind = Refused
        try:
            connection.connect()
            kind = Unanswered
            data = json.dumps(body).encode() if body else None
            connection.request("POST" if body else "GET", self._base + path, data, headers)
            with connection.getresponse() as reply:
                return reply.status, reply.getheader("Date", ""), reply.read(MAX_REPLY_BYTES + 1)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            why = getattr(error, "strerror", None) or type(error).__name__
            detail = f"Home Assistant at {self._host} did not answer: {why}. Check that it runs, and `url`."
            raise kind("home.unreachable", detail) from None
        finally:
            connection.close()


class MockHub:
    """A house in memory: these appliances, all off, and a price of 10 cents."""

    def __init__(self, appliances: list[str], price_entity: str | None) -> None:
        self._states, self._price_entity = dict.fromkeys(appliances, "off"), price_entity

    def zone(self) -> tzinfo:
        return UTC

    def entity(self, entity: str) -> Entity:
        if entity == self._price_entity:
            return Entity("10", {"unit_of_measurement": "c/kWh"}, timedelta(0), datetime.now(UTC))
        if entity not in self._states:
            raise _unknown(entity)
        return Entity(self._states[entity], {}, timedelta(0), datetime.now(UTC))

    def turn(self, entity: str, state: str) -> None:
        self._states[entity] = state


def _unknown(entity: str) -> Refused:
    return Refused("home.unknown_entity", f"Home Assistant has no entity {entity}. Check its id there.")


def _unreachable(fact: str) -> Refused:
    return Refused("home.unreachable", f"{fact}.")
