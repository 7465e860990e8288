"""Skills that tell of the room, and drive around what is in the way."""

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from robotd.dispatch.handles import Hands, Senses
from robotd.dispatch.ports import Rejected
from robotd.dispatch.registry import Arguments, Waitable, actuate, sense
from robotd.dispatch.replies import Report
from robotd.features.navigation.floor import length_m
from robotd.features.navigation.layout import Place, Surface, named
from robotd.features.navigation.room import Room
from robotd.features.navigation.task import Task
from robotd.skills.driving import Speed

Label = Annotated[str, Meta(min_length=1, max_length=48, description="A name that `read_room` gives.")]
FloorMetres = Annotated[float, Meta(ge=-1e4, le=1e4, description="Metres, in the floor frame.")]


class GoTo(Waitable, frozen=True, kw_only=True):
    place: Label | None = None
    x: FloorMetres | None = None
    y: FloorMetres | None = None
    heading: Annotated[float, Meta(description="Radians anticlockwise from +x, to end facing.")] | None = None
    speed: Speed | None = None


class RoomReading(Struct, frozen=True):
    """Places are x, y and heading."""

    ok: bool
    places: dict[str, Place]
    surfaces: dict[str, Surface]


@sense
async def read_room(senses: Senses, args: Arguments, room: Room) -> RoomReading:
    """The places and surfaces that the owner has named."""
    return RoomReading(True, room.places, room.surfaces)


@actuate(moves="base")
async def go_to(hands: Hands, args: GoTo, room: Room) -> Report:
    """Drive to a named place, or to x and y, by a route around keep-outs and furniture."""
    task, heading = Task(hands, room, args.speed), args.heading
    if args.place is not None and (args.x, args.y, heading) == (None, None, None):
        x, y, heading = named("place", args.place, room.places)
    elif args.place is None and args.x is not None and args.y is not None:
        x, y = args.x, args.y
    else:
        raise Rejected(400, "request.argument", "go_to: give `place` alone, or else `x` and `y`.")
    task.require("move_base")
    floor = task.floor()
    legs = await room.think(partial(floor.route, x, y, heading))

    async def work() -> Report:
        await task.drive(x, y, heading)
        where = f"the {args.place}" if args.place else f"({x:g}, {y:g})"
        return Report(
            "reached", f"By its wheels the base is at {where}, after {length_m(floor.here, legs):.1f} m."
        )

    return await task.run([], work)


SKILLS = (read_room, go_to)
