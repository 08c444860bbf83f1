"""How long a caller waits for a new leader. The command line's own time for retries is shorter than a failover."""

from itertools import cycle
from types import SimpleNamespace

import pytest

from rackwise import Client, UnavailableError
from rackwise._sdk import retries
from rackwise.v1.node_pb2 import GetAssignmentRequest
from rackwise.v1.scheduler_pb2 import AllocateRequest

ONE, TWO = "127.0.0.1:1", "127.0.0.1:1,127.0.0.1:2"


@pytest.mark.parametrize(
    ("server", "message", "reasons", "retry_seconds", "waits_seconds"),
    [
        (TWO, AllocateRequest, ["NO_SERVER", "NOT_LEADER"], 1.5, 15),
        (TWO, AllocateRequest, ["NO_SERVER", "NOT_LEADER"], 60, 60),
        (TWO, AllocateRequest, ["NO_SERVER", "NOT_LEADER"], 0, 0),
        (TWO, AllocateRequest, ["NO_SERVER"], 1.5, 15),
        (TWO, AllocateRequest, ["OVERLOADED"], 1.5, 1.5),
        (ONE, AllocateRequest, ["NOT_LEADER"], 1.5, 1.5),
        (TWO, GetAssignmentRequest, ["NO_SERVER"], 1.5, 15),
        (ONE, GetAssignmentRequest, ["NO_SERVER"], 1.5, 1.5),
        (ONE, GetAssignmentRequest, ["NODE_NOT_ACCEPTED"], 1.5, 15),
        (ONE, GetAssignmentRequest, ["NODE_NOT_ACCEPTED"], 0, 0),
    ],
)
def test_a_failover_or_a_start_lengthens_retries(monkeypatch, server, message, reasons, retry_seconds, waits_seconds):
    pauses = []
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: round(sum(pauses), 6)))

    def keep_failing(tries):
        for reason in cycle(reasons):
            pauses.append(tries.pause_after(UnavailableError("no", reason=reason)))

    with Client(server, insecure=True, retry_seconds=retry_seconds) as client, pytest.raises(UnavailableError):
        keep_failing(client._retries(message()))
    assert sum(pauses) == pytest.approx(waits_seconds, abs=1e-3)
