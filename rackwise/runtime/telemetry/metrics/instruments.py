"""The meter that makes counters and histograms, and the switch that makes them record."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import metrics

from rackwise.runtime.telemetry.otel import export_kind

LATENCY_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)

meter = metrics.get_meter("rackwise")
_is_on = False


def are_metrics_on() -> bool:
    """Asked when a service is built, so that without metrics a grant does not even prepare their labels."""
    return _is_on


@contextmanager
def metrics_of(service_name: str, listen: str | None) -> Iterator[None]:
    """Exports them as the OTEL_* variables say, and serves them to Prometheus on `listen`. Once for a process."""
    global _is_on
    kind = export_kind("METRICS")
    if kind == "none" and listen is None:
        yield
        return
    from rackwise.runtime.telemetry.metrics.export import exporting

    with exporting(service_name, kind, listen):
        _is_on = True
        yield
