"""What a feature is to the gateway. `robotd/features/NAME/feature.py` has a subclass, called `FEATURE`."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, TypeVar

from aiohttp import web

from robotd.authority.identity import Caller
from robotd.authority.service import Authority
from robotd.config.model import Config
from robotd.dispatch.clearance import DriveGuard
from robotd.dispatch.mover import Mover
from robotd.dispatch.ports import ControlLink, OtherBodies
from robotd.dispatch.registry import Registry, Skill
from robotd.dispatch.sequence import Dispatch
from robotd.envelope.grant import Grant
from robotd.envelope.messages import Snapshot
from robotd.gateway.http.exchange import Route
from robotd.gateway.skill_folders import Folder
from robotd.skills.sensing import Landmarks
from robotd.trail.writer import Trail

F = TypeVar("F", bound="Feature")


class Finder(Protocol):
    def __call__(self, kind: type[F]) -> F: ...


@dataclass(frozen=True)
class Core:
    """What a feature is lent as it starts. It hands its services only the parts that they need."""

    authority: Authority
    trail: Trail
    link: ControlLink
    mover: Mover
    dispatch: Dispatch
    landmarks: Landmarks
    warn: Callable[[Caller, str, float], None]  # tells the room, by every feature's `warn`
    feature: Finder  # gives one that the manifest `needs`, and which has therefore started
    real_time: bool  # on a simulated clock, no silence is a fault


class Feature:
    """It is made from the config alone, so that `robotd check` can ask about it, and then started.

    A skill's or a route's handler may take further parameters. Each is given the service of that type, from
    those that `start` returns.
    """

    SKILLS: ClassVar[tuple[Skill, ...]] = ()
    ROUTES: ClassVar[tuple[Route, ...]] = ()
    STATE: ClassVar[tuple[tuple[Any, ...], ...]] = ()  # its fields of `/state`: name, type and any default
    INSTALLABLE: ClassVar[tuple[str, ...]] = ()  # skills that a grant may name before they are installed
    WEB: ClassVar[Path | None] = None  # a folder of files to serve under /web/

    folder: Folder | None = None  # of skills that are added while robotd runs
    guard: DriveGuard | None = None  # clears each drive that needs a claim; only one feature may
    bodies: OtherBodies | None = None  # whatever it moves without control

    def __init__(self, config: Config) -> None:
        self.config = config

    def configured_skills(self, earlier: Registry) -> Iterable[Skill]:
        """Those that depend on the config. Raises SetupError."""
        return ()

    def configured_routes(self) -> Iterable[Route]:
        return ()

    def warnings(self, skills: Registry) -> Iterable[str]:
        """What is amiss with its config, now that every skill is known."""
        return ()

    def check_grant(self, grant: Grant) -> None:
        """Raises SetupError for a grant that may not be handed out."""

    def start(self, core: Core) -> Sequence[object]:
        """Returns its services."""
        return ()

    async def run(self) -> None:
        """Work of its own, from when the gateway serves until it leaves."""

    def observe(self, snapshot: Snapshot) -> None:
        """Each state of the robot. It must not block."""

    def state(self) -> dict[str, object]:
        """The values of `STATE`."""
        return {}

    def warn(self, caller: Caller, text: str, seconds: float) -> None:
        """Tell the people in the room, if it can. Raises Refusal."""

    def is_screen(self, request: web.BaseRequest) -> bool:
        """Whether the request may use the routes that are for the robot's own screen."""
        return False

    def estop(self) -> dict[str, asyncio.Future[bool]]:
        """For `/estop` alone, which does not wait for control. By device, whether it has confirmed.

        Every other stop, from the wired button to a fault, shows only in `observe`. Stop there too.
        """
        return {}

    async def close(self) -> None:
        """The gateway is leaving."""
