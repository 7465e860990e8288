"""The questions whose answers go into the config. A second run changes only what it must, or is told to."""

import os
from collections.abc import Mapping
from pathlib import Path

from robotd.body.description import Description
from robotd.body.zeros import faults
from robotd.common import tls
from robotd.common.network import is_loopback, made_pair
from robotd.config.load import load_config
from robotd.config.model import Config
from robotd.envelope.explain import ONLY_WATCHED
from robotd.setup import config_file, kit
from robotd.setup.cameras import find_cameras
from robotd.setup.config_file import Changes
from robotd.setup.home import INSTALLED_STATE, give_to_folders_owner
from robotd.setup.owner import uninterrupted
from robotd.setup.session import CALIBRATION, Session

CERTIFICATE, KEY = "tls.crt", "tls.key"
NETWORKS = {
    "tls": "from the local network, encrypted. Browsers warn once about the robot's own certificate",
    "http": "from the local network, unencrypted: anyone on it can copy a token as it passes",
    "local": "from this computer only",
}
_PORT = 8900


def configure(
    session: Session, name: str, robot: Description, buses: Mapping[str, str], power: Changes
) -> Config:
    home, owner, before = session.home, session.owner, session.before
    owner.step("4 of 5: Config")
    changes: Changes = {("robot",): name, ("calibration",): CALIBRATION} | kit.outdated(session, name)
    changes |= {("buses", bus): path for bus, path in buses.items()}
    if not before:
        changes["state_dir",] = str(INSTALLED_STATE) if home.installed else "state"
    changes |= power | kit.body(session, name, robot) | _network(session) | _grant(session, robot)
    changes |= find_cameras(owner, robot, before)
    with uninterrupted():
        config_file.change(home, changes)
    config = load_config(home.config)
    key = home.folder / KEY
    if config.tls and config.tls[1] == str(key) and key.exists():
        home.give_to_service(key)  # at every run: one that was copied back to a new card is root's
    owner.say(f"Wrote {home.config}", "ok")
    for warning in config.warnings:
        owner.say(warning, "warn")
    for fault in faults(config.description, config.calibration, config.zeros):
        owner.say(f"The {fault.limb.replace('_', ' ')} may not move yet. {fault.detail}", "warn")
    return config


def _network(session: Session) -> Changes:
    before = session.before
    if "listen" in before and not session.given.network:
        host = str(before["listen"]).rpartition(":")[0].strip(" []").lower()
        return {} if is_loopback(host) or before.get("network") == "http" else _certificate(session)
    network = session.given.network or session.owner.choose(
        "network", "Who may reach robotd?", NETWORKS, "tls"
    )
    port = str(before.get("listen", _PORT)).rpartition(":")[2]
    changes: Changes = {
        ("listen",): f"{'127.0.0.1' if network == 'local' else '0.0.0.0'}:{port}",
        ("network",): "http" if network == "http" else None,
    }
    if network != "tls":
        return changes | {("tls_certificate",): None, ("tls_key",): None}
    return changes | _certificate(session)


def _certificate(session: Session) -> Changes:
    """A pair that clients may have pinned is kept, the one that the daemon made for itself included."""
    home, before = session.home, session.before
    state_dir = home.folder / Path(str(before.get("state_dir", "state"))).expanduser()
    if "tls_key" in before or all(map(os.path.exists, made_pair(state_dir, "robotd"))):
        return {}
    tls.keep_certificate(home.folder / CERTIFICATE, home.folder / KEY, ["robot.local"])
    give_to_folders_owner(home.folder / CERTIFICATE)
    return {("tls_certificate",): CERTIFICATE, ("tls_key",): KEY}


def _grant(session: Session, robot: Description) -> Changes:
    if "grant" in session.before and not session.given.grant:
        return {}
    name = session.given.grant or config_file.CAUTIOUS
    path = session.home.folder / f"{name}.toml"
    if path.exists():
        session.owner.say(f"The ceiling is {path}, which was there already and is unchanged.", "note")
    else:
        session.home.write(path, config_file.grant_text(name, robot))
        session.owner.say(f"The ceiling, which nobody can exceed, is {path}", "ok")
        if name == "teleop":
            session.owner.say(f"It lets the arms follow a hand at full speed. {ONLY_WATCHED}", "note")
    return {("grant",): path.name}
