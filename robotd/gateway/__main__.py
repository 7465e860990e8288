"""Started by the guardian as `python -m robotd.gateway '<GatewayWiring as JSON>'`."""

import json
import sys

from robotd.common.processes import GatewayWiring, ignore_terminal_signals


def main() -> None:
    try:
        (argument,) = sys.argv[1:]
        wiring = GatewayWiring(**json.loads(argument))
    except (ValueError, TypeError):
        sys.exit("The gateway is started by the guardian. Use `robotd run --config FILE`.")
    ignore_terminal_signals()
    # Late, so that a Ctrl-C during these slow imports is already ignored.
    from robotd.gateway.process import run

    run(wiring)


if __name__ == "__main__":
    main()
