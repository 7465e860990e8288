"""For `mock = true`: an arm and a charge point in memory, so that nothing moves and nothing listens."""

from collections.abc import Callable
from typing import Any

from robotd.features.drivers.shipped.charger.connector import Connector
from robotd.features.drivers.shipped.charger.inlet import Inlet


class MockDepot:
    def __init__(self, connector: Connector, inlet: Inlet) -> None:
        self.pose: dict[str, Any] = {**inlet.point(inlet.standoff_m), "pitch": inlet.pitch}
        self._connector, self._inlet = connector, inlet
        connector.linked(True)
        connector.on_end = self._report
        self._report()

    def move(self, goal: dict[str, float], dry_run: bool) -> dict[str, Any]:
        if not dry_run:
            self.pose = goal
            self._report()
        return {"outcome": "accepted" if dry_run else "reached"}

    def trigger(self, message: str, wait: Callable[[float], None]) -> str:
        self._report()
        return "Accepted"

    def start(self, id_tag: str, wait: Callable[[float], None]) -> str:
        self._connector.started(self._connector.id, id_tag, "mock")
        self._report()
        return "Accepted"

    def close(self) -> None:
        self._connector.linked(False)

    def _report(self) -> None:
        connector = self._connector
        if (unwanted := connector.unwanted()) is not None:
            connector.stopped(unwanted)
        idle = "Preparing" if self._inlet.is_seated(self.pose) else "Available"
        connector.reported("Charging" if connector.transaction else idle)
