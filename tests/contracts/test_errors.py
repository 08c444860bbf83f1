"""Every call that an admin may make, with empty and with senseless requests, against real services."""

import random
import re

import pytest
import pytest_asyncio
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message_factory import GetMessageClass

from rackwise import InternalError, InvalidArgumentError, RackwiseError
from rackwise.runtime.access.rpcs import rpc_at
from rackwise.runtime.identity.roles import PERMISSIONS
from rackwise.v1.credential_pb2 import ROLE_ADMIN
from tests.contracts.descriptors import METHODS
from tests.secure import open_site, refusal

pytestmark = pytest.mark.asyncio(loop_scope="module")

CALLS = [
    method
    for method in METHODS
    if not method.server_streaming
    and rpc_at(f"{method.containing_service.full_name}/{method.name}").permissions & PERMISSIONS[ROLE_ADMIN]
]
TEXTS = ("", "n", "SIM-n-0", "default", "rack:r1", "nothing", " ", "a\0b", "../x", "é" * 300, "%s{0}")
NUMBERS = (0, 1, 2, -1, 1000, 2**31 - 1, -(2**31))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def admin(tmp_path_factory):
    async with open_site(tmp_path_factory.mktemp("site")) as site:
        yield (await site.up()).client(retry_seconds=0)


def value_for(field, rng):
    if field.type == FieldDescriptor.TYPE_STRING:
        return rng.choice(TEXTS)
    if field.type == FieldDescriptor.TYPE_BYTES:
        return rng.randbytes(rng.choice((0, 1, 32)))
    if field.type == FieldDescriptor.TYPE_BOOL:
        return True
    if field.type == FieldDescriptor.TYPE_DOUBLE:
        return rng.choice((0.5, -1.0, float("nan"), float("inf")))
    if field.type == FieldDescriptor.TYPE_ENUM:
        return rng.choice((1, 2, 99))
    return rng.choice((*NUMBERS, 2**63 - 1, -(2**63)) if field.type == FieldDescriptor.TYPE_INT64 else NUMBERS)


def scramble(message, rng, depth=0):
    fields = message.DESCRIPTOR.fields
    for field in rng.sample(list(fields), min(len(fields), rng.randint(1, 3))):
        held = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if not value.message_type:
                held[value_for(key, rng)] = value_for(value, rng)
        elif field.message_type:
            if depth < 3:
                scramble(held.add() if field.is_repeated else held, rng, depth + 1)
        elif field.is_repeated:
            held.append(value_for(field, rng))
        else:
            setattr(message, field.name, value_for(field, rng))
    # Most requests stop at a missing name, and would show nothing of their other fields.
    for name, good in (("id", "j"), ("name", "p"), ("node", "n"), ("device_uuid", "SIM-n-0"), ("domain", "rack:r1")):
        if getattr(message, name, None) == "" and rng.random() < 0.8:
            setattr(message, name, good)
    return message


def has_path(message, path):
    for part in re.sub(r"\[.*?\]", "", path).split("."):
        if message is None or part not in message.fields_by_name:
            return False
        message = message.fields_by_name[part].message_type
    return True


@pytest.mark.parametrize("method", CALLS, ids=lambda method: method.name)
async def test_a_senseless_request_is_no_internal_error_and_names_a_field_that_it_has(admin, method):
    rng, request_class, wrong = random.Random(method.name), GetMessageClass(method.input_type), {}
    for request in (request_class(), *(scramble(request_class(), rng) for _ in range(20))):
        try:
            await admin.call(request)
        except InvalidArgumentError as error:
            if not has_path(method.input_type, error.metadata.get("field", "")):
                wrong[error.message] = error.metadata
        except RackwiseError as error:
            if type(error) in (InternalError, RackwiseError):
                wrong[error.message] = str(request)
    assert wrong == {}


@pytest.mark.parametrize("method", [each for each in CALLS if each.name.startswith("List")], ids=lambda each: each.name)
async def test_every_list_refuses_a_negative_size_and_a_strange_token(admin, method):
    needed = {"ListNodeHistory": {"node": "n"}, "ListUsage": {"filter": {"start_time": {"seconds": 1}}}}
    needed["ListNodePower"] = {"domain": "rack:fra/r1"}
    for field, value in (("page_size", -1), ("page_token", "made-up")):
        request = GetMessageClass(method.input_type)(**needed.get(method.name, {}), **{field: value})
        error = await refusal(admin.call(request))
        assert (type(error), error.metadata) == (InvalidArgumentError, {"field": field})
