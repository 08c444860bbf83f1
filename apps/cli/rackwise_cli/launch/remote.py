"""Starts a workload on a held allocation's nodes through Execute, and stays with one that has started."""

import os
import secrets
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType

from rackwise import Allocation, Client, RackwiseError
from rackwise.v1 import execute_pb2 as pb
from rackwise_cli.launch.feeding import feeding, own_input
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.printing import show_output
from rackwise_cli.launch.signals import ENDING, Aside, handling
from rackwise_cli.launch.terminal import own_size

_HANG_UP_SECONDS = 2.0
_CONTAINER_GRACE_SECONDS = 10  # A container's first process ignores a signal for which it has no handler.


@dataclass(frozen=True, slots=True)
class Started:
    """An execution that the nodes have been told to start."""

    execution_id: str
    workload: pb.Workload
    failures: list[pb.ShardStart]

    @classmethod
    def of(cls, execution_id: str, workload: pb.Workload, starts: Sequence[pb.ShardStart]) -> "Started":
        """It tells the caller of any shard that is not in the caller's folder."""
        if elsewhere := [each for each in starts if each.fallback_directory]:
            nodes = elsewhere[0].node + f" and {len(elsewhere) - 1} more" * (len(elsewhere) > 1)
            folder = workload.preferred_directory
            say(f"it starts in {elsewhere[0].fallback_directory} on {nodes}, where its user cannot enter {folder}")
        return cls(execution_id, workload, [each for each in starts if each.exit_status])

    def report_failures(self) -> int:
        """For a caller that will not see the output. Returns the first one's exit status, or 0."""
        for failure in self.failures:
            say(f"it did not start on {failure.node}: {failure.message}")
        return self.failures[0].exit_status if self.failures else 0


def attach(workload: pb.Workload, *, with_terminal: bool) -> None:
    """Has the workload read this command's input."""
    workload.standard_input = own_input() is not None
    if with_terminal:
        workload.terminal.CopyFrom(own_size())
        workload.environment.setdefault("TERM", os.environ.get("TERM") or "xterm")


def start(client: Client, allocation: Allocation, workload: pb.Workload, timeout_seconds: float | None) -> Started:
    request = pb.ExecuteRequest(
        allocation_id=allocation.id, execution_id=secrets.token_hex(8), workload=workload, detach=True
    )
    request.timeout.FromMilliseconds(round((timeout_seconds or 0) * 1000))
    starts = Aside(lambda: list(client.stream(request))).result()[0].starts
    return Started.of(request.execution_id, workload, starts)


def attend(client: Client, allocation: Allocation, started: Started) -> int | None:
    """Follows it to its end, and passes input and signals on. A third Ctrl-C leaves at once.

    Returns its status, or None for a submitted job whose nodes could not give it.
    """
    execution_id, has_terminal = started.execution_id, started.workload.HasField("terminal")

    def send(name: str, grace_seconds: int = 0) -> None:
        request = pb.SignalExecutionRequest(allocation_id=allocation.id, execution_id=execution_id, signal=name)
        if grace_seconds:
            request.grace.FromSeconds(grace_seconds)
        try:
            client.call(request)
        except RackwiseError as error:
            say(f"cannot pass on SIG{name}: {error.message}")

    def pass_on(number: int, _frame: FrameType | None) -> None:
        if number in (signal.SIGINT, signal.SIGTERM):
            stops.append(number)
        if len(stops) > 2:
            raise SystemExit(128 + number)
        threading.Thread(target=send, args=[signal.Signals(number).name.removeprefix("SIG")], daemon=True).start()

    stops: list[int] = []
    try:
        with handling(ENDING, pass_on), feeding(client, allocation, execution_id, started.workload):
            receipts = show_output(client, allocation, execution_id, follow=True, has_terminal=has_terminal)
    except BaseException:
        if has_terminal:  # Nobody else can type at it, so a shell would wait for ever.
            grace_seconds = _CONTAINER_GRACE_SECONDS * bool(started.workload.image)
            (hanging_up := threading.Thread(target=send, args=["HUP", grace_seconds], daemon=True)).start()
            hanging_up.join(_HANG_UP_SECONDS)
        raise
    # The shard that failed by itself gives the status, and not those that were stopped because of it.
    ranked = sorted(receipts, key=lambda receipt: receipt.outcome == pb.EXECUTION_OUTCOME_STOPPED)
    return next((receipt.exit_status for receipt in ranked if receipt.exit_status), 0) if receipts else None
