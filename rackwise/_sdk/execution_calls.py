"""The requests of the calls in which the caller streams: a workload's input, and a connection to a job's port."""

from collections.abc import Iterator

from rackwise.facts.workloads import MAX_INPUT_PIECE_BYTES, MAX_PORT_PIECE_BYTES
from rackwise.v1 import execute_pb2 as pb
from rackwise.v1.allocation_pb2 import Allocation

InputPiece = bytes | pb.TerminalSize

END_OF_SENDING = pb.ForwardRequest(piece=pb.PortData(end=True))


class Input:
    """Numbers a workload's input, so that what is sent again after a break arrives once."""

    def __init__(self, allocation: Allocation | str, execution_id: str) -> None:
        self._allocation_id = allocation if isinstance(allocation, str) else allocation.id
        self._execution_id = execution_id
        self.last = pb.WriteInputResponse()
        """The answer to the latest request, which says where the next begins."""

    def request(
        self, data: bytes = b"", *, size: pb.TerminalSize | None = None, end: bool = False
    ) -> pb.WriteInputRequest:
        return pb.WriteInputRequest(
            allocation_id=self._allocation_id,
            execution_id=self._execution_id,
            offset=self.last.offset,
            data=data,
            size=size,
            end=end,
        )

    def requests(self, piece: InputPiece) -> Iterator[pb.WriteInputRequest]:
        if isinstance(piece, pb.TerminalSize):
            yield self.request(size=piece)
            return
        for part in _parts(piece, MAX_INPUT_PIECE_BYTES):
            if not self.last.closed:
                yield self.request(part)


def connecting(allocation: Allocation | str, port: int, rank: int, validate_only: bool) -> pb.ForwardRequest:
    allocation_id = allocation if isinstance(allocation, str) else allocation.id
    return pb.ForwardRequest(allocation_id=allocation_id, port=port, rank=rank, validate_only=validate_only)


def sending(data: bytes) -> Iterator[pb.ForwardRequest]:
    return (pb.ForwardRequest(piece=pb.PortData(data=part)) for part in _parts(data, MAX_PORT_PIECE_BYTES))


def received(response: pb.ForwardResponse) -> list[bytes]:
    """As a socket gives it, with empty bytes for the end."""
    return [response.piece.data] * bool(response.piece.data) + [b""] * response.piece.end


def _parts(data: bytes, most_bytes: int) -> Iterator[bytes]:
    return (data[start : start + most_bytes] for start in range(0, len(data), most_bytes))
