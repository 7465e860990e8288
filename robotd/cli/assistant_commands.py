"""`robotd do`, `chat`, `llm-test` and `recipe save`. Their work is in `assistant`, imported when they run."""

from pathlib import Path
from typing import Annotated

import typer

from robotd.terminal.options import AsJson, remotely
from robotd.terminal.target import Options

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


@remotely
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
) -> None:
    """Plan a goal, carry it out, and check that it is done."""
    from robotd.cli import assistant

    setup = assistant.AssistantOptions(options, home, grant, rules, attempts, dry_run, voice)
    raise typer.Exit(assistant.do(setup, " ".join(goal or ()), as_json))


@remotely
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
) -> None:
    """Give goals one after another, with history and notes."""
    from robotd.cli import assistant

    setup = assistant.AssistantOptions(options, home, grant, rules, attempts, dry_run)
    raise typer.Exit(assistant.chat(setup, once, conversation, resume, listing, serve, as_json))


def llm_test(as_json: AsJson = False) -> None:
    """Check that the model in OPENAI_BASE_URL can plan."""
    from robotd.cli import assistant

    raise typer.Exit(assistant.llm_test(as_json))


@remotely
def save(
    options: Options,
    name: Annotated[str, typer.Argument(help="The new recipe's name.")],
    run: Annotated[
        str | None, typer.Option(help="A run's name or folder.", show_default="the latest")
    ] = None,
    grant: _Grant = None,
    home: _Home = None,
    as_json: AsJson = False,
) -> None:
    """Save a run of `robotd do` that worked as a recipe."""
    from robotd.cli import assistant

    raise typer.Exit(
        assistant.save(assistant.AssistantOptions(options, home, grant, rules=True), name, run, as_json)
    )
