"""The counts and times of calls and commits, which every process reports, whichever services it runs."""

import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from rackwise.errors import RackwiseError
from rackwise.runtime.telemetry.metrics.instruments import LATENCY_BUCKETS_SECONDS, are_metrics_on, meter

T = TypeVar("T")


_call_seconds = meter.create_histogram(
    "rackwise.call.duration",
    "s",
    "How long a unary call ran, its commit included.",
    explicit_bucket_boundaries_advisory=LATENCY_BUCKETS_SECONDS,
)
_call_errors = meter.create_counter("rackwise.call.errors", description="Calls that ended in an error.")
commit_seconds = meter.create_histogram(
    "rackwise.commit.duration",
    "s",
    "How long a group of changes took to become durable.",
    explicit_bucket_boundaries_advisory=LATENCY_BUCKETS_SECONDS,
)
commit_failures = meter.create_counter("rackwise.commit.failures", description="Commits that were taken back.")


def timed(path: str, run: Callable[..., Awaitable[T]]) -> Callable[..., Awaitable[T]]:
    async def timed_run(*arguments: Any) -> T:
        began = time.monotonic()
        try:
            return await run(*arguments)
        finally:
            _call_seconds.record(time.monotonic() - began, labels)

    labels = {"method": _method(path)}
    return timed_run if are_metrics_on() else run


def count_error(path: str, error: RackwiseError) -> None:
    if are_metrics_on():
        _call_errors.add(1, {"method": _method(path), "code": error.code, "reason": error.reason})


def _method(path: str) -> str:
    return path.rpartition(".")[2]
