"""OpenTelemetry's metrics in Prometheus's text format, under the names that a collector would give them.

OpenTelemetry's own exporter takes no producers, and with its instruments 6,212 GPUs cost a second for each scrape.
`prometheus_client` takes over three times as long as this module to write them, and does not give way meanwhile.
"""

from collections.abc import Iterator
from itertools import accumulate

from opentelemetry.sdk.metrics.export import Gauge, Histogram, Metric, MetricsData, Sum
from opentelemetry.util.types import Attributes

from rackwise.runtime.telemetry.metrics.pacing import giving_way

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_UNITS = {"": "", "1": "_ratio", "By": "_bytes", "Cel": "_celsius", "s": "_seconds", "W": "_watts"}


def as_text(data: MetricsData | None) -> bytes:
    scopes = (scope for each in (data.resource_metrics if data else ()) for scope in each.scope_metrics)
    ours = (metric for scope in scopes if scope.scope.name.startswith("rackwise") for metric in scope.metrics)
    return b"".join("".join(_lines(metric)).encode() for metric in sorted(ours, key=lambda metric: metric.name))


def _lines(metric: Metric) -> Iterator[str]:
    name, data = metric.name.replace(".", "_") + _UNITS[metric.unit or ""], metric.data
    if isinstance(data, Histogram):
        yield f"# HELP {name} {metric.description}\n# TYPE {name} histogram\n"
        for spread in giving_way(data.data_points):
            labels = _labels(spread.attributes)
            bounds = (*map(float, spread.explicit_bounds), "+Inf")
            for bound, count in zip(bounds, accumulate(spread.bucket_counts), strict=True):
                yield f'{name}_bucket{{{labels}{"," if labels else ""}le="{bound}"}} {count}\n'
            yield f"{name}_sum{{{labels}}} {spread.sum}\n{name}_count{{{labels}}} {spread.count}\n"
    elif isinstance(data, Sum | Gauge):
        name, kind = (f"{name}_total", "counter") if isinstance(data, Sum) else (name, "gauge")
        yield f"# HELP {name} {metric.description}\n# TYPE {name} {kind}\n"
        for point in giving_way(data.data_points):
            yield f"{name}{{{_labels(point.attributes)}}} {point.value}\n"


def _labels(attributes: Attributes) -> str:
    return ",".join([f'{key.replace(".", "_")}="{_escaped(str(value))}"' for key, value in (attributes or {}).items()])


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
