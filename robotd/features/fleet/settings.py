"""The config's `[fleet]` table: where the arbiter is."""

import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from robotd.common.errors import SetupError
from robotd.common.network import Network
from robotd.common.remote_service import RemoteService, checked
from robotd.common.schema import printable
from robotd.config.tables import Source

_NAME = r"[^\x00-\x1f\x7f-\x9f]{1,48}"  # as the arbiter takes it


class FleetSettings(Struct, frozen=True):
    """`name` is what a robot that is refused hears of this one."""

    url: str
    name: str
    ca_file: str | None = None
    fingerprint: str | None = None
    network: Network = "tls"

    @property
    def service(self) -> RemoteService:
        return RemoteService(
            (self.url,), ca_file=self.ca_file, fingerprint=self.fingerprint, network=self.network
        )

    @property
    def exposure(self) -> str | None:
        return self.service.exposure(self.url, "the secret that releases this robot's claims", "fleet")


class Keys(Struct):
    fleet: FleetSettings | None = None


def read(keys: Keys, source: Source) -> dict[str, object]:
    config, robot = source.config, source.config.description
    if keys.fleet is None:
        source.warnings += [
            f'grant "{grant.name}" requires claims, so without [fleet] it cannot drive.'
            for grant in (config.grant, config.local_grant)
            if grant and grant.base and grant.base.require_claims
        ]
        return {"fleet": None}
    fleet = load_fleet(keys.fleet, source.folder, source.label)
    if not robot.base:
        raise SetupError(
            f"{source.label}: [fleet] is for a robot that drives, and {robot.name} has no wheels. Remove it."
        )
    source.warnings += filter(None, [fleet.exposure])
    return {"fleet": fleet}


def load_fleet(given: FleetSettings, folder: Path, label: str) -> FleetSettings:
    """Raises SetupError."""
    name = given.name.strip()
    if not re.fullmatch(_NAME, name):
        raise SetupError(
            f'{label}: `fleet.name` is "{printable(given.name)}". Use one line of 1 to 48 characters, '
            'such as "kitchen-1".'
        )
    try:
        (url,) = checked(RemoteService((given.url,)), folder, label).urls
    except SetupError:
        raise SetupError(
            f'{label}: `fleet.url` is not a plain URL. Give one such as "https://hub.local:8905".'
        ) from None
    if given.ca_file is not None and not url.startswith("https:"):
        raise SetupError(f"{label}: `fleet.ca_file` needs an https `fleet.url`. Change one of them.")
    return replace(given, url=url, name=name, ca_file=checked(given.service, folder, label, "fleet").ca_file)
