"""`/metrics`: Prometheus figures, drawn from the latest snapshot when they are asked for."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import get_args

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from firmware_limits.latch import State
from robotd.body.battery import Level
from robotd.dispatch.battery import Battery
from robotd.envelope.messages import LATENESS_BUCKETS_S, LoopView, ServoView, Snapshot
from robotd.gateway.http.exchange import Exchange, Services, raw_response

# The deadline after which control itself calls a servo mute. An older reading is left out.
_SERVO_FRESH_S = 0.1

_SERVO_GAUGES: dict[str, tuple[str, Callable[[ServoView], float]]] = {
    "temperature_celsius": ("Winding temperature.", lambda servo: servo.temperature_c),
    "load_ratio": ("Signed duty, as a share of full.", lambda servo: servo.load_pct / 100),
    "voltage_volts": ("Supply at the servo.", lambda servo: servo.voltage_v),
    "current_amperes": ("Motor current.", lambda servo: servo.current_a),
    "torque_enabled": ("1 while the servo holds.", lambda servo: servo.torque),
    "faults": ("Fault bits that the servo reports.", lambda servo: len(servo.faults)),
}
_BUS_COUNTERS = {
    "reads": "Feedback reads.",
    "missed_replies": "Replies that never came.",
    "corrupt_replies": "Replies that failed their checksum.",
    "stray_bytes": "Bytes outside any packet.",
    "echoes": "Our own packets, echoed by the adapter.",
}


class _Figures(Collector):
    def __init__(self, services: Services) -> None:
        self._services = services

    def collect(self) -> Iterator[Metric]:
        snapshot = self._services.switches.snapshot()
        yield GaugeMetricFamily("robotd_control_up", "1 while control reports.", snapshot is not None)
        state = GaugeMetricFamily("robotd_state", "1 for the present state.", labels=["state"])
        for name in get_args(State):
            state.add_metric([name], name == (snapshot.state if snapshot else "stopped"))
        yield state
        yield from _gateway(self._services)
        if snapshot is not None:
            yield from _hardware(snapshot)
            if battery := self._services.battery.reading:
                yield from _battery(battery)
            if snapshot.loop is not None:
                yield from _loop(snapshot.loop)


def _gateway(services: Services) -> Iterator[Metric]:
    calls = CounterMetricFamily("robotd_skill_outcomes", "Answers to skills.", labels=["skill", "outcome"])
    for labels, count in sorted(services.dispatch.outcomes.items()):
        calls.add_metric(labels, count)
    yield calls
    statuses = CounterMetricFamily("robotd_http_responses", "HTTP responses.", labels=["status"])
    for status, count in sorted(services.statuses.items()):
        statuses.add_metric([str(status)], count)
    yield statuses
    yield GaugeMetricFamily("robotd_streams", "Open WebSocket streams.", len(services.streams))
    failing = services.switches.saving_failure() is not None
    yield GaugeMetricFamily("robotd_state_saving_failed", "1 while the state cannot be saved.", failing)
    for name, failure in (("trail", services.trail.failure), ("authority", services.authority.store.failure)):
        yield GaugeMetricFamily(f"robotd_{name}_failed", "1 while it cannot be written.", bool(failure))


def _battery(battery: Battery) -> Iterator[Metric]:
    yield GaugeMetricFamily("robotd_battery_volts", "The supply of the weaker bus.", battery.voltage_v)
    if battery.percent is not None:
        yield GaugeMetricFamily("robotd_battery_charge_ratio", "Estimated charge.", battery.percent / 100)
    level = GaugeMetricFamily("robotd_battery_level", "1 for the present level.", labels=["level"])
    for name in get_args(Level):
        level.add_metric([name], name == battery.level)
    yield level


def _loop(loop: LoopView) -> Iterator[Metric]:
    yield GaugeMetricFamily("robotd_loop_rate_hertz", "The configured tick rate.", loop.rate_hz)
    yield GaugeMetricFamily("robotd_loop_realtime", "1 with real-time priority.", loop.realtime)
    yield CounterMetricFamily("robotd_loop_ticks", "Control ticks.", loop.ticks)
    yield CounterMetricFamily("robotd_loop_late_ticks", "Ticks that began late.", loop.late_ticks)
    yield CounterMetricFamily("robotd_loop_cpu_seconds", "CPU time used by control.", loop.cpu_s)
    edges = [*map(str, LATENESS_BUCKETS_S), "+Inf"]
    buckets = list(zip(edges, accumulate(loop.lateness_counts), strict=True))
    yield HistogramMetricFamily(
        "robotd_loop_lateness_seconds", "How late ticks began.", buckets, loop.lateness_s
    )


def _hardware(snapshot: Snapshot) -> Iterator[Metric]:
    connected = GaugeMetricFamily("robotd_bus_connected", "1 while the adapter is there.", labels=["bus"])
    for name, bus in snapshot.buses.items():
        connected.add_metric([name], bus.connected)
    yield connected
    latency = GaugeMetricFamily("robotd_bus_latency_seconds", "What USB adds to a read.", labels=["bus"])
    for name, bus in snapshot.buses.items():
        if bus.latency_s is not None:
            latency.add_metric([name], bus.latency_s)
    yield latency
    for field, meaning in _BUS_COUNTERS.items():
        counter = CounterMetricFamily(f"robotd_bus_{field}", meaning, labels=["bus"])
        for name, bus in snapshot.buses.items():
            counter.add_metric([name], getattr(bus, field))
        yield counter
    yield CounterMetricFamily("robotd_rejected_readings", "Implausible readings.", snapshot.rejected_readings)

    fresh = {
        name: servo
        for name, servo in snapshot.servos.items()
        if servo.age_s is not None and servo.age_s <= _SERVO_FRESH_S
    }
    answering = GaugeMetricFamily("robotd_servo_up", "1 while the servo answers.", labels=["servo"])
    for name in snapshot.servos:
        answering.add_metric([name], name in fresh)
    yield answering
    for suffix, (meaning, read) in _SERVO_GAUGES.items():
        gauge = GaugeMetricFamily(f"robotd_servo_{suffix}", meaning, labels=["servo"])
        for name, servo in fresh.items():
            gauge.add_metric([name], read(servo))
        yield gauge


async def serve_metrics(exchange: Exchange) -> web.Response:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Figures(exchange.services))
    encoder, content_type = choose_encoder(exchange.request.headers.get("Accept", ""))
    return raw_response(encoder(registry), content_type)
