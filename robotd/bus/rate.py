"""The loop rate that a bus leaves room for."""

from firmware_limits.registers import FEEDBACK_LENGTH
from robotd.bus import packets

RATES_HZ = (100, 75, 50)
_COMMAND_BYTES = 9  # an id, and registers 42 to 49
_DECIDING_S = 0.001  # guess; commissioning times the real loop, and may lower the rate further
ADVICE = (
    "Plug the adapters straight into the computer, with no hub, and set an FTDI one's latency_timer to 1."
)


def tick_s(servos: int, latency_s: float) -> float:
    """One read of this many servos, its round trip through USB, and one write."""
    writing_s = (8 + servos * _COMMAND_BYTES) * packets.BYTE_S
    return packets.sync_read_s(servos, FEEDBACK_LENGTH) + latency_s + _DECIDING_S + writing_s


def rate_for(needed_s: float) -> int:
    """The fastest rate whose ticks are this long, or else the slowest."""
    return next((rate for rate in RATES_HZ if needed_s <= 1 / rate), RATES_HZ[-1])
