"""The guardian process. `robotd run` becomes it, with a `Plan` as its one argument."""

import json
import socket
import sys
import time

from robotd.bus.port import PortBusyError, open_port
from robotd.errors import SetupError
from robotd.guardian import log
from robotd.guardian.halt import Servo, halt, open_buses
from robotd.guardian.plan import Plan
from robotd.guardian.supervisor import Supervisor

_HANDOVER_S = 2.5  # the children of a killed daemon hold its ports while they stop the robot


def _open_ports(plan: Plan, patience_s: float) -> dict[str, int]:
    ports, give_up_s = {}, time.monotonic() + patience_s
    for name, path in plan.buses.items():
        while name not in ports:
            try:
                ports[name] = open_port(name, path)
            except PortBusyError:
                if time.monotonic() > give_up_s:
                    raise
                time.sleep(0.05)
    return ports


def _listen(plan: Plan, patience_s: float) -> socket.socket:
    """Bound here, so that a request made while the gateway is being replaced waits instead of failing."""
    family = socket.AF_INET6 if ":" in plan.host else socket.AF_INET
    give_up_s = time.monotonic() + patience_s
    while True:
        try:
            return socket.create_server((plan.host, plan.port), family=family, backlog=1024)
        except OSError as error:
            if time.monotonic() > give_up_s:
                raise SetupError(
                    f"Cannot listen on {plan.host} port {plan.port}: {error.strerror}. "
                    "End the program that uses it, or change `listen` in the config."
                ) from None
            time.sleep(0.05)


def main() -> int:
    plan = Plan(**json.loads(sys.argv[1]))
    try:
        ports = _open_ports(plan, _HANDOVER_S)
        # An earlier daemon may have died with the wheels turning, so this comes before anything can fail.
        servos = [Servo(*servo) for servo in plan.servos]
        halt(open_buses(ports, servos), servos)
        listener = _listen(plan, _HANDOVER_S)
        return Supervisor(plan, servos, ports, listener).run()
    except SetupError as error:
        log.say(str(error))
        return 2
    finally:
        log.close()


if __name__ == "__main__":
    sys.exit(main())
