"""Choosing where the calibration comes from, and checking that it is this robot's."""

from collections.abc import Mapping
from pathlib import Path

from robotd.body.description import Description, Motor
from robotd.body.zeros import Zero
from robotd.common import files
from robotd.common.errors import SetupError
from robotd.setup import calibrate
from robotd.setup.calibrate import Calibration
from robotd.setup.chain import Chain, Table
from robotd.setup.eeprom import go_limp
from robotd.setup.owner import confirm
from robotd.setup.session import Session


def obtain(
    session: Session, robot: Description, chains: Mapping[str, Chain], tables: Mapping[Motor, Table]
) -> tuple[Calibration, dict[str, Zero]]:
    """The calibration, and the zeros that were found with it."""
    owner, chosen = session.owner, session.given.calibration
    held = calibrate.from_servos(robot, tables)
    old = session.old_calibration(robot)
    sound = calibrate.sound_parts(robot, tables, old)
    if held and old and not _differing(robot, old, tables) and not calibrate.seam_crossings(robot, old):
        held = old  # it may also say which grippers are mirrored
    if chosen == "servos" and not held:
        raise SetupError("The servos hold no usable calibration. Name a file, or record one.")
    if not (chosen or held or owner.attended):
        raise SetupError("The servos are not calibrated. Give --calibration FILE, or run this in a terminal.")
    while True:
        options = (
            {"servos": "keep the one that the servos hold, from LeRobot or an earlier set-up"} if held else {}
        )
        options |= {
            "record": "move each joint by hand; about two minutes an arm",
            "file": "import LeRobot's file",
        }
        whole = sound.keys() == calibrate.parts(robot).keys() or not owner.attended
        default = "servos" if held and whole and not session.progress.recorded else "record"
        source = chosen or owner.choose(
            "calibration", "Where should the calibration come from?", options, default
        )
        if source == "servos" and held:
            owner.say("Keeping the calibration that the servos hold.", "ok")
            return held, {}
        if source == "record":
            return _record(session, robot, chains, tables, sound)
        try:
            paths = _ask_files(session, robot) if isinstance(source, str) else source
            return _import(session, robot, tables, paths), {}
        except SetupError as error:
            if chosen:
                raise
            owner.say(str(error), "warn")


def _ask_files(session: Session, robot: Description) -> Path | dict[str, Path]:
    if found := calibrate.lerobot_files():
        session.owner.say("LeRobot has these:\n" + "\n".join(f"  {path}" for path in found))
    parts = list(calibrate.parts(robot))
    question = "The file's path?" + " Leave it empty to give one file for each part." * (len(parts) > 1)
    if (text := session.owner.text("calibration.file", question)) or len(parts) == 1:
        return files.resolve(text, ".", "The path")
    return {
        part: files.resolve(
            session.owner.text(f"calibration.file.{part}", f"The file for `{part}`?"),
            ".",
            "The path",
        )
        for part in parts
    }


def _differing(robot: Description, calibration: Calibration, tables: Mapping[Motor, Table]) -> list[str]:
    joints = calibrate.joints(robot)
    return [motor.name for motor in joints if tables[motor].offset != calibration[motor.name].homing_offset]


def _import(
    session: Session, robot: Description, tables: Mapping[Motor, Table], source: Path | Mapping[str, Path]
) -> Calibration:
    calibration = calibrate.from_files(robot, source)
    if outside := calibrate.misplaced(robot, calibration, tables):
        raise SetupError(
            f"By that file, {', '.join(outside)} would be outside its own range, so it is stale or "
            "another robot's. Record a new one."
        )
    if differing := _differing(robot, calibration, tables):
        stale = f"That calibration's offsets are not the ones in {', '.join(differing)}, so it may be stale."
        question = f"{stale} Write it into the servos all the same?"
        if not confirm(session.owner, "calibration.overwrite", question, False):
            raise SetupError(f"{stale} Use this robot's latest file, or record a new one.")
    session.owner.say("The calibration is imported.", "ok")
    return calibration


def _record(
    session: Session,
    robot: Description,
    chains: Mapping[str, Chain],
    tables: Mapping[Motor, Table],
    sound: Mapping[str, Calibration],
) -> tuple[Calibration, dict[str, Zero]]:
    owner, progress = session.owner, session.progress
    if not owner.attended:
        raise SetupError("Recording a calibration needs a person. Run this in a terminal, without --yes.")
    go_limp(owner, chains, tables, session.given.release)
    owner.say("Nothing is written to the servos until every part is done. Ctrl-C cancels.")
    parts = calibrate.parts(robot)
    unchanged: Calibration = {}
    all_wanted = len(sound) == len(parts) or session.given.calibration == "record"
    for part, motors in parts.items():
        kept = all(
            motor.name in progress.recorded and progress.recorded_over.get(motor.name) == tables[motor].offset
            for motor in motors
        )
        if not kept and part in sound:
            question = (
                f"The servos of {calibrate.in_words(robot, part)} hold a calibration that can be used. A new "
                "one changes its degrees, so that datasets, policies and taught motions no longer match, and "
                "its zeros must be measured again. Record it all the same?"
            )
            if not confirm(owner, f"calibrate.anew.{part}", question, all_wanted):
                unchanged |= sound[part]
                progress.zeros = {name: it for name, it in progress.zeros.items() if name not in unchanged}
                continue
        if not kept:
            entries, zeros = calibrate.record(owner, robot, chains, part)
            progress.recorded |= entries
            progress.zeros = {name: it for name, it in progress.zeros.items() if name not in entries} | zeros
            progress.recorded_over |= {motor.name: tables[motor].offset for motor in motors}
            session.remember()
        owner.say(f"Recorded{' earlier' * kept}: {part if part == 'head' else f'{part} arm'}.", "ok")
    found = progress.recorded | unchanged | calibrate.wheel_entries(robot, tables)
    return {motor.name: found[motor.name] for motor in robot.motors}, progress.zeros
