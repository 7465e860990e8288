"""The `robotd` command. Imports are late throughout, so that `robotd stop` waits for none of them."""

import sys


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["stop"]:
        from robotd.cli.stop import stop
        from robotd.cli.target import Options

        sys.exit(stop(Options.from_environment(), as_json=False))

    from robotd.cli.app import app

    if arguments and arguments[0].partition("=")[0] in ("--config", "-c"):
        arguments = ["run", *arguments]
    app(arguments, prog_name="robotd")
