"""The campaign's table, and its verdict on the latency targets."""

import math
from collections.abc import Mapping, Sequence

from campaigns.faults.judge import Verdict
from campaigns.faults.kinds import KINDS
from campaigns.faults.scene import WATCHDOG_S

Results = Mapping[str, Sequence[Verdict]]

ENOUGH = 100  # injections, before a p99 means anything
TARGETS = (
    ("estop", 50, 0.005),
    ("estop", 99, 0.015),
    ("control_killed", 99, 0.020),
    ("control_frozen", 99, WATCHDOG_S + 0.020),
)


def percentile(values: Sequence[float], rank: int) -> float:
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def _cell(values: Sequence[float | None], ranks: Sequence[int], digits: int) -> str:
    known = [value for value in values if value is not None]
    return " / ".join(f"{percentile(known, rank) * 1000:.{digits}f}" for rank in ranks) if known else "-"


def table(results: Results) -> str:
    lines = [
        "| Fault | Count | Unsafe | Stop on the wire, ms: median / p99 / max "
        "| At rest, ms: median / max | Rolled, mm: median / max |",
        "|---|---|---|---|---|---|",
    ]
    for name, kind in KINDS.items():
        if verdicts := results.get(name):
            cells = (
                kind.title,
                str(len(verdicts)),
                str(sum(bool(one.problems) for one in verdicts)),
                _cell([one.stop_s for one in verdicts], (50, 99, 100), 1),
                _cell([one.rest_s for one in verdicts], (50, 100), 0),
                _cell([one.rolled_m for one in verdicts], (50, 100), 0),
            )
            lines.append(f"| {' | '.join(cells)} |")
    note = (
        "(*) A wheel that cannot hear stops by itself if it is led, and otherwise once the fault is mended."
    )
    return "\n".join([*lines, "", note])


def targets(results: Results) -> tuple[str, bool]:
    """The table, and whether no target was missed. Too few injections give no verdict either way."""
    lines, met = ["| Stop on the wire | Target | Measured | Count | Verdict |", "|---|---|---|---|---|"], True
    for name, rank, limit_s in TARGETS:
        if times_s := [math.inf if one.stop_s is None else one.stop_s for one in results.get(name, ())]:
            measured_s = percentile(times_s, rank)
            verdict = "too few" if len(times_s) < ENOUGH else "met" if measured_s <= limit_s else "MISSED"
            met &= verdict != "MISSED"
            figure = f"{KINDS[name].title}, {'median' if rank == 50 else f'p{rank}'}"
            lines.append(
                f"| {figure} | {limit_s * 1000:g} ms | {measured_s * 1000:.1f} ms "
                f"| {len(times_s)} | {verdict} |"
            )
    return "\n".join(lines), met
