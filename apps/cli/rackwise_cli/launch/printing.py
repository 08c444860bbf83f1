"""Shows a remote workload's output here: from its nodes, or else the end of it from the control plane."""

import math
import sys
import time
from contextlib import suppress

from rackwise import Allocation, Client, DeadlineExceededError, NotFoundError, RackwiseError, UnavailableError
from rackwise.facts.workloads import MAIN_EXECUTION
from rackwise.text import enum_word
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.submission_pb2 import ReadKeptOutputRequest
from rackwise_cli.launch.holding import say
from rackwise_cli.launch.signals import Aside, each_aside

_RETRY_SECONDS = 1.0
_RETURN_SECONDS = 10.0  # How long the node of a job that has just ended may take to connect again.
_LONGEST_LINE_BYTES = 1 << 16


def show_output(
    client: Client,
    allocation: Allocation,
    execution_id: str,
    *,
    follow: bool,
    has_terminal: bool = False,
    label: str = "",
) -> list[pb.Receipt]:
    """One that follows outlasts a restart of the scheduler or a node, and goes on where it was.

    Returns the shards' receipts, or none if its nodes could not give them all. A `label` begins each line.
    """
    request = pb.ReadOutputRequest(allocation_id=allocation.id, execution_id=execution_id, follow=follow)
    printer = _Printer(label, several=len(allocation.shards) > 1, has_terminal=has_terminal)
    is_kept = allocation.HasField("attempt") and execution_id in ("", MAIN_EXECUTION)
    waits, receipts = follow and not allocation.HasField("stop_time"), dict[int, pb.Receipt]()
    is_told, give_up_at = False, math.inf
    while True:
        try:
            for shard in (response.shard for response in each_aside(client.stream(request))):
                request.cursors[shard.rank], is_told, give_up_at = shard.cursor, False, math.inf
                if shard.rank not in receipts:
                    printer.show(shard)
                if shard.HasField("receipt"):
                    receipts[shard.rank] = shard.receipt
            printer.flush()
            return list(receipts.values())
        except (UnavailableError, DeadlineExceededError, NotFoundError) as error:
            if isinstance(error, NotFoundError) or not waits or time.monotonic() > give_up_at:
                if not is_kept:
                    raise
                _show_kept(client, request, printer, error)
                return []
            if not is_told:
                say(f"waiting for its output: {error.message}")
            if give_up_at == math.inf and not _may_run(client, allocation):
                give_up_at = time.monotonic() + _RETURN_SECONDS
            is_told = True
            time.sleep(_RETRY_SECONDS)


def _may_run(client: Client, allocation: Allocation) -> bool:
    """A submitted job goes on to its next attempt while a lost node's claims are still booked."""
    with suppress(UnavailableError, DeadlineExceededError):
        now = Aside(lambda: client.get_allocation(allocation)).result()
        return not now.HasField("stop_time" if now.HasField("attempt") else "end_time")
    return True


def _show_kept(client: Client, read: pb.ReadOutputRequest, printer: "_Printer", failure: RackwiseError) -> None:
    """Nothing is printed twice, so a shard whose node gave a part is left as it is."""
    kept = [each.shard for each in each_aside(client.stream(ReadKeptOutputRequest(allocation_id=read.allocation_id)))]
    if not (printer.label and isinstance(failure, NotFoundError)):  # That is usual for most jobs of a large array.
        say(f"{failure.message}; the control plane has {'its last part' if kept else 'none of its output'}")
    for shard in kept:
        if shard.rank not in read.cursors:
            printer.show(shard, dropped="the control plane keeps only the end of the output from node {}")
        elif shard.cursor > read.cursors[shard.rank]:
            say(f"node {shard.node} printed more; `rackwise logs {read.allocation_id}` has its end")
    printer.flush()


class _Printer:
    """Prints whole lines, each after its job's label or its shard's rank. A terminal's output stays as it is."""

    def __init__(self, label: str, *, several: bool, has_terminal: bool) -> None:
        self.label, self._several, self._has_terminal = label, several, has_terminal
        self._unfinished: dict[tuple[int, bool], bytes] = {}

    def show(self, shard: pb.ShardOutput, dropped: str = "node {} has dropped some earlier output") -> None:
        if shard.skipped:
            self._say(dropped.format(shard.node))
        for chunk in shard.chunks:
            self._write(shard.rank, chunk.is_error, chunk.data)
        if shard.HasField("receipt"):
            self.flush(shard.rank)
            receipt, devices = shard.receipt, ", ".join(device.uuid for device in shard.receipt.devices) or "no devices"
            why = f": {receipt.message}" * bool(receipt.message)
            outcome = f"{enum_word(receipt, 'outcome')}, with status {receipt.exit_status}"
            if receipt.exit_status or not self.label:
                self._say(f"node {shard.node} ({devices}): {outcome}{why}")

    def flush(self, only_rank: int | None = None) -> None:
        for (rank, is_error), rest in self._unfinished.copy().items():
            if rest and only_rank in (None, rank):
                self._write(rank, is_error, b"\n")

    def _say(self, text: str) -> None:
        say(f"{self.label}: {text}" if self.label else text)

    def _write(self, rank: int, is_error: bool, data: bytes) -> None:
        if self.label or (self._several and (rank or not self._has_terminal)):
            *lines, rest = (self._unfinished.get((rank, is_error), b"") + data).split(b"\n")
            if len(rest) > _LONGEST_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            self._unfinished[rank, is_error] = rest
            source = " ".join(filter(None, (self.label, str(rank) * self._several))).encode()
            data = b"".join(b"[%b] %b%b\n" % (source, line, b"\r" * self._has_terminal) for line in lines)
        stream = sys.stderr if is_error else sys.stdout
        stream.buffer.write(data)
        stream.buffer.flush()
