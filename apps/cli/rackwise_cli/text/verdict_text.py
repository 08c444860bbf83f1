"""Verdicts as rows: one for each device, and one for each of its results."""

import time
from collections.abc import Iterator

from google.protobuf.timestamp_pb2 import Timestamp

from rackwise.text import enum_word
from rackwise.v1.attestation_pb2 import VERDICT_PASSED, DeviceVerdict
from rackwise_cli.output import local_time

COLUMNS = ("uuid", "node", "verdict", "tier", "judged", "expires", "notes")


def standing(verdict: DeviceVerdict | None, digest: bytes) -> str:
    """What counts now, which for a pass depends on the time and on the device's present facts."""
    if verdict is None:
        return "never attested"
    if verdict.verdict == VERDICT_PASSED and verdict.snapshot_digest != digest:
        return "void"
    return "expired" if _is_over(verdict.expire_time) else enum_word(verdict, "verdict")


def rows(uuid: str, node: str, verdict: DeviceVerdict | None, digest: bytes) -> Iterator[tuple[str, ...]]:
    word = standing(verdict, digest)
    if verdict is None:
        yield uuid, node, word, "", "", "", ""
        return
    notes = ["simulated" * verdict.simulated, "the host, driver or device has changed" * (word == "void")]
    for place, result in enumerate(sorted(verdict.results, key=lambda each: each.attestor != verdict.attestor)):
        own = [result.reason, result.note, "renewal requested" * result.renewal_requested]
        details = (
            enum_word(result, "tier").replace(" ", "-"),
            local_time(result.judge_time),
            local_time(result.expire_time),
        )
        if place == 0:
            yield uuid, node, word, *details, "; ".join(filter(None, notes + own))
        else:
            lesser = "expired" if _is_over(result.expire_time) else enum_word(result, "verdict")
            yield "  also", node, lesser, *details, "; ".join(filter(None, own))


def _is_over(end: Timestamp) -> bool:
    return end.ToNanoseconds() <= time.time_ns()
