"""What the owner's console shows: `/robot`, `/grants`, and `/watch` for all that changes."""

import math
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
from aiohttp import web
from msgspec import Raw, Struct

from robotd import __version__
from robotd.body import kinematics
from robotd.body.description import Description
from robotd.dispatch.ports import NO_CONTROL
from robotd.dispatch.replies import Reply
from robotd.envelope.capsule import to_capsule
from robotd.envelope.explain import explain
from robotd.envelope.grant import Grant
from robotd.envelope.intersection import intersect
from robotd.envelope.messages import ArmView, Snapshot
from robotd.envelope.ready import READY_GRANTS, ready_grant
from robotd.features.cameras.settings import cameras_of
from robotd.features.navigation.layout import Place, Surface
from robotd.features.navigation.room import Room
from robotd.gateway.http import status, stream
from robotd.gateway.http.exchange import Exchange, Route, Services, json_response
from robotd.motion.actions import Actions
from robotd.skills import readings

_FRAMES_PER_STATE = 10
# These are most of a trail's bytes, and are for the referee.
_BULK = ("applied", "start", "end", "path", "robot", "ceiling", "local_grant", "grant")


class GrantShown(Struct, frozen=True):
    """`grant` is a capsule, and `allows` the same in words."""

    name: str
    grant: dict[str, Any]
    allows: list[str]


class GrantList(Struct, frozen=True):
    grants: list[GrantShown]


class RobotShown(Struct, frozen=True):
    """`caller` is who asked, as leases and the trail name it."""

    caller: str
    version: str
    body: Description
    ceiling: GrantShown
    places: dict[str, Place]
    surfaces: dict[str, Surface]
    cameras: list[str]
    max_temperature_c: float


def _shown(name: str, grant: Grant) -> GrantShown:
    return GrantShown(name, to_capsule(grant), explain(grant))


async def _robot(exchange: Exchange, room: Room) -> web.Response:
    config, caller = exchange.services.config, exchange.caller
    shown = RobotShown(
        caller=caller.id,
        version=__version__,
        body=config.description,
        ceiling=_shown(caller.grant.name, caller.grant),
        places=room.places,
        surfaces=room.surfaces,
        cameras=list(cameras_of(config)),
        max_temperature_c=config.floors.max_temperature_c,
    )
    return json_response(shown)


async def _grants(exchange: Exchange) -> web.Response:
    ceiling = exchange.caller.grant
    grants = [_shown(name, intersect(ready_grant(name), ceiling)) for name in READY_GRANTS]
    return json_response(GrantList(grants))


async def _watch(exchange: Exchange, actions: Actions) -> web.StreamResponse:
    async with stream.opened(exchange) as socket:
        await stream.send_frames(exchange, socket, _frames(exchange.services, actions))
    return socket


def _frames(services: Services, actions: Actions) -> Iterator[bytes]:
    sent = seen = 0
    while True:
        frame: dict[str, object] = {
            "t": round(time.monotonic(), 3),
            "now": _now(services.switches.snapshot(), services.config.description, actions),
            "leases": services.authority.leases.listing(),
        }
        seen, items = services.trail.since(seen)
        if items:
            frame["events"] = [_brief(item.stamp[0], item.event) for item in items]
        # Each change to the approvals is an event.
        if items or not sent % _FRAMES_PER_STATE:
            frame["approvals"] = services.authority.approvals.listing()
        if not sent:
            frame["features"] = services.config.features
        if not sent % _FRAMES_PER_STATE:
            frame["state"] = status.full_state(services)
        sent += 1
        yield msgspec.json.encode(frame)


def _now(snapshot: Snapshot | None, body: Description, actions: Actions) -> Reply:
    if snapshot is None:
        return {"ok": False, "state": "stopped", "cause": NO_CONTROL}
    links, references = {}, {}
    for name, view in snapshot.arms.items():
        if view.fresh:
            arm = body.arms[name]
            capsules = kinematics.capsules(view.joints_rad, arm.mount_m, arm.mount_yaw_rad)
            links[name] = [[round(value, 4) for value in capsule] for capsule in capsules]
            references[name] = _reference(name, view, actions)
    return {
        "ok": True,
        "state": snapshot.state,
        "cause": snapshot.cause,
        "problem": snapshot.problem,
        "unconfirmed": snapshot.unconfirmed,
        "pose": status.floor_pose(snapshot.pose) if snapshot.base else None,
        "joints": readings.every_arm(snapshot, readings.joints),
        "arms": readings.every_arm(snapshot, readings.arm_pose),
        "head": readings.attempt(lambda: readings.head(snapshot)) if snapshot.head else None,
        "links": links,
        "references": references,
    }


def _reference(arm: str, view: ArmView, actions: Actions) -> dict[str, float]:
    """Where control wants an arm, in an action's units.

    A stream that began from the readings instead would sag by their error each time, and loosen a grip.
    """
    joints, jaw = view.reference_rad[:5], view.reference_rad[5:]
    *_, roll = actions.spelled(f"{arm}_arm", joints).values()
    (gripper,) = actions.spelled(f"{arm}_gripper", jaw).values()
    x, y, z = kinematics.tip(joints)
    pitch = math.degrees(kinematics.pitch(joints))
    values = {"x": x, "y": y, "z": z, "pitch": pitch, "roll": roll, "gripper": gripper}
    return {key: round(value, 5) for key, value in values.items()}


@lru_cache(maxsize=512)
def _brief(at: float, encoded: bytes) -> Raw:
    event = {key: value for key, value in msgspec.json.decode(encoded).items() if key not in _BULK}
    return Raw(msgspec.json.encode(event | {"at": round(at, 3)}))


ROUTES = (
    Route("GET", "/robot", "operator", _robot, "The body, the ceiling and the room.", RobotShown),
    Route("GET", "/grants", "operator", _grants, "The ready grants, within the ceiling.", GrantList),
    Route(
        "GET",
        "/watch",
        "operator",
        _watch,
        "A WebSocket of the limbs, leases, approvals and trail.",
        streams="websocket",
    ),
)
