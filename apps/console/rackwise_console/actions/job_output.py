"""Reads the next piece of one shard's output, for a page that follows it."""

from base64 import b64encode
from contextlib import aclosing

from rackwise import AsyncClient, NotFoundError, UnavailableError
from rackwise.v1.execute_pb2 import ReadOutputRequest, ShardOutput
from rackwise.v1.submission_pb2 import ReadKeptOutputRequest
from rackwise_console import limits
from rackwise_console.plain import Json, filled


async def read(client: AsyncClient, content: Json) -> Json:
    """Takes a ReadOutputRequest. With `kept`, it is an attempt's, whose last part the control plane has too."""
    has_kept = bool(content.pop("kept", False))
    request = filled(ReadOutputRequest(), content)
    request.follow, request.rank = False, request.rank
    cursor, pieces, problem = request.cursors.get(request.rank, 0), list[ShardOutput](), None
    # Beginning where the kept part ends saves reading up to 64 MiB from the node, only to show its end.
    if has_kept and not cursor:
        pieces = await _kept(client, request)
        request.cursors[request.rank] = pieces[0].cursor if pieces else 0
    try:
        await _add_from_node(client, request, pieces)
    except (NotFoundError, UnavailableError) as error:
        problem = error
    is_anew = not cursor
    if problem and has_kept and cursor and not pieces:
        pieces = [each for each in await _kept(client, request) if each.cursor > cursor]
        is_anew = bool(pieces)
    data = b"".join(chunk.data for each in pieces for chunk in each.chunks)
    return {
        "data": b64encode(data[-limits.MAX_OUTPUT_BYTES :]).decode(),
        "cursor": str(pieces[-1].cursor if pieces else cursor),
        "anew": is_anew or len(data) > limits.MAX_OUTPUT_BYTES,
        "skipped": len(data) > limits.MAX_OUTPUT_BYTES or any(each.skipped for each in pieces),
        "complete": any(each.HasField("receipt") for each in pieces),
        "missing": isinstance(problem, NotFoundError),
        "unreachable": isinstance(problem, UnavailableError),
    }


async def _kept(client: AsyncClient, request: ReadOutputRequest) -> list[ShardOutput]:
    async with aclosing(client.stream(ReadKeptOutputRequest(allocation_id=request.allocation_id))) as responses:
        async for response in responses:
            if response.shard.rank == request.rank:
                return [response.shard]
    return []


async def _add_from_node(client: AsyncClient, request: ReadOutputRequest, pieces: list[ShardOutput]) -> None:
    read_bytes = 0
    async with aclosing(client.stream(request)) as responses:
        async for response in responses:
            pieces.append(response.shard)
            if (read_bytes := read_bytes + response.ByteSize()) >= limits.MAX_OUTPUT_READ_BYTES:
                return
