"""Reads the standard OTEL_* variables that choose an exporter. The exporters read the rest themselves.

The SDK is imported only where there is an exporter, since it is large.
"""

import os
from typing import TYPE_CHECKING

from rackwise.runtime.startup import StartupError

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource


def export_kind(signal: str) -> str:
    """For TRACES or METRICS: "none", "console", or the protocol of OTLP."""

    def otlp(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}")

    kind = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    if kind in ("none", "console"):
        return kind
    if kind != "otlp":
        raise StartupError(f"OTEL_{signal}_EXPORTER is {kind!r}, but must be otlp, console or none")
    protocol = otlp("PROTOCOL") or "grpc"
    if protocol not in ("grpc", "http/protobuf"):
        raise StartupError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}, but must be grpc or http/protobuf")
    return protocol


def resource_of(service_name: str) -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, Resource

    resource = Resource.create()
    unnamed = str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource.merge(Resource({SERVICE_NAME: service_name})) if unnamed else resource
