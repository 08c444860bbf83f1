"""OpenTelemetry metrics, exported over OTLP as the standard variables say."""

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, MetricExporter, PeriodicExportingMetricReader

from rackwise.runtime.otel import export_kind, resource_of

meter = metrics.get_meter("rackwise")


def configure_metrics(service_name: str) -> MeterProvider:
    exporter = _exporter()
    readers = [PeriodicExportingMetricReader(exporter)] if exporter else []
    provider = MeterProvider(readers, resource_of(service_name))
    metrics.set_meter_provider(provider)
    return provider


def _exporter() -> MetricExporter | None:
    kind = export_kind("METRICS")
    if kind == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as over_grpc

        return over_grpc.OTLPMetricExporter()
    if kind == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import metric_exporter as over_http

        return over_http.OTLPMetricExporter()
    return ConsoleMetricExporter() if kind == "console" else None
