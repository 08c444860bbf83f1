"""Sets up OpenTelemetry's SDK, with a reader for OTLP and one for Prometheus."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from opentelemetry import metrics
from opentelemetry.sdk.metrics import AlwaysOffExemplarFilter, MeterProvider
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from rackwise.runtime.telemetry.metrics.endpoint import serving
from rackwise.runtime.telemetry.metrics.exposition import as_text
from rackwise.runtime.telemetry.metrics.gauges import read_gauges
from rackwise.runtime.telemetry.metrics.pacing import giving_way
from rackwise.runtime.telemetry.otel import resource_of

_READ_SECONDS = 8.0  # Under the ten that Prometheus waits by default.
_POINTS_IN_A_MESSAGE = 5000  # A collector takes 4 MiB.


@contextmanager
def exporting(service_name: str, kind: str, listen: str | None) -> Iterator[None]:
    readers: list[sdk.MetricReader] = []
    with ExitStack() as stack:
        if listen is not None:
            readers.append(scraped := sdk.InMemoryMetricReader(metric_producers=[_Gauges()]))
        if kind != "none":
            readers.append(sdk.PeriodicExportingMetricReader(_exporter(kind), metric_producers=[_Gauges()]))
        provider = MeterProvider(readers, resource_of(service_name), AlwaysOffExemplarFilter())
        stack.callback(provider.shutdown)
        metrics.set_meter_provider(provider)
        if listen is not None:
            stack.enter_context(serving(listen, lambda: as_text(scraped.get_metrics_data())))
        yield


class _Gauges(sdk.MetricProducer):
    """Observable instruments would take a second for a large fleet, and remember every series that ever was."""

    def produce(self, timeout_millis: float = 10_000) -> list[sdk.ScopeMetrics]:
        series, now_ns, made = read_gauges(min(_READ_SECONDS, timeout_millis / 1000)), time.time_ns(), []
        for gauge, values in series.items():
            points = [sdk.NumberDataPoint(labels, 0, now_ns, value, ()) for value, labels in giving_way(values)]
            made.append(sdk.Metric(gauge.name, gauge.description, gauge.unit, sdk.Gauge(points)))
        return [sdk.ScopeMetrics(InstrumentationScope("rackwise.gauges"), made, "")] if made else []


def _exporter(kind: str) -> sdk.MetricExporter:
    if kind == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter(max_export_batch_size=_POINTS_IN_A_MESSAGE)
    if kind == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        return over_http.OTLPMetricExporter(max_export_batch_size=_POINTS_IN_A_MESSAGE)
    return sdk.ConsoleMetricExporter()
