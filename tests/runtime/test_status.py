import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2
from hypothesis import given
from hypothesis import strategies as st

from rackwise import RackwiseError, RefusedError
from rackwise.status import from_call_error, from_rpc_error, to_call_error
from rackwise.v1.refusal_pb2 import Explanation, Rejection


@pytest.mark.parametrize("kind", [RackwiseError, *RackwiseError.__subclasses__()])
def test_every_error_comes_back_as_itself_and_reads_as_a_standard_status(kind):
    wire = to_call_error(kind("because", reason="WHY", metadata={"field": "name"}))
    error = from_call_error(wire)
    assert (type(error), error.message, error.reason, error.metadata) == (kind, "because", "WHY", {"field": "name"})
    standard, info = status_pb2.Status.FromString(wire.SerializeToString()), error_details_pb2.ErrorInfo()
    assert standard.code == grpc.StatusCode[kind.code].value[0]
    assert standard.details[0].Unpack(info)
    assert (info.domain, info.reason) == ("rackwise", "WHY")


@given(st.text(min_size=1, max_size=5), st.integers(0, 2000), st.integers(0, 40))
def test_details_stay_under_4_kib_in_base64_and_keep_the_closest_rejections(text, repeats, count):
    rejections = [Rejection(reason=f"R{index}", message=text * 40) for index in range(count)]
    explanation = Explanation(nodes=count, rejections=rejections)
    wire = to_call_error(RefusedError(text * repeats, explanation=explanation))
    assert wire.ByteSize() * 4 / 3 < 4096
    kept = from_call_error(wire)
    assert (text * repeats).startswith(kept.message.removesuffix("..."))
    assert list(kept.explanation.rejections) == rejections[: max(len(kept.explanation.rejections), 1)]
    assert len(explanation.rejections) == kept.explanation.nodes == count


@pytest.mark.parametrize(
    ("code", "becomes", "words"),
    [
        ("UNAVAILABLE", "UNAVAILABLE", "no Rackwise server answers at here:1"),
        ("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED", "did not answer in time"),
        ("RESOURCE_EXHAUSTED", "INVALID_ARGUMENT", "too large"),
        ("UNIMPLEMENTED", "UNIMPLEMENTED", "the right service"),
        ("DATA_LOSS", "UNKNOWN", "cause"),
    ],
)
def test_grpcs_own_failures_are_put_in_words(code, becomes, words):
    failure = grpc.aio.AioRpcError(grpc.StatusCode[code], grpc.aio.Metadata(), grpc.aio.Metadata(), "cause")
    error = from_rpc_error(failure, "here:1")
    assert error.code == becomes
    assert words in error.message
