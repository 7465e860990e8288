"""Who answers on an adapter, and which robot and bus that makes it. Nothing here writes to a servo."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

from robotd.body.description import BUILT_IN, Description
from robotd.body.description_file import load_description
from robotd.bus.port import BAUD
from robotd.setup.chain import BAUD_RATES, Chain, Table

USUAL_IDS = range(1, 11)
_ALL_IDS = range(254)


@dataclass
class Survey:
    tables: dict[int, Table] = field(default_factory=dict)
    crowded: set[int] = field(default_factory=set)  # ids that more than one servo has
    other_baud: dict[int, int] = field(default_factory=dict)  # id to rate
    garbled_replies: int = 0

    @property
    def ids(self) -> set[int]:
        return self.tables.keys() | self.crowded

    def __str__(self) -> str:
        parts = [name_ids(self.tables)] if self.tables else []
        parts += [f"several servos with id {servo_id}" for servo_id in sorted(self.crowded)]
        parts += [f"id {servo_id} at {baud} baud" for servo_id, baud in self.other_baud.items()]
        return "; ".join(parts) or "no servo answers"


def name_ids(ids: Collection[int]) -> str:
    return f"id{'s' * (len(ids) > 1)} {', '.join(map(str, sorted(ids)))}"


def survey(chain: Chain, expected: Collection[int] = ()) -> Survey:
    """The usual ids at 1 Mbaud. If any of `expected` is not there, every id and the other rates too."""
    found, usual = Survey(), sorted({*USUAL_IDS, *expected})
    chain.garbled_replies = 0
    heard = chain.sweep(usual) | chain.sweep(usual)
    _look(chain, heard | set(expected), found)
    if set(expected) - found.ids:
        _look(chain, chain.sweep(_ALL_IDS) - found.ids, found)
        found.other_baud = other_rates(chain, usual)
    found.garbled_replies = chain.garbled_replies
    return found


def widen(chain: Chain) -> Survey:
    """For a lone servo of unknown history."""
    found = Survey()
    _look(chain, chain.sweep(_ALL_IDS), found)
    if not found.ids:
        found.other_baud = other_rates(chain, range(21))
    return found


def other_rates(chain: Chain, ids: Sequence[int]) -> dict[int, int]:
    found: dict[int, int] = {}
    try:
        for baud in BAUD_RATES[1:]:
            chain.set_baud(baud)
            found |= dict.fromkeys(chain.sweep(ids), baud)
    finally:
        chain.set_baud(BAUD)
    return found


def _look(chain: Chain, ids: Collection[int], found: Survey) -> None:
    for servo_id in sorted(ids):
        before = chain.garbled_replies
        table = chain.read(servo_id)
        if (table or chain.garbled_replies > before) and chain.is_crowded(servo_id):
            found.crowded.add(servo_id)
            chain.garbled_replies = before
        elif table:
            found.tables[servo_id] = table


def bus_ids(robot: Description, bus: str) -> set[int]:
    return {motor.id for motor in robot.motors if motor.bus == bus}


def best_wirings(
    robot: Description, ids: Mapping[str, set[int]], named: Mapping[str, str]
) -> list[dict[str, str]]:
    """Every way of giving each bus an adapter that leaves the fewest ids missing or out of place."""
    ways = [dict(zip(robot.buses, paths, strict=True)) for paths in permutations(ids, len(robot.buses))]
    ways = [way for way in ways if named.items() <= way.items()]
    misfits = [sum(len(bus_ids(robot, bus) ^ ids[path]) for bus, path in way.items()) for way in ways]
    return [way for way, count in zip(ways, misfits, strict=True) if count == min(misfits)]


def recognise(ids: Mapping[str, set[int]]) -> str | None:
    """The built-in robot that has exactly these ids on its buses."""
    found = sorted(sorted(each) for each in ids.values() if each)
    for name in BUILT_IN:
        robot = load_description(name)
        if found == sorted(sorted(bus_ids(robot, bus)) for bus in robot.buses):
            return name
    return None
