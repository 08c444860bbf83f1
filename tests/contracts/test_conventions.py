"""The conventions that docs/calling.md promises, held against every message and call."""

import re

from google.protobuf.descriptor import FieldDescriptor

from tests.contracts.descriptors import FIELDS, METHODS

INTEGERS = (FieldDescriptor.TYPE_INT32, FieldDescriptor.TYPE_INT64)
UNRESUMABLE = {"WatchEndpoints", "WatchAssignments", "WatchChallenges", "WatchJournal", "WatchReadings"}


def of_type(name):
    return [field for field in FIELDS if field.message_type and field.message_type.full_name == name]


def named(prefix):
    return [method for method in METHODS if method.name.startswith(prefix)]


def test_a_moment_is_a_timestamp_and_is_named_as_one():
    by_name = {field.full_name for field in FIELDS if re.search(r"(^|_)(time|deadline)$", field.name)}
    assert by_name == {field.full_name for field in of_type("google.protobuf.Timestamp")} != set()


def test_an_amount_of_memory_power_or_compute_is_an_integer_that_names_its_unit():
    numbers = (*INTEGERS, FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_UINT64)
    amounts = [field for field in FIELDS if field.type in numbers and re.search("memory|power|cpu", field.name)]
    assert len(amounts) > 30
    assert [
        field.full_name
        for field in amounts
        if field.type not in INTEGERS or not field.name.endswith(("_mib", "_watts", "_milli"))
    ] == []
    assert {field.type for field in FIELDS if field.name.endswith("_mib")} == {FieldDescriptor.TYPE_INT64}


def test_a_request_names_a_node_and_a_device_in_one_way():
    for method in METHODS:
        fields = method.input_type.fields_by_name
        assert "uuid" not in fields, method.full_name
        assert "name" not in fields or "Node" not in method.name, method.full_name
        assert not any(name.startswith(("show_", "dry_run")) for name in fields), method.full_name


def test_every_list_is_paged():
    assert len(named("List")) > 15
    for method in named("List"):
        assert {"page_size", "page_token"} <= set(method.input_type.fields_by_name), method.full_name
        assert method.output_type.fields[0].is_repeated, method.full_name
        assert method.output_type.fields[1].name == "next_page_token", method.full_name


def test_every_watch_of_stored_state_can_be_resumed():
    assert all(method.server_streaming for method in named("Watch"))
    assert {
        method.name
        for method in named("Watch")
        if "start" not in method.input_type.fields_by_name
        or [field.name for field in method.output_type.fields[:2]] != ["position", "changes"]
    } == UNRESUMABLE


def test_every_apply_can_remove_prune_and_be_tried():
    assert len(named("Apply")) == 5
    for method in named("Apply"):
        fields = set(method.input_type.fields_by_name)
        assert {"prune", "validate_only"} <= fields
        assert any(name.startswith("removed_") for name in fields)
        assert {"differences", "warnings"} <= set(method.output_type.fields_by_name)
