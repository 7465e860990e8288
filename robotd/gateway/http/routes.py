"""The core's routes, and who may use each. The server enforces this table, and OpenAPI is drawn from it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web
from msgspec import Meta, Struct

from firmware_limits.latch import State
from robotd.common.listeners import isolated
from robotd.dispatch.jobs import JobReport
from robotd.dispatch.ports import Stopped
from robotd.dispatch.registry import Arguments
from robotd.dispatch.validation import validate
from robotd.gateway.http import actions, hold, openapi, status, tokens
from robotd.gateway.http.connection import Connection
from robotd.gateway.http.exchange import Exchange, Route, Services, json_response, raw_response
from robotd.gateway.http.metrics import serve_metrics
from robotd.gateway.http.stream import STREAM_SKILLS, serve_stream
from robotd.trail.events import Operated, StopAsked

_Place = Annotated[float, Meta(ge=-1e4, le=1e4)]  # As for the config's `start_pose`.
_T = TypeVar("_T")

_describer = ThreadPoolExecutor(1, "schemas")


class Switched(Struct, frozen=True):
    state: State


class Disabling(Arguments, frozen=True, kw_only=True):
    release: Annotated[bool, Meta(description="Also let the arms go limp.")] = False


class Placing(Arguments, frozen=True, kw_only=True):
    """Where the robot stands, in metres and radians in the floor frame."""

    x: _Place
    y: _Place
    heading: _Place


async def _health(exchange: Exchange) -> web.Response:
    return json_response(status.health(exchange.services.switches.snapshot(), exchange.identity))


def stop(services: Services, address: str) -> Awaitable[Stopped]:
    """Called as soon as a request to stop is heard, ahead of its turn."""
    stopped = services.switches.estop(f"A caller at {address} asked for an emergency stop.")
    with isolated("Recording a stop"):
        services.trail.append(StopAsked(f"caller at {address}"))
    return stopped


async def _estop(exchange: Exchange) -> web.Response:
    return json_response(await asyncio.shield(Connection.of(exchange.request).stopped()))


async def _reset(exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, "/reset")
    return await _operated(exchange, "reset", {}, Switched(await exchange.services.switches.reset()))


async def _enable(exchange: Exchange) -> web.Response:
    validate(exchange.body, Arguments, "/enable")
    return await _operated(exchange, "enable", {}, Switched(await exchange.services.switches.enable()))


async def _disable(exchange: Exchange) -> web.Response:
    release = validate(exchange.body, Disabling, "/disable").release
    with isolated("Recording a stop"):
        exchange.services.trail.append(Operated("disable", {"release": release}))
    return json_response(await exchange.services.switches.disable(release))


async def _pose(exchange: Exchange) -> web.Response:
    place = validate(exchange.body, Placing, "/pose")
    pose = await exchange.services.switches.set_pose(place.x, place.y, place.heading)
    return await _operated(exchange, "pose", msgspec.to_builtins(place), status.floor_pose(pose))


async def _operated(exchange: Exchange, what: str, args: dict[str, float], reply: Struct) -> web.Response:
    exchange.services.trail.append(Operated(what, args))
    await exchange.services.dispatch.written()
    return json_response(reply)


async def _state(exchange: Exchange) -> web.Response:
    return json_response(status.full_state(exchange.services))


async def _skill(exchange: Exchange) -> web.Response:
    dispatch = exchange.services.dispatch
    return json_response(await dispatch.call(exchange.caller, exchange.parameter, exchange.body))


async def _job(exchange: Exchange) -> web.Response:
    return json_response(exchange.services.dispatch.jobs.get(exchange.caller, exchange.parameter))


async def _cancel_job(exchange: Exchange) -> web.Response:
    with isolated("Recording a stop"):
        exchange.services.trail.append(StopAsked(exchange.caller.id, "cancel"))
    return json_response(await exchange.services.dispatch.jobs.cancel(exchange.caller, exchange.parameter))


async def _skills(exchange: Exchange) -> web.Response:
    skills = tuple(exchange.services.dispatch.registry.granted(exchange.caller.grant))
    return await _described(lambda: json_response(openapi.skill_list(skills, exchange.caller)))


async def _openapi(exchange: Exchange) -> web.Response:
    routes = tuple(route for route in exchange.services.routes if route.admits(exchange.caller))
    skills = tuple(exchange.services.dispatch.registry.granted(exchange.caller.grant))
    document = await _described(lambda: msgspec.json.encode(openapi.document(routes, skills)))
    return raw_response(document, "application/json")


async def _described(describe: Callable[[], _T]) -> _T:
    """Drawing the schemas takes long enough to hold up a stop, so it is done off the event loop."""
    return await asyncio.get_running_loop().run_in_executor(_describer, describe)


ESTOP = Route(
    "POST", "/estop", "anyone", _estop, "Stop the robot. Any body is ignored.", Stopped, limited=False
)
SKILL = Route("POST", openapi.SKILL_PATH, "caller", _skill, "Call a skill.")


def core_routes(moving: tuple[str, ...], more_state: Sequence[tuple[Any, ...]]) -> tuple[Route, ...]:
    """`moving` names the skills that move, and `more_state` has the fields that features add to `/state`."""
    return (
        Route("GET", "/health", "anyone", _health, "Whether control is alive, and its state.", status.Health),
        ESTOP,
        Route("POST", "/reset", "operator", _reset, "Clear a stop whose cause is gone.", Switched),
        Route("POST", "/enable", "operator", _enable, "Check the servos and allow motion.", Switched),
        Route("POST", "/disable", "operator", _disable, "End all motion.", Stopped, Disabling, limited=False),
        Route("POST", "/pose", "operator", _pose, "Say where the robot stands.", status.FloorPose, Placing),
        Route(
            "GET",
            "/state",
            "operator",
            _state,
            "Everything that the daemon knows.",
            status.described(more_state),
        ),
        SKILL,
        Route("GET", "/jobs/{id}", "caller", _job, "How one of your jobs stands.", JobReport),
        Route(
            "DELETE",
            "/jobs/{id}",
            "caller",
            _cancel_job,
            "Cancel one of your jobs.",
            JobReport,
            limited=False,
        ),
        Route("GET", "/skills", "caller", _skills, "The skills that you may call.", openapi.SkillList),
        Route("GET", "/openapi.json", "caller", _openapi, "The routes and skills that you may use."),
        Route(
            "GET",
            "/stream",
            "caller",
            serve_stream,
            "A WebSocket of the robot's state.",
            needs=STREAM_SKILLS,
            streams="websocket",
            counts=("max_frames",),
        ),
        Route(
            "GET",
            "/metrics",
            "caller",
            serve_metrics,
            "Prometheus figures.",
            needs=("read_joints", "observe"),
        ),
        *tokens.ROUTES,
        *tokens.lease_routes(moving),
        *hold.ROUTES,
        *actions.ROUTES,
    )
