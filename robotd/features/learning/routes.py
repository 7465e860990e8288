"""The route that describes this robot in LeRobot's terms."""

from math import degrees

from aiohttp import web
from msgspec import Struct

from robotd.body.calibration import scale_for
from robotd.features.cameras.settings import cameras_of
from robotd.features.learning.keys import keys_by_part, own_keys
from robotd.gateway.http.exchange import Exchange, Route, json_response


class Keys(Struct, frozen=True):
    """Keys are XLeRobot's, and `own` has this robot's for each.

    `degrees_at_100` is a joint's angle where LeRobot's range mode reads 100; both read 0 together.
    """

    parts: dict[str, tuple[str, ...]]
    own: dict[str, str]
    degrees_at_100: dict[str, float]
    cameras: list[str]


async def _keys(exchange: Exchange) -> web.Response:
    config = exchange.services.config
    body, ends = config.description, {}
    own = own_keys(body)
    joints = {f"{motor.name}.pos": motor for motor in body.motors if motor.role in ("joint", "head")}
    for key, name in own.items():
        if motor := joints.get(name):
            entry = config.calibration[motor.name]
            tick = entry.range_min if entry.drive_mode else entry.range_max
            ends[key] = degrees(scale_for(motor, entry).to_rad(tick))
    return json_response(Keys(keys_by_part(body), own, ends, list(cameras_of(config))))


ROUTES = (Route("GET", "/keys", "caller", _keys, "LeRobot's keys for this robot, and its ranges.", Keys),)
