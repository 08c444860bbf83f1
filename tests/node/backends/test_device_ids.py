import socket

import pytest

from rackwise_node.backends.device_ids import host_identity, pci_address, with_stable_ids
from rackwise_node.backends.facts import DeviceFacts
from rackwise_node.backends.sysfs import with_numa_node


def card(uuid="", address=""):
    return DeviceFacts(uuid, "amd", "any", pci_address=address)


def ids(*cards, host="host"):
    return [device.uuid for device in with_stable_ids(cards, host)]


def test_a_derived_id_depends_on_host_and_address_and_not_on_order():
    first, second = card(address="0000:05:00.0"), card(address="0000:85:00.0")
    assert ids(first, second) == ids(second, first)[::-1]
    assert ids(first, host="one") != ids(first, host="another")


def test_the_derivation_never_changes_since_allocations_outlive_upgrades():
    assert ids(card(address="0000:05:00.0")) == ["amd-0b1010b7f121-0000:05:00.0"]


def test_shared_and_malformed_ids_are_replaced_and_a_good_one_is_kept():
    shared = card("0x1", "0000:05:00.0")
    named = ids(shared, shared, card("GPU-??"), card("x" * 129), card("GPU-good"))
    assert len(set(named)) == 5
    assert [uuid.startswith("amd-") for uuid in named] == [True, True, True, True, False]


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("00000000:3B:00.0", "0000:3b:00.0"),
        ("3b:00.1", "0000:3b:00.1"),
        ("00010000:01:00.0", "10000:01:00.0"),
        ("N/A", ""),
        ("0000:3b:00", ""),
    ],
)
def test_pci_addresses_are_written_as_linux_writes_them(written, address):
    assert pci_address(written) == address


def test_a_host_is_known_by_its_machine_id_or_else_its_name(tmp_path):
    machine_id = tmp_path / "machine-id"
    assert host_identity(machine_id) == socket.gethostname()
    machine_id.write_text("\n")
    assert host_identity(machine_id) == socket.gethostname()
    machine_id.write_text("0123abcd\n")
    assert host_identity(machine_id) == "0123abcd"


@pytest.mark.parametrize(("written", "node"), [("1\n", 1), ("0\n", 0), ("-1\n", None), ("", None)])
def test_linux_supplies_a_numa_node_that_the_tool_left_out(tmp_path, written, node):
    (tmp_path / "0000:05:00.0").mkdir()
    (tmp_path / "0000:05:00.0" / "numa_node").write_text(written)
    assert with_numa_node(card(address="0000:05:00.0"), tmp_path).numa_node == node
