"""Reading what a workload has printed: from its nodes, or the end of it from the control plane."""

from rackwise._sdk.shapes import Watch
from rackwise.errors import FailedPreconditionError, NotFoundError, RackwiseError
from rackwise.facts.workloads import MAIN_EXECUTION
from rackwise.v1.allocation_pb2 import Allocation
from rackwise.v1.execute_pb2 import ReadOutputRequest, ReadOutputResponse, ShardOutput
from rackwise.v1.submission_pb2 import JobRecord, ReadKeptOutputRequest, ReadKeptOutputResponse


class _OutputWatch(Watch[ShardOutput]):
    """Resumes at each shard's cursor, and turns to the kept output if the nodes give none."""

    def __init__(self, request: ReadOutputRequest) -> None:
        super().__init__(request, None)
        self._whole: set[int] = set()
        self._failure: RackwiseError | None = None

    def receive(self, response: ReadOutputResponse | ReadKeptOutputResponse) -> ShardOutput | None:
        if (shard := response.shard).rank in self._whole:
            return None
        if self._failure or shard.HasField("receipt"):
            self._whole.add(shard.rank)
        if not self._failure:
            self.request.cursors[shard.rank] = shard.cursor
        return shard

    def recover(self, error: RackwiseError) -> bool:
        request = self.request
        if self._failure or request.cursors or request.execution_id not in ("", MAIN_EXECUTION):
            return False
        if isinstance(error, NotFoundError) or (error.reason == "NODE_NOT_CONNECTED" and not request.follow):
            self.request, self._failure = ReadKeptOutputRequest(allocation_id=request.allocation_id), error
        return self._failure is not None

    def finish(self) -> bool:
        if self._failure and not self._whole:
            raise self._failure
        return True


def read_output(
    source: JobRecord | Allocation | str, *, execution_id: str = "", follow: bool = False
) -> Watch[ShardOutput]:
    """The output of a job's newest attempt, or of an allocation. With `follow`, until every shard has its receipt.

    If a submitted job's node has gone, or no longer has it, this gives the last part, which the control plane keeps.
    """
    if isinstance(source, JobRecord):
        started = [each.allocation_id for each in source.history if each.HasField("start_time")]
        if not started:
            raise FailedPreconditionError(f"job {source.id!r} has not started", reason="NOT_STARTED")
        source = started[-1]
    allocation_id = source if isinstance(source, str) else source.id
    return _OutputWatch(ReadOutputRequest(allocation_id=allocation_id, execution_id=execution_id, follow=follow))
