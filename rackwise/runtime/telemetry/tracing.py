"""OpenTelemetry: spans, and their context carried in call metadata and in events.

The stock gRPC interceptor costs a third or more of unary throughput, so `calls.py` opens its spans from here.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rackwise.runtime.telemetry.otel import export_kind, resource_of

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

_propagator = TraceContextTextMapPropagator()
_NO_PARENT = Context()
tracer = trace.get_tracer("rackwise")


class _IdsOnly(trace.NoOpTracer, trace.TracerProvider):
    """Gives calls trace ids, for logs and events, at a fraction of the cost of the SDK's unsampled spans."""

    def get_tracer(self, *_arguments: Any, **_options: Any) -> trace.Tracer:
        return self

    def start_span(self, name: str, context: Context | None = None, *_arguments: Any, **_options: Any) -> trace.Span:
        parent = trace.get_current_span(context).get_span_context()
        trace_id, span_id = parent.trace_id or random.getrandbits(128), random.getrandbits(64)
        return trace.NonRecordingSpan(
            trace.SpanContext(trace_id, span_id, False, parent.trace_flags, parent.trace_state)
        )

    def shutdown(self) -> None:
        """There is nothing to flush."""


def configure_tracing(service_name: str) -> "TracerProvider | _IdsOnly":
    provider: TracerProvider | _IdsOnly = _IdsOnly()
    if exporter := _exporter():
        from opentelemetry.sdk import trace as sdk
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = sdk.TracerProvider(resource=resource_of(service_name))
        provider.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    return provider


def _exporter() -> "SpanExporter | None":
    kind = export_kind("TRACES")
    if kind == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if kind == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    if kind == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        return ConsoleSpanExporter()
    return None


def parent_context(traceparent: str, tracestate: str = "") -> Context:
    if not traceparent:
        return _NO_PARENT
    carrier = {"traceparent": traceparent, **({"tracestate": tracestate} if tracestate else {})}
    return _propagator.extract(carrier, _NO_PARENT)


def current_traceparent() -> str:
    return _traceparent_of(trace.get_current_span())


@lru_cache(maxsize=4)  # A batch's events share one.
def _traceparent_of(span: trace.Span) -> str:
    ids = span.get_span_context()
    return f"00-{ids.trace_id:032x}-{ids.span_id:016x}-{ids.trace_flags:02x}" if ids.is_valid else ""


def tag_span(**ids: str) -> None:
    """Puts on the current call's span the ids of what it is about, so that a job's traces can be found."""
    if (span := trace.get_current_span()).is_recording():
        span.set_attributes({f"rackwise.{name}": value for name, value in ids.items() if value})


def trace_metadata() -> tuple[tuple[str, str], ...]:
    """What an outgoing call carries, so that the next service continues the trace."""
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return tuple(carrier.items())


@contextmanager
def continue_trace(name: str, traceparent: str) -> Iterator[None]:
    """A span under the call that caused an event, where there was one."""
    if not traceparent:
        yield
        return
    with tracer.start_as_current_span(name, parent_context(traceparent), trace.SpanKind.CONSUMER):
        yield
