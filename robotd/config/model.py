"""The config as robotd's processes are given it: checked, and with every file that it names read."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from robotd.body.battery import Choice
from robotd.common.features import FEATURES
from robotd.common.network import made_pair, url_of
from robotd.common.processes import HEADER_CHIP
from robotd.envelope.grant import Grant
from robotd.envelope.settings import Settings

T = TypeVar("T")

TRAIL_CAP_MIB = 4096  # a day of streaming fits in a quarter of it

_Line = Annotated[int, Meta(ge=0, le=65535)]  # The kernel counts a chip's lines in 16 bits.
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Gpio(Struct, frozen=True):
    """The hardware stop's lines, by their offsets on the chip."""

    chip: str = HEADER_CHIP
    stop_button: _Line | None = None
    heartbeat: _Line | None = None


class Config(Settings, Struct, frozen=True, kw_only=True):
    """Paths are absolute. Hosts are lower-case, and an IPv6 address has no brackets."""

    state_dir: str
    host: str
    port: int
    grant_path: str
    local_grant: Grant | None
    start_pose: tuple[float, float, float] | None
    allowed_hosts: tuple[str, ...]
    warnings: tuple[str, ...]
    slowed_from_hz: int | None = None  # the file's `rate_hz`, if USB's latency has forced a lower one
    battery: Choice | None = None
    gpio: Gpio = Gpio()
    trail_cap_mib: int = TRAIL_CAP_MIB
    zeros_path: str = ""
    tls: tuple[str, str] | None = None  # the certificate, then the key
    secrets: tuple[str, ...] = ()  # the files and folders that no worker may read
    features: tuple[str, ...] = ()  # those to load, in order
    tables: dict[str, Any] = {}  # by key, what the features have made of theirs, as plain data

    def table(self, key: str, type: type[T]) -> T:
        """For the feature that owns the key."""
        return msgspec.convert(self.tables[key], type)

    @property
    def left_out(self) -> str:
        """A sentence that names the features that are not loaded, if there are any."""
        names = ", ".join(name for name in FEATURES if name not in self.features)
        return names and f"The config's `features` leaves out {names}."

    @property
    def makes_tls(self) -> bool:
        """Whether `tls` is the pair that `robotd run` makes if it is absent."""
        return self.tls == tuple(map(str, made_pair(Path(self.state_dir), "robotd")))

    @property
    def public_url(self) -> str:
        return url_of(self.host, self.port, bool(self.tls))

    @property
    def own_url(self) -> str:
        """Where a program on the robot finds it."""
        return url_of(_LOOPBACK.get(self.host, self.host), self.port, bool(self.tls))
