"""`robotd models`."""

from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from robotd.common.errors import SetupError
from robotd.config.load import load_config
from robotd.features.voice import download
from robotd.features.voice.messages import Role, VoiceError
from robotd.features.voice.models import model_for
from robotd.features.voice.settings import VoiceSettings, checked
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import FAILED, report_failure, say, say_json
from robotd.terminal.target import USUAL_CONFIGS, simulator_state_dir

app = typer.Typer(help="The models that speak and listen.", no_args_is_help=True)


class Skill(StrEnum):
    SPEAK = "speak"
    LISTEN = "listen"


@app.command()
@command
def pull(
    skill: Annotated[Skill | None, typer.Argument(help="Only this one's.", show_default="both")] = None,
    config: Annotated[Path | None, typer.Option("--config", "-c", help="The robot's robotd.toml.")] = None,
    state_dir: Annotated[Path | None, typer.Option(help="For `robotd sim`: its --state-dir.")] = None,
    as_json: AsJson = False,
) -> int:
    """Fetch the models that the config names. What is already there is kept."""
    settings = _settings(config, state_dir)
    roles: tuple[Role, ...] = ("speak", "listen")
    done, faults = [], []
    for role in (role for role in roles if skill in (None, role)):
        if (model := model_for(role, settings)) is None:
            if not as_json:
                say(f"{role}: {settings.speak.url} has the model, so none is needed here.")
            continue
        try:
            fetched = download.pull(model, quiet=as_json)
        except VoiceError as error:
            faults.append(f"{role}: {error.detail}")
            continue
        done.append({"skill": role, "model": model.name, "folder": str(model.folder), "fetched": fetched})
        if not as_json:
            say(f"{role}: the model is {'now' if fetched else 'already'} in {model.folder}.")
    if faults:
        report_failure("models.unavailable", " ".join(faults), as_json)
        return FAILED
    if as_json:
        say_json({"models": done})
    return 0


def _settings(config: Path | None, state_dir: Path | None) -> VoiceSettings:
    if config and state_dir:
        raise SetupError("--config names a robot, and --state-dir a simulator. Keep one.")
    if not state_dir and (path := config or next(filter(_may_exist, USUAL_CONFIGS), None)):
        robot = load_config(path)
        state_dir, settings = Path(robot.state_dir), robot.table("voice", VoiceSettings)
    else:
        state_dir = (state_dir or simulator_state_dir()).absolute()
        settings = checked(VoiceSettings(), state_dir, state_dir, "the defaults")
    # It will hold the operator's token, so it must not be made as an ordinary parent of the models.
    if Path(settings.models_dir or "").is_relative_to(state_dir):
        with suppress(OSError):
            state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    return settings


def _may_exist(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:
        return True  # loading it names the fault
