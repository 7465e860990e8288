"""`robotd stop`. It reads no token, and no broken config or wrong certificate keeps it from trying."""

from contextlib import suppress

from robotd.client import DEFAULT_URL, Client, RobotError, StopIncomplete, Unreachable
from robotd.client.stopping import NOT_CONFIRMED
from robotd.terminal.output import FAILED, UsageError, complain, report, report_failure
from robotd.terminal.target import Options, connect, find_pin, find_url

_ANSWER_S = 3.0  # the daemon waits up to a second for the servos
_HALT = "With no daemon running, `robotd halt --config FILE` on the robot stops it."
_STATUS = "See `robotd status`."
_ADVICE = {"stop.servo": _STATUS, "stop.driver": _STATUS, "stop.unverified": NOT_CONFIRMED}


def stop(options: Options, as_json: bool) -> int:
    try:
        url = connect(find_url(options), None).url
    except UsageError as error:
        if options.url:
            report_failure("usage", f"{error} The robot was NOT stopped.", as_json)
            return FAILED
        complain(f"{error} Trying {DEFAULT_URL} instead.")
        url = DEFAULT_URL
    try:
        url = _send(url, find_pin(options, url))
    except RobotError as error:
        reply = error.reply if isinstance(error, StopIncomplete) else None
        report_failure(error.code, f"{error.detail} {_ADVICE.get(error.code, _HALT)}", as_json, reply)
        return FAILED
    said = f"The robot at {url} is stopped. To go on: `robotd reset`, then `robotd enable`."
    report(as_json, {"state": "stopped"}, said)
    return 0


def _send(url: str, pin: str | None) -> str:
    """The address that answered. A daemon may have started before TLS was put in its config, or taken out."""
    try:
        return _estop(url, pin)
    except RobotError as error:
        if error.code in ("client.tls", "client.disconnected"):
            scheme, _, rest = url.partition("://")
            with suppress(Unreachable):
                return _estop(f"{'http' if scheme == 'https' else 'https'}://{rest}", pin)
        raise


def _estop(url: str, pin: str | None) -> str:
    try:
        client = Client(url, fingerprint=pin, timeout_s=_ANSWER_S)
    except ValueError:
        client = Client(url, timeout_s=_ANSWER_S)
    with client:
        try:
            client.estop()
        except RobotError as error:
            if error.code != "stop.unverified" or pin:
                raise
            complain("No fingerprint was given, so nothing proves that it was the robot that answered.")
    return url
