"""`robotd do`, `chat`, `llm-test` and `recipe save`: the assistant, under a token of its own."""

import functools
import importlib
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from robotd.apps.assistant import chat as chats
from robotd.apps.assistant.assistant import Assistant, checked, verdict
from robotd.apps.assistant.console import ConsoleChat
from robotd.apps.assistant.folder import read_record, runs
from robotd.apps.assistant.memory import Memory
from robotd.apps.assistant.model import Model
from robotd.apps.assistant.plans import Blocked, Person, is_stop
from robotd.apps.assistant.probe import probe
from robotd.apps.assistant.robot import Robot
from robotd.apps.assistant.run import ATTEMPTS
from robotd.apps.assistant.voice import Voice
from robotd.cli.stop import stop
from robotd.client import Client, NotAllowed, RobotError
from robotd.client.results import Json
from robotd.common.chat_model import Endpoint, configured
from robotd.common.errors import SetupError
from robotd.envelope.capsule import to_capsule
from robotd.envelope.ready import ready_grant
from robotd.terminal.options import AsJson, command
from robotd.terminal.output import BAD_SETUP, FAILED, UsageError, clean, report, report_failure, say, say_json
from robotd.terminal.target import Options, connect, find_network, find_pin, simulator_state_dir, with_client

_INTERRUPTED = 130
_USUAL_GRANT = "household"
_TOKEN_S = 12 * 3600  # it is revoked when the command ends

_Home = Annotated[
    Path | None,
    typer.Option(
        "--agent-dir",
        envvar="ROBOTD_AGENT_DIR",
        readable=False,
        help="Where runs, conversations and notes go.",
        show_default="~/.local/state/robotd/agent",
    ),
]
_Grant = Annotated[
    str | None,
    typer.Option(
        help="What the operator lends the planner: a ready grant or a file.", show_default="household"
    ),
]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Plan and check, and move nothing.")]
_Attempts = Annotated[int, typer.Option(min=1, max=10, help="The most tries at one goal.")]
_Rules = Annotated[bool, typer.Option("--rules", help="Use no model, even if one is set.")]


@dataclass(frozen=True)
class AssistantOptions:
    options: Options
    folder: Path | None = None
    grant: str | None = None
    rules: bool = False
    attempts: int = ATTEMPTS
    dry_run: bool = False
    voice: bool = False

    @property
    def home(self) -> Path:
        return (self.folder or simulator_state_dir().with_name("agent")).absolute()


def _planning(work: Callable[..., int]) -> Callable[..., None]:
    """SIGTERM ends it as Ctrl-C does: the move is cancelled, the run is closed and the token revoked."""

    @functools.wraps(work)
    def run(as_json: bool, **given: object) -> int:
        before = signal.signal(signal.SIGTERM, _leave)
        try:
            return work(as_json=as_json, **given)
        except SetupError as error:
            report_failure("usage" if isinstance(error, UsageError) else "setup", str(error), as_json)
            return BAD_SETUP
        except Blocked as blocked:
            report_failure("planner.blocked", str(blocked), as_json)
        except RobotError as error:
            hint = " Give a token with --token-file, or the config with --config."
            report_failure(error.code, error.detail + hint * (error.code == "token.missing"), as_json)
        except KeyboardInterrupt:
            return _INTERRUPTED
        finally:
            signal.signal(signal.SIGTERM, before)
        return FAILED

    return command(run)


@_planning
def do(
    options: Options,
    goal: Annotated[
        list[str] | None, typer.Argument(metavar="GOAL", help='As "bring me the red cup".')
    ] = None,
    voice: Annotated[bool, typer.Option("--voice", help="Listen for the goal, and answer aloud.")] = False,
    dry_run: _DryRun = False,
    attempts: _Attempts = 3,
    rules: _Rules = False,
    grant: _Grant = None,
    home: _Home = None,
    as_json: AsJson = False,
) -> int:
    """Plan a goal, carry it out, and check that it is done."""
    setup = AssistantOptions(options, home, grant, rules, attempts, dry_run, voice)
    said, tell = " ".join(goal or ()), _printer(as_json)
    if is_stop(said):
        return stop(options, as_json)
    text = said if voice and not said else checked(said)
    with _assistant(setup, tell) as assistant:
        speaker = Voice(Robot(assistant.client), tell) if voice else None
        if speaker and not text and is_stop(text := speaker.goal()):
            return stop(options, as_json)
        outcome = assistant.do(text, speaker.person if speaker else _person(tell, sys.stdin.isatty()))
        value = msgspec.to_builtins(outcome.record) | {"folder": str(outcome.folder)}
        report(as_json, value, verdict(outcome.record), f"The run is in {outcome.folder}")
        if speaker:
            speaker.speak(verdict(outcome.record))
    return FAILED if outcome.record.verdict == "blocked" else 0


@_planning
def chat(
    options: Options,
    once: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Say this, print the reply and end.")
    ] = None,
    conversation: Annotated[
        str | None, typer.Option(metavar="NAME", help="Begin or resume this one.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume the latest conversation.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the conversations.")] = False,
    serve: Annotated[bool, typer.Option("--serve", help="Answer the console's chat.")] = False,
    dry_run: _DryRun = False,
    attempts: _Attempts = 3,
    rules: _Rules = False,
    grant: _Grant = None,
    home: _Home = None,
    as_json: AsJson = False,
) -> int:
    """Give goals one after another, with history and notes."""
    if is_stop(once or ""):
        return stop(options, as_json)
    setup, tell = AssistantOptions(options, home, grant, rules, attempts, dry_run), _printer(as_json)
    if (once is not None) + listing + serve > 1 or (resume and conversation is not None):
        raise UsageError("Give one of --once, --list and --serve, and one of --resume and --conversation.")
    if listing:
        return _list(setup.home, as_json)
    if as_json and once is None:
        raise UsageError("--json goes with --once or --list.")
    chosen = "console" if serve and conversation is None else conversation
    if resume:
        if not (earlier := chats.conversations(setup.home)):
            raise UsageError("There is no conversation to resume. Leave out --resume.")
        chosen = earlier[-1].stem
    with _assistant(setup, tell, lend=not serve) as assistant:
        talk = chats.Chat(assistant, chosen)
        if serve:
            tell(f"Answering the console of {assistant.client.url}. Ctrl-C ends it.")
            with suppress(KeyboardInterrupt):
                ConsoleChat(talk, tell).serve()
            return 0
        if once is None:
            return _converse(talk, options)
        reply = talk.say(checked(once), _person(tell, sys.stdin.isatty()))
    value = {"ok": reply.ok, "reply": reply.text, "run": reply.run, "conversation": talk.name}
    report(as_json, value, *reply.text.splitlines())
    return 0 if reply.ok else FAILED


@_planning
def llm_test(as_json: AsJson = False) -> int:
    """Check that the model in OPENAI_BASE_URL can plan."""
    if (settings := configured()) is None:
        raise SetupError(
            "No model is set, so the planner uses its rules. To use one, set OPENAI_BASE_URL, "
            "OPENAI_MODEL and any OPENAI_API_KEY, in the environment or in .env."
        )
    found = probe(Endpoint(settings, _printer(as_json)))
    if as_json:
        say_json(found)
    else:
        for name, check in found["checks"].items():
            result = "ok" if check["ok"] else "FAILED"
            say(f"{name}: {result}, in {check['seconds']:g} s. {check['detail']}")
        say(f"{settings.model} at {settings.url} {'can' if found['ok'] else 'cannot'} plan.")
    return 0 if found["ok"] else FAILED


@_planning
def save(
    options: Options,
    name: Annotated[str, typer.Argument(help="The new recipe's name.")],
    run: Annotated[
        str | None, typer.Option(help="A run's name or folder.", show_default="the latest")
    ] = None,
    grant: _Grant = None,
    home: _Home = None,
    as_json: AsJson = False,
) -> int:
    """Save a run of `robotd do` that worked as a recipe."""
    setup = AssistantOptions(options, home, grant, rules=True)
    if not (folders := [setup.home / "runs" / run, Path(run)] if run else runs(setup.home)[-1:]):
        raise UsageError(f"There is no run in {setup.home}. Make one with `robotd do`.")
    record, tell = read_record(next(filter(Path.is_dir, folders), folders[0])), _printer(as_json)
    with _assistant(setup, tell) as assistant:
        said = assistant.save(name, record, Person(tell))
    report(as_json, {"name": name, "run": record.run}, said)
    return 0


@contextmanager
def _assistant(
    setup: AssistantOptions, tell: Callable[[str], None], lend: bool = True
) -> Iterator[Assistant]:
    """The operator's token would outrank everyone and skip every approval, so no plan runs under it."""
    settings = None if setup.rules else configured()
    client, is_operator = with_client(setup.options, _identify)
    with ExitStack() as stack:
        operator = stack.enter_context(client) if is_operator else None
        if operator and not lend:
            raise UsageError(
                "--serve needs a token of its own, not the operator's. Make one with "
                "`robotd token issue chat --grant household --ttl 365d`, and give it as --token-file."
            )
        if operator:
            issued = operator.issue_token("planner", _grant(setup), _TOKEN_S)
            stack.callback(_revoke, operator, issued.id)
            pin, network = find_pin(setup.options, operator.url), find_network(setup.options, operator.url)
            client = connect(operator.url, issued.token, pin, network=network)
        elif setup.grant:
            raise UsageError(
                "--grant is for the operator. With another token, the planner has that token's grant."
            )
        model = Model(Endpoint(settings, tell)) if settings else None
        # Anyone in earshot can say yes, and so can a caller who may speak.
        approver = None if setup.voice else operator
        yield Assistant(
            stack.enter_context(client), Memory(setup.home), model, approver, setup.attempts, setup.dry_run
        )


def _grant(setup: AssistantOptions) -> Json | str:
    """No ready grant has the microphone, which an operator who gives --voice is asking for."""
    from robotd.cli.credentials import grant_to_send  # late, so that `robotd do stop` does not wait for it

    if setup.grant or not setup.voice:
        return grant_to_send(setup.grant or _USUAL_GRANT)
    usual = ready_grant(_USUAL_GRANT)
    return to_capsule(msgspec.structs.replace(usual, skills=usual.skills | {"listen"}))


def _identify(client: Client) -> tuple[Client, bool]:
    """Whether it is the operator's. A client connects again after it has been closed."""
    try:
        return client, bool(client.state())
    except NotAllowed as error:
        if error.code != "operator.required":
            raise
    return client, False


def _revoke(operator: Client, token_id: str) -> None:
    with suppress(RobotError):
        operator.revoke_token(token_id)


def _converse(talk: chats.Chat, options: Options) -> int:
    at_terminal, model = sys.stdin.isatty(), talk.assistant.model
    if at_terminal:
        with suppress(ImportError):
            lines = importlib.import_module("readline")
            for turn in talk.turns:
                lines.add_history(clean(turn.said))
        _say_lines(talk.history(5))
        say(f"Conversation {talk.name}, planned by {model.name if model else 'rules'}. {chats.HELP}")
        say("Ctrl-C cancels what it is doing, and Ctrl-D ends the chat.")
    ok = True
    while (text := _read("> " * at_terminal)) is not None and text.strip() not in ("exit", "quit"):
        if is_stop(text):
            ok &= not stop(options, False)
        elif text.strip():
            try:
                reply = talk.say(text, _person(_printer(False), True))
            except KeyboardInterrupt:
                if not at_terminal or signal.getsignal(signal.SIGTERM) is signal.SIG_IGN:
                    raise
                reply = chats.Reply("Cancelled.")
            _say_lines(reply.text)
            ok &= reply.ok
    return 0 if ok or at_terminal else FAILED


def _list(home: Path, as_json: bool) -> int:
    found = {path.stem: chats.load(path).turns for path in chats.conversations(home)}
    rows = [
        {"name": name, "turns": len(turns), "last": turns[-1].said} for name, turns in found.items() if turns
    ]
    if as_json:
        say_json({"conversations": rows})
    else:
        _say_lines("\n".join(f"{it['name']}: {it['last']}" for it in rows) or "There are no conversations.")
    return 0


def _person(tell: Callable[[str], None], present: bool) -> Person:
    def answer(question: str) -> str | None:
        tell(question)
        return _read("? " * (sys.stdin.isatty() and sys.stdout.isatty()))

    return Person(tell, answer) if present else Person(tell)


def _read(prompt: str) -> str | None:
    try:
        return input(prompt)
    except EOFError:
        return None
    except UnicodeDecodeError:
        raise UsageError("The input is not UTF-8 text.") from None


def _printer(as_json: bool) -> Callable[[str], None]:
    return lambda line: print(clean(line), file=sys.stderr if as_json else sys.stdout, flush=True)


def _say_lines(text: str) -> None:
    say(*text.splitlines())
    sys.stdout.flush()


def _leave(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
