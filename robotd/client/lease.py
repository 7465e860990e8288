"""Keeping limbs between motions. The renewing is done here, so that nobody has to remember it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self
from urllib.parse import quote

from robotd.client.errors import RobotError, TooFast, Unreachable
from robotd.client.results import Json

# Two renewals in a row can be missed without losing the lease.
_RENEWALS_PER_LIFE = 3


class Lease:
    """Held until `release`, or the end of its `with` block. `lost` is the error that ended it sooner."""

    def __init__(
        self, request: Callable[[str, str, Json | None], Json], limbs: Sequence[str], ttl_s: float
    ) -> None:
        self.limbs = tuple(limbs)
        self.lost: RobotError | None = None
        self._request, self._ttl_s = request, ttl_s
        self._body: Json = {"limbs": self.limbs, "ttl_s": ttl_s}
        self._over = threading.Event()
        request("POST", "/leases", self._body)
        threading.Thread(target=self._renew, name="robotd-lease", daemon=True).start()

    @property
    def held(self) -> bool:
        return self.lost is None and not self._over.is_set()

    def release(self) -> None:
        """Never raises: a lease that cannot be given back lapses by itself."""
        if self._over.is_set():
            return
        self._over.set()
        with suppress(RobotError):
            for limb in self.limbs:
                self._request("DELETE", f"/leases/{quote(limb, safe='')}", None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _renew(self) -> None:
        missed = 0
        while self.lost is None and not self._over.wait(self._ttl_s / _RENEWALS_PER_LIFE):
            try:
                self._request("POST", "/leases/renew", self._body)
                missed = 0
            except RobotError as error:
                missed += 1
                passing = isinstance(error, Unreachable | TooFast) and missed < _RENEWALS_PER_LIFE
                if not (passing or self._over.is_set()):
                    self.lost = error
