"""A call that goes on after its reply."""

import time
from collections.abc import Callable
from urllib.parse import quote

from robotd.client.results import Json, Result

_POLL_S = 0.05


class Job:
    """A motion that goes on without its caller waiting."""

    def __init__(self, request: Callable[[str, str], Json], job_id: str) -> None:
        self.id = job_id
        self._request = request
        self._path = f"/jobs/{quote(job_id, safe='', errors='replace')}"

    def poll(self) -> Result:
        """The outcome is `accepted` until the job has ended."""
        return Result.from_json(self._request("GET", self._path))

    def wait(self, timeout_s: float | None = None) -> Result:
        """Raises TimeoutError, leaving the job running, if it has not ended in time."""
        began_s = time.monotonic()
        while (result := self.poll()).outcome == "accepted":
            if timeout_s is not None and time.monotonic() - began_s >= timeout_s:
                raise TimeoutError(f"Job {self.id} is still running after {timeout_s:g} s.")
            time.sleep(_POLL_S)
        return result

    def cancel(self) -> Result:
        """Brake, and return how the job ended."""
        return Result.from_json(self._request("DELETE", self._path))
