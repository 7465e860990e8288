"""The config's `[drivers]`. A robot that has none imports nothing that reads or runs them."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from robotd.config.tables import Source


class Keys(Struct):
    drivers: dict[str, Any] = {}


def read(keys: Keys, source: Source) -> dict[str, object]:
    """It keeps those that are on."""
    for grant in filter(None, (source.config.grant, source.config.local_grant)):
        source.warnings += [
            f'grant "{grant.name}" names the driver {name}, which the config lacks.'
            for name in grant.drivers
            if name not in keys.drivers
        ]
    return {"drivers": _checked(keys.drivers, source) if keys.drivers else {}}


def _checked(written: dict[str, Any], source: Source) -> object:
    from robotd.features.drivers import tables
    from robotd.gateway.catalog import Catalog
    from robotd.guardian.gpio import possible_chips

    config, gpio = source.config, source.config.gpio
    drivers = tables.load_drivers(written, source.locate, source.label)
    tables.check_grants(drivers, source.grants)
    chips = possible_chips(gpio.chip) if (gpio.stop_button, gpio.heartbeat) != (None, None) else []
    tables.check_devices(drivers, (*config.buses.values(), *chips), source.label)
    tables.charge_points(drivers, source.label)
    source.secrets += [secret for driver in drivers for secret in driver.paths("secret")]
    kept = to_builtins({driver.name: driver for driver in drivers})
    # A skill whose name is taken would otherwise fail each gateway in turn.
    so_far = config.features[: config.features.index("drivers") + 1]
    Catalog(replace(config, features=so_far, tables=config.tables | {"drivers": kept}))
    return kept
