"""Started by the guardian: write the running config again, with the grants that are now on disk."""

import json
import os
import sys
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from robotd.common import processes
from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.config.model import Config
from robotd.envelope.settings import settings_of

_RELOADED = ("grant", "grant_path", "local_grant", "warnings")
_KEYS = {
    "description": "robot or [body]",
    "variants": "servo_variant",
    "host": "listen",
    "port": "listen",
    "tls": "tls_certificate or tls_key",
}


def write_config(config: Config, config_fd: int, settings_fd: int) -> None:
    """The gateway's file holds it all, and control's only what control uses."""
    for fd, content in ((config_fd, config), (settings_fd, settings_of(config))):
        with os.fdopen(fd, "wb", closefd=False) as file:
            file.write(msgspec.msgpack.encode(content))


def reread(old_fd: int, config_fd: int, settings_fd: int) -> dict[str, Any]:
    old = msgspec.msgpack.decode(processes.read_all(old_fd), type=Config)
    try:
        # Through the same encoding as the old, so that the two can be compared.
        new = msgspec.msgpack.decode(msgspec.msgpack.encode(load_config(old.path)), type=Config)
    except SetupError as error:
        return {"error": f"{error} The old grants stay."}
    merged = replace(old, **{name: getattr(new, name) for name in _RELOADED})
    write_config(merged, config_fd, settings_fd)
    merged = replace(merged, rate_hz=old.slowed_from_hz or old.rate_hz, slowed_from_hz=None)
    before, after = (asdict(replace(it, tables={}, secrets=())) | it.tables for it in (merged, new))
    others = [name for name in before | after if before.get(name) != after.get(name)]
    return {
        "config": old.path,
        "changed": (old.grant, old.local_grant) != (new.grant, new.local_grant),
        "ceiling": new.grant.name,
        "local_grant": new.local_grant and new.local_grant.name,
        "needs_restart": list(dict.fromkeys(_KEYS.get(name, name) for name in others)),
    }


if __name__ == "__main__":
    print(json.dumps(reread(*map(int, sys.argv[1:]))))
