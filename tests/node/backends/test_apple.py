import pytest

from rackwise_node.backends.apple import system_profiler
from rackwise_node.backends.apple.backend import AppleBackend
from rackwise_node.backends.interface import Outcome, UnsupportedError
from tests.node.backends.stand_in_tools import output

SILICON = output("system-profiler-apple-silicon.json")


def described(devices):
    return [(device.vendor, device.model, device.memory_mib, device.compute_units) for device in devices]


def test_apple_silicon_has_the_hosts_memory_if_sysctl_answers(tools):
    tools.answer("system_profiler", "-json SPDisplaysDataType *", SILICON)
    backend = AppleBackend()
    assert described(backend.probe().devices) == [("apple", "Apple M3 Max", None, 40)]
    tools.answer("sysctl", "-n hw.memsize", f"{64 * 2**30}\n")
    devices = backend.probe().devices
    assert described(devices) == [("apple", "Apple M3 Max", 65536, 40)]
    with pytest.raises(UnsupportedError):
        backend.sample(devices[0].uuid)


def test_an_intel_mac_has_other_makers_cards_with_their_own_memory(tools):
    tools.answer("system_profiler", "*", output("system-profiler-intel-mac.json"))
    tools.answer("sysctl", "*", f"{64 * 2**30}\n")
    assert described(AppleBackend().probe().devices) == [
        ("intel", "Intel UHD Graphics 630", 1536, None),
        ("amd", "AMD Radeon Pro 5500M", 8192, None),
    ]


def test_a_macs_id_follows_its_hardware_and_not_its_name():
    [at_home], [at_work] = (system_profiler.parse_facts(SILICON, host) for host in ("home", "work"))
    [another_mac] = system_profiler.parse_facts(SILICON.replace("DDDD", "EEEE"), "home")
    assert at_home.uuid == at_work.uuid != another_mac.uuid


def test_no_tool_no_cards_and_rubbish_are_three_outcomes(tools):
    assert AppleBackend().probe().outcome is Outcome.NO_TOOLCHAIN
    tools.answer("system_profiler", "*", '{"SPDisplaysDataType": []}')
    assert AppleBackend().probe().outcome is Outcome.NO_DEVICES
    tools.answer("system_profiler", "*", "Usage: system_profiler [-listDataTypes]")
    assert AppleBackend().probe().outcome is Outcome.FAILED
