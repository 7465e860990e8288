"""The `robotd` command. Imports are late throughout, so that `robotd stop` waits for none of them."""

import io
import sys


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:]
    if arguments == ["stop"]:
        from robotd.cli.stop import stop
        from robotd.terminal.target import Options

        sys.exit(stop(Options.from_environment(), as_json=False))

    # As systemd calls it, with the wheels perhaps turning: the parser takes longer to load than the halt.
    if len(arguments) == 3 and arguments[0] in ("halt", "run") and arguments[1] == "--config":
        from pathlib import Path

        from robotd.cli import local
        from robotd.terminal.setup_errors import guarded

        command = local.halt if arguments[0] == "halt" else local.run
        sys.exit(guarded(lambda: command(Path(arguments[2]))))

    if arguments in ([], ["-h"], ["--help"]):
        from robotd.cli.menu import overview

        print(overview())
        sys.exit(0 if arguments else 2)

    from robotd.cli.app import invoke

    if arguments and arguments[0].partition("=")[0] in ("--config", "-c"):
        arguments = ["run", *arguments]
    invoke(["--help"] if arguments == ["--help-all"] else arguments)
