"""`robotd setup --restore`."""

import contextlib
from pathlib import Path

from robotd.body.description import Description
from robotd.common.errors import SetupError
from robotd.config.load import load_config, load_wiring
from robotd.setup import backup, config_file, head_camera, held_zeros, relay
from robotd.setup.calibrate import Calibration
from robotd.setup.chain import Chain
from robotd.setup.eeprom import go_limp, read_all, write_calibration
from robotd.setup.home import Home
from robotd.setup.owner import Owner, uninterrupted
from robotd.setup.session import CALIBRATION, Session, SetupOptions


def restore(home: Home, owner: Owner, path: Path, release: bool) -> None:
    """Put a backup's settings back into the servos, which keep their ids."""
    saved = backup.load(path)
    robot, buses = load_wiring(home.config)
    backup.check(saved, robot, path)
    home.require_writable()
    with relay.borrowed(home, owner), contextlib.ExitStack() as stack:
        chains = {bus: stack.enter_context(Chain(device, bus)) for bus, device in buses.items()}
        tables = read_all(robot, chains)
        go_limp(owner, chains, tables, release)
        now = None
        with contextlib.suppress(SetupError):
            now = load_config(home.config).calibration
        undo = backup.add(home, backup.new_name(home), {m.name: table for m, table in tables.items()}, now)
        owner.say(f"Their present settings are backed up in {undo}", "ok")
        with uninterrupted():
            for motor in robot.motors:
                if motor.name in saved.servos:
                    backup.put_back(chains[motor.bus], motor, bytes(saved.servos[motor.name]))
            if saved.calibration:
                _put_files_back(Session(home, owner, SetupOptions()), robot, saved.calibration)
    owner.say(
        f"Restored {len(saved.servos)} servos{', and the calibration' * bool(saved.calibration)}.", "ok"
    )
    if not saved.calibration:
        owner.say(
            f"If that changed their offsets, robotd will not enable until `{home.command('setup')}`.", "note"
        )


def _put_files_back(session: Session, robot: Description, calibration: Calibration) -> None:
    """The zeros and the head camera's mount count from a calibration's degrees, so they go back with it."""
    replaced = session.old_calibration(robot)
    write_calibration(session.home, calibration)
    config_file.change(session.home, {("calibration",): CALIBRATION})
    if any(motor.name not in calibration for motor in robot.motors if motor.role != "wheel"):
        return
    known = held_zeros.earlier(session, robot, calibration)
    if replaced:
        head_camera.follow(session, robot, replaced, calibration, known)
    try:
        held_zeros.save(session, known, calibration)
    except SetupError as error:
        session.owner.say(str(error), "warn")
