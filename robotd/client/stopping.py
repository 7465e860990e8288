"""Reading the daemon's answer to a stop. Only a stop that is confirmed in full returns quietly."""

from robotd.client.errors import RobotError, StopIncomplete, Unreachable
from robotd.client.results import Json
from robotd.client.transport import Transport

NOT_CONFIRMED = "The stop is NOT confirmed: cut the power."


def estop(transport: Transport, timeout_s: float) -> None:
    """Raises StopIncomplete, or Unreachable if nothing shows that the stop was made."""
    try:
        reply, doubt = transport.estop(timeout_s)
    except RobotError as error:
        raise Unreachable(error.code, f"{error.detail} {NOT_CONFIRMED}") from error
    require_rest(reply)
    if "detail" in reply or reply.get("state") != "stopped":
        said = reply.get("detail", "The robot has not stopped.")
        raise Unreachable("stop.unconfirmed", f"{said} {NOT_CONFIRMED}")
    if reply.get("unconfirmed_drivers"):
        if doubt:
            raise Unreachable("stop.driver", f"The stop was answered, but {_late(reply)} {doubt.detail}")
        raise _incomplete("stop.driver", f"The robot is stopped, but {_late(reply)}", reply)
    if doubt:
        raise Unreachable("stop.unverified", f"The stop was sent and answered. {doubt.detail}")


def require_rest(reply: Json) -> None:
    """Raises StopIncomplete if the reply names servos. Its `detail` says what to do about them."""
    if reply.get("unconfirmed"):
        also = f" Also, {_late(reply)}" if reply.get("unconfirmed_drivers") else ""
        raise _incomplete("stop.servo", f"{reply.get('detail', NOT_CONFIRMED)}{also}", reply)


def _late(reply: Json) -> str:
    names = ", ".join(reply["unconfirmed_drivers"])
    return f"these drivers have not confirmed it: {names}. Check their devices."


def _incomplete(code: str, detail: str, reply: Json) -> StopIncomplete:
    error = StopIncomplete(code, detail)
    error.servos = tuple(reply.get("unconfirmed", ()))
    error.drivers = tuple(reply.get("unconfirmed_drivers", ()))
    # To the readers of a reply, a `detail` means that the robot itself may still be moving.
    error.reply = reply | {"code": code, "detail": detail} if error.servos else reply
    return error
