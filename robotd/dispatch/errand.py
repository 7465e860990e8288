"""What a lookup's handler is given: a way to pay for a request. It can neither read nor move the robot."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from robotd.authority.budgets import Cost
from robotd.common.errors import Refusal
from robotd.dispatch.ledger import Call, Ledger
from robotd.dispatch.replies import Report

_REQUEST = Cost(api_calls=1)


class Errand:
    """`family` is shared by a token and all that it hands on. `sent` says whether any request has left."""

    def __init__(self, call: Call, family: str, ledger: Ledger, still_wanted: Callable[[], None]) -> None:
        self.family, self.sent = family, False
        self._call, self._ledger, self._still_wanted = call, ledger, still_wanted

    @asynccontextmanager
    async def paying(self, where: str, began: Callable[[], bool]) -> AsyncIterator[None]:
        """One request is paid for and on disk before the block, and refunded unless it `began`."""
        async with self._ledger.paying(self._call, _REQUEST, self._still_wanted) as paid:
            paid.report = Report("killed", f"The request to {where} was cut short.")
            try:
                yield
                paid.report = Report("reached", f"{where} replied.")
            except Refusal as refusal:
                paid.report = Report("stalled" if began() else "denied", refusal.detail, refusal.code)
                raise
            finally:
                paid.begun = began()
                self.sent |= paid.begun
