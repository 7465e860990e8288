"""Seat a plug with one of robotd's arms, and let power flow only while it is seated."""

import math
import os
import re
import ssl
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from robotd.common.network import made_pair, needs_tls
from robotd.driver import Call, Driver, Outcome, Refused, Why, reached, stalled
from robotd.features.drivers.shipped.charger.connector import DEAD, LIVE, PLUGGED, Connector
from robotd.features.drivers.shipped.charger.inlet import Inlet
from robotd.features.drivers.shipped.charger.mock import MockDepot

if TYPE_CHECKING:
    from robotd.features.drivers.shipped.charger.central import Central

_SHORTEST_PASSWORD = 16  # as OCPP's security profiles ask
_PUSH_MPS, _PULL_MPS = 0.02, 0.05  # slow, since a plug that misses strikes before it is felt
_DOCKED_M, _DOCKED_RAD = 0.01, 0.02  # choices: about what a funnel forgives
_PILOT_S = 2.0  # for a charge point to notice that a plug has come or gone (guess)
_STOP_S = 4.0  # within the manifest's
_POLL_S = 0.01


class Charger(Driver):
    def open(self) -> None:
        config, record = self.config, self.folder / ("mock.json" if self.mock else "transactions.json")
        self._inlet, self._starting = Inlet(**config["seated"], standoff_m=config["standoff_m"]), False
        try:
            self._connector = Connector(config["connector_id"], record)
        except (OSError, ValueError) as error:
            detail = f"{record} cannot be read ({error}). See that the charge point is off, then delete it."
            raise Refused("charger.record", detail) from None
        self._central = MockDepot(self._connector, self._inlet) if self.mock else self._listen()

    def _listen(self) -> "Central":
        config = self.config
        if len(config["password"]) < _SHORTEST_PASSWORD:
            raise Refused("charger.config", f"`password` needs {_SHORTEST_PASSWORD} characters or more.")
        if not re.fullmatch(r"\w[\w.*=+|@-]*", config["charge_point"], re.ASCII):
            raise Refused("charger.config", "`charge_point` may have only letters, digits and _.*=+|@-")
        try:
            from robotd.features.drivers.shipped.charger.central import Central
        except ImportError as error:
            raise Refused("charger.config", f"{error}. Run: pip install '.[charger]'") from None
        tls = _tls(config["tls"]) if "tls" in config else None
        if tls is None and needs_tls(config["host"], config.get("network", "tls")):
            tls = self._own_tls()
        central = Central(config["charge_point"], config["password"], self._connector, config["reply_s"])
        try:
            central.listen(config["host"], config["port"], tls)
        except OSError as error:
            detail = f"It cannot listen ({error}). Correct `host` or `port`."
            raise Refused("charger.config", detail) from None
        return central

    def _own_tls(self) -> ssl.SSLContext:
        from robotd.common import tls
        from robotd.common.errors import SetupError

        pair = made_pair(self.folder, "charger")
        try:
            tls.keep_certificate(*pair, filter(None, [self.config["host"], *self.config.get("names", ())]))
            print(f"The charge point must dial wss://, and trust {pair[0]}.", flush=True)
            return tls.server_context(*pair)
        except SetupError as error:
            raise Refused("charger.config", str(error)) from None

    def holding(self) -> tuple[str, ...]:
        live = self._starting or self._connector.may_be_live()
        return (f"{self.config['arm']}_arm", "base") if live else ()

    def stop(self, why: Why) -> None:
        """The order stands until it is obeyed, so a charge point that is away gets it when it dials in."""
        connector = self._connector
        connector.end()
        patience_s = min(_STOP_S, self.config["reply_s"])
        _within(patience_s, lambda: not (connector.online and connector.is_live()), time.sleep)
        if connector.is_live():
            raise Refused("charger.live", "The charge point has not confirmed that its transaction is over.")

    def close(self) -> None:
        self._central.close()

    def read_inlet(self, call: Call) -> dict[str, Any]:
        self._require_docked(call)
        inlet = self._inlet
        angles = (math.radians(inlet.roll), math.radians(inlet.pitch), inlet.yaw_rad)
        turn = {name: round(angle, 4) for name, angle in zip(("rx", "ry", "rz"), angles, strict=True)}
        return {**inlet.point(inlet.standoff_m), **turn, "arm": self.config["arm"]}

    def read_charger(self, call: Call) -> dict[str, Any]:
        return {"online": self._connector.online, "status": self._connector.status, **self._session()}

    def check_connect_charger(self, call: Call) -> None:
        self._require_docked(call)
        status = self._usable_status(call)
        if status != "Available" and not self._inlet.is_lined_up(self._pose(call)):
            raise _elsewhere(status)
        if status == "Available":
            for back_m in (self._inlet.standoff_m, 0.0):
                _require(self._move(call, back_m, dry_run=True), "accepted")

    def connect_charger(self, call: Call) -> Outcome:
        force, connector = call.args["force"], self._connector
        if not connector.may_be_live():
            if not self._inlet.is_lined_up(self._pose(call)):
                _require(self._move(call, self._inlet.standoff_m, force=force))
            pushed = self._move(call, 0.0, force=force, speed=_PUSH_MPS)
            if pushed.get("code") not in ("arm.contact", "arm.stalled"):
                _require(pushed)
            there = self._inlet.is_seated(pose := self._pose(call))
            if not (there and _within(_PILOT_S, lambda: connector.status != "Available", call.wait)):
                short_mm = 1000 * max(0.0, self._inlet.offsets_m(pose)[0])
                detail = (
                    f"The plug is not seated: the arm is {short_mm:.0f} mm short, and the charge point says "
                    f"{self._status(call)}. No transaction was started, and the arm has backed off. "
                    "Check where the inlet is, or allow more force."
                )
                self._switch_off(call)
                _require(self._move(call, self._inlet.standoff_m, force=force, speed=_PULL_MPS))
                return stalled("charger.unseated", detail)
        return self._switch_on(call, "robotd")

    def disconnect_charger(self, call: Call) -> Outcome:
        try:
            self._switch_off(call)
            if self._inlet.is_lined_up(self._pose(call)):
                _require(self._move(call, self._inlet.standoff_m, speed=_PULL_MPS))
            _within(_PILOT_S, lambda: self._connector.status not in PLUGGED, call.wait)
            if (status := self._status(call)) in (*PLUGGED, *LIVE):
                raise _elsewhere(status)
        except Refused as refusal:
            return stalled(refusal.code, refusal.detail)
        return reached("The charge point is off, and the plug is out.")

    def check_start_charging(self, call: Call) -> None:
        if call.args.get("connector_id", self._connector.id) != self._connector.id:
            raise Refused(
                "charger.connector", f"This robot's plug is connector {self._connector.id}. Use it."
            )
        self._require_seated(call)

    def start_charging(self, call: Call) -> Outcome:
        return self._switch_on(call, call.args["id_tag"])

    def stop_charging(self, call: Call) -> Outcome:
        try:
            self._switch_off(call)
        except Refused as refusal:
            return stalled(refusal.code, refusal.detail)
        return reached("The charge point is off. The plug was not moved.")

    def _switch_on(self, call: Call, id_tag: str) -> Outcome:
        connector = self._connector
        self._starting = True  # robotd hears of the hold with the next step, before any power flows
        try:
            self._require_seated(call)
            if not connector.is_live() and (failure := self._start(call, id_tag)):
                return failure
        finally:
            self._starting = False
        if not connector.is_running():
            detail = "The transaction is being ended, and the plug stays in. Try again, or disconnect."
            return stalled("charger.unstarted", detail)
        session = self._session()
        return reached(f"The plug is seated, and transaction {session['transaction_id']} runs.", **session)

    def _start(self, call: Call, id_tag: str) -> Outcome | None:
        connector = self._connector
        try:
            connector.expect(id_tag)
        except OSError as error:
            raise Refused("charger.record", f"No start can be recorded ({error}). Mend the disk.") from None
        try:
            if (answer := self._central.start(id_tag, call.wait)) == "Rejected":
                connector.refused()
            elif _within(self.config["reply_s"], connector.is_running, call.wait):
                return None
        except BaseException:
            connector.end()
            raise
        connector.end()
        return stalled(
            "charger.unstarted",
            f"The plug is seated, but no transaction began. The charge point's answer was {answer or 'none'}"
            f", and it says {connector.status or 'nothing'}. Try start_charging, or disconnect_charger.",
        )

    def _switch_off(self, call: Call) -> None:
        """Raises Refused unless the charge point itself has just said that no power can flow."""
        connector = self._connector
        connector.end()
        self._status(call)
        _within(self.config["reply_s"], lambda: not connector.is_live(), call.wait)
        status = self._status(call)
        if status not in DEAD or connector.may_be_live():
            advice = "It has not confirmed a stop. Try again, or switch it off by hand."
            if status in DEAD and not connector.is_live():
                advice = f"A start that it was sent may yet begin. Try again in {connector.doubt_s():.0f} s."
            raise Refused("charger.live", f"The plug stays in: the charge point says {status}. {advice}")

    def _status(self, call: Call) -> str:
        """Asked for afresh. Of a charge point that cannot be asked, the last on a link that still answers."""
        connector, before = self._connector, self._connector.reports
        answer = self._central.trigger("StatusNotification", call.wait)
        heard = answer is not None and (
            answer != "Accepted"
            or _within(self.config["reply_s"], lambda: connector.reports > before, call.wait)
        )
        if not heard or (status := connector.status) is None:
            raise Refused(
                "charger.offline",
                "The charge point is not connected, or gives no status, so the plug stays as it is. "
                "Check its network, and its URL and password for this robot.",
            )
        return status

    def _usable_status(self, call: Call) -> str:
        if (status := self._status(call)) not in ("Available", *PLUGGED, *LIVE):
            raise Refused("charger.unavailable", f"The charge point says {status}. See to it, and try again.")
        return status

    def _require_seated(self, call: Call) -> None:
        if (status := self._usable_status(call)) == "Available":
            raise Refused("charger.unseated", "The charge point senses no plug. Call connect_charger.")
        if not self._inlet.is_seated(self._pose(call)):
            raise _elsewhere(status)

    def _require_docked(self, call: Call) -> None:
        if (dock := self.config.get("dock")) is None or self.mock:
            return
        base = _require(call.step("read_base"), None)
        off_m = math.hypot(base["x"] - dock["x"], base["y"] - dock["y"])
        off_rad = abs(math.remainder(base["heading"] - dock["heading"], math.tau))
        if base["moving"] or off_m > _DOCKED_M or off_rad > _DOCKED_RAD:
            raise Refused(
                "charger.undocked",
                f"The robot must stand still at ({dock['x']:g}, {dock['y']:g}), heading {dock['heading']:g}. "
                f"It is {off_m:.3f} m and {off_rad:.3f} rad from that. Drive there first.",
            )

    def _session(self) -> dict[str, Any]:
        transaction = self._connector.transaction
        where = {"cp_id": self.config["charge_point"], "connector_id": self._connector.id}
        return where | {"transaction_id": transaction.id if transaction else None}

    def _pose(self, call: Call) -> dict[str, Any]:
        if isinstance(self._central, MockDepot):
            return self._central.pose
        return _require(call.step("read_arm_pose", arm=self.config["arm"]), None)

    def _move(self, call: Call, back_m: float, **how: float) -> dict[str, Any]:
        inlet = self._inlet
        goal = {**inlet.point(back_m), "pitch": inlet.pitch, "roll": inlet.roll}
        if isinstance(self._central, MockDepot):
            return self._central.move(goal, dry_run="dry_run" in how)
        return call.step("move_arm", arm=self.config["arm"], **goal, **how)


def _within(seconds: float, done: Callable[[], object], wait: Callable[[float], None]) -> bool:
    give_up_s = time.monotonic() + seconds
    while not done():
        if time.monotonic() > give_up_s:
            return False
        wait(_POLL_S)
    return True


def _require(reply: dict[str, Any], outcome: str | None = "reached") -> dict[str, Any]:
    """A reading has no outcome."""
    if "error" in reply or reply.get("outcome") != outcome:
        raise Refused(reply.get("code", "charger.unseated"), reply["detail"])
    return reply


def _elsewhere(status: str) -> Refused:
    detail = f"The charge point says {status}, but the arm does not have the plug fully in its inlet."
    return Refused("charger.mismatch", f"{detail} Look at the plug, and at `seated` in the config.")


def _tls(pem: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with os.fdopen(os.memfd_create("tls"), "w") as memory:
        print(pem, file=memory, flush=True)
        try:
            context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password="")
        except ssl.SSLError:
            detail = "`tls` must hold an unencrypted private key and its certificate, as PEM."
            raise Refused("charger.config", detail) from None
    return context
