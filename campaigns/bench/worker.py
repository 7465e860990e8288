"""Times drivers in the peers' environment: one JSON request a line in, one JSON answer a line out."""

import contextlib
import importlib.util
import json
import sys
import time
import warnings
from importlib.metadata import version
from typing import Any

_WARM_UP_CYCLES = 3
_GOAL_TICKS = 2048


def _run(driver: str, buses: dict[str, Any], cycles: int, period_s: float) -> dict[str, Any]:
    """With no period, cycles run back to back, so each one's time includes the last write's."""
    from campaigns.bench import drivers

    with contextlib.ExitStack() as stack:
        for path, motors in buses.items():
            drivers.remove_reply_delay(path, motors)
        time.sleep(0.03)  # or a reply that the last driver left unread would reach this one
        opened = [stack.enter_context(drivers.DRIVERS[driver](*bus)) for bus in buses.items()]
        ends_s, counts, cpu_s, due_s = [], [], 0.0, time.monotonic()
        for number in range(-_WARM_UP_CYCLES, cycles):
            if number == 0:
                cpu_s = time.process_time()
            count = 0
            for cycle in opened:
                count += len(cycle(_GOAL_TICKS + number % 8))
            counts.append(count)
            if period_s:
                due_s = max(due_s + period_s, now_s := time.monotonic())
                time.sleep(due_s - now_s)
            ends_s.append(time.monotonic())
        cpu_s = time.process_time() - cpu_s
    return {
        "cycles_s": [ends_s[at] - ends_s[at - 1] for at in range(_WARM_UP_CYCLES, len(ends_s))],
        "readings": counts[_WARM_UP_CYCLES:],
        "cpu_s": cpu_s / cycles,
    }


def _spare_pytorch() -> None:
    """LeRobot's `utils/__init__.py` imports PyTorch, which its bus never uses. Leave that file unrun."""
    spec = importlib.util.find_spec("lerobot.utils")
    if spec and not importlib.util.find_spec("torch"):
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)


def main() -> None:
    warnings.filterwarnings("ignore", "`FeetechMotorsBus` is deprecated")
    try:
        _spare_pytorch()
        import campaigns.bench.drivers  # noqa: F401
    except ImportError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return
    versions = {name: version(name) for name in ("feetech-servo-sdk", "rustypot", "lerobot")}
    print(json.dumps(versions | {"Python": sys.version.split()[0]}), flush=True)
    for line in sys.stdin:
        print(json.dumps(_run(**json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
