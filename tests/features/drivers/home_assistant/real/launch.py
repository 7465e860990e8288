"""`launch.py FOLDER PORT`, under Home Assistant's own Python: the house of `sim.harness.home`, for real.

It leaves out the integrations that `hass` always loads, since analytics, updates and discovery call out.
"""

import asyncio
import os
import sys
from datetime import timedelta
from pathlib import Path

from homeassistant import bootstrap, core, loader
from homeassistant.auth.const import GROUP_ID_ADMIN, GROUP_ID_USER
from homeassistant.auth.models import TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN
from homeassistant.components.network import util as network
from homeassistant.const import EVENT_CALL_SERVICE

LOOPBACK = "127.0.0.1"
PLAIN = ("washer", "heater", "freezer")


def stay_on_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (LOOPBACK, "::1"):
        print(f"Home Assistant was ended before it used the address {host!r}.", file=sys.stderr, flush=True)
        os._exit(1)


def switch(name, **more):
    relay = f"input_boolean.{name}"
    return {
        "name": name,
        "state": f"{{{{ is_state('{relay}', 'on') }}}}",
        "turn_on": [{"action": "input_boolean.turn_on", "entity_id": relay}],
        "turn_off": [{"action": "input_boolean.turn_off", "entity_id": relay}],
    } | more


def configuration(port):
    switches = [switch(name) for name in PLAIN]
    switches.append(switch("jammed", state="{{ false }}"))
    switches.append(switch("unplugged", availability="{{ false }}"))
    # Like a cloud appliance, it answers at once and reports a moment later.
    switches.append(switch("slow", turn_on=[{"action": "script.turn_on", "entity_id": "script.slow"}]))
    slowly = [{"delay": 0.5}, {"action": "input_boolean.turn_on", "entity_id": "input_boolean.slow"}]
    return {
        "homeassistant": {"time_zone": "Europe/Madrid"},
        "http": {"server_host": LOOPBACK, "server_port": port, "ip_ban_enabled": False},
        "api": {},
        "input_boolean": {one["name"]: {} for one in switches},
        "script": {"slow": {"sequence": slowly}},
        "template": [{"switch": switches}],
    }


async def write_token(hass, path, group):
    user = await hass.auth.async_create_user(path.stem, group_ids=[group])
    refresh = await hass.auth.async_create_refresh_token(
        user,
        client_name=path.stem,
        token_type=TOKEN_TYPE_LONG_LIVED_ACCESS_TOKEN,
        access_token_expiration=timedelta(days=1),
    )
    path.touch(0o600)
    path.write_text(hass.auth.async_create_access_token(refresh))


async def main(folder, port):
    hass = core.HomeAssistant(str(folder))
    loader.async_setup(hass)
    hass.config.skip_pip = True
    if await bootstrap.async_from_config_dict(configuration(port), hass) is None:
        sys.exit("Home Assistant refused its configuration.")
    calls = []

    @core.callback
    def count(event):
        if event.data["domain"] == "switch":
            calls.append(event)
            hass.states.async_set("sensor.service_calls", str(len(calls)))

    hass.states.async_set("sensor.service_calls", "0")
    hass.bus.async_listen(EVENT_CALL_SERVICE, count)
    # The first user becomes the owner, whatever its group.
    await write_token(hass, folder / "admin.token", GROUP_ID_ADMIN)
    await write_token(hass, folder / "user.token", GROUP_ID_USER)
    await hass.async_run()


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    bootstrap.DEFAULT_INTEGRATIONS.clear()
    # It would ask the kernel for its route to the internet.
    network.async_get_source_ip = lambda _: LOOPBACK
    asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2])))
