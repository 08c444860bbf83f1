"""The rule for what a job may open, and the kernel's filter that enforces it."""

import errno
import os
import random
import secrets
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pydantic import ValidationError

from rackwise_node.cgroups import device_filter
from rackwise_node.cgroups.device_numbers import DeviceNumber
from rackwise_node.cgroups.device_rules import ORDINARY, DeviceRule, rules_for
from rackwise_node.settings import NodeSettings
from tests.node.device_opens import OPENER, UNUSED_MAJOR, opened
from tests.programs import require_program

NULL, ZERO, MEMORY = DeviceNumber(1, 3), DeviceNumber(1, 5), DeviceNumber(1, 1)
# No driver has these, so opening one does nothing.
NODES = [
    DeviceNumber(UNUSED_MAJOR + major, minor, block)
    for major in (0, 1)
    for minor in (0, 70000)
    for block in (False, True)
]


def covers(numbers, node):
    return node in numbers or DeviceNumber(node.major, None, node.block) in numbers


def allows(rules, node):
    return next((rule.allows for rule in rules if covers({rule.number}, node)), node.block)


def random_cases(count):
    choices, generator = (
        [*NODES, DeviceNumber(UNUSED_MAJOR), DeviceNumber(UNUSED_MAJOR + 1, block=True)],
        random.Random(0),
    )
    for _ in range(count):
        case = {
            name: frozenset(generator.sample(choices, generator.randrange(4)))
            for name in ("granted", "withheld", "shared")
        }
        yield case, [should_open(node, **case) for node in NODES]


def should_open(node, granted, withheld, shared):
    return covers(granted, node) or (not covers(withheld, node) and (node.block or covers(ORDINARY | shared, node)))


@pytest.fixture
def group():
    mounts = [each.mountpoint for each in psutil.disk_partitions(all=True) if each.fstype == "cgroup2"]
    if os.geteuid() or not mounts:
        pytest.skip("needs root, and control groups (v2)")
    own = Path("/proc/self/cgroup").read_text().partition("0::/")[2].strip()
    (made := Path(mounts[0], own, f"test-{secrets.token_hex(4)}")).mkdir()
    yield made
    for each in (*made.glob("inner"), made):
        each.rmdir()


@pytest.fixture
def files(tmp_path):
    for index, node in enumerate(NODES):
        kind = stat.S_IFBLK if node.block else stat.S_IFCHR
        os.mknod(tmp_path / str(index), 0o600 | kind, os.makedev(node.major, node.minor))
    return [tmp_path / str(index) for index in range(len(NODES))]


def opens_in(group, paths):
    script = f'echo 0 > {group}/cgroup.procs && exec "$@"'
    output = subprocess.check_output(["sh", "-c", script, "-", *OPENER, *paths], text=True)
    return [str(path) in opened(output) for path in paths]


def test_a_grant_beats_a_withheld_device_which_beats_a_shared_one():
    for case, expected in random_cases(500):
        rules = rules_for(**case)
        assert [allows(rules, node) for node in NODES] == expected, case


def test_a_job_without_devices_has_the_ordinary_ones_and_no_accelerator():
    rules = rules_for(granted=frozenset(), withheld=frozenset({ZERO}), shared=frozenset())
    terminal, card, render_node, management = (
        DeviceNumber(136, 7),
        DeviceNumber(195, 0),
        DeviceNumber(226, 128),
        DeviceNumber(231, 0),
    )
    assert all(allows(rules, node) for node in (NULL, terminal))
    assert not any(allows(rules, node) for node in (ZERO, MEMORY, card, render_node, management))


@pytest.mark.cgroup
def test_the_kernel_follows_the_rule_and_each_filter_replaces_the_last(group, files):
    for case, expected in random_cases(25):
        device_filter.attach(group, rules_for(**case))
        assert opens_in(group, files) == expected, case


@pytest.mark.cgroup
def test_a_filter_outlives_the_process_that_attached_it_and_a_group_below_cannot_widen_it(group):
    script = f"from rackwise_node.cgroups.device_filter import attach; attach({str(group)!r}, [])"
    subprocess.run([sys.executable, "-c", script], check=True)
    (group / "inner").mkdir()
    device_filter.attach(group / "inner", [DeviceRule(ZERO, allows=True)])
    assert opens_in(group / "inner", ["/dev/zero"]) == [False]


@pytest.mark.cgroup
def test_the_longest_list_loads_and_a_longer_one_leaves_it_in_force(group):
    rules = [DeviceRule(DeviceNumber(300 + index % 7, index), allows=True) for index in range(device_filter.MAX_RULES)]
    device_filter.attach(group, [*rules[1:], DeviceRule(NULL, allows=True)])
    with pytest.raises(OSError, match="the limit is 2048") as refusal:
        device_filter.attach(group, [*rules, DeviceRule(ZERO, allows=True)])
    assert refusal.value.errno == errno.E2BIG
    assert opens_in(group, ["/dev/null", "/dev/zero"]) == [True, False]


@pytest.mark.cgroup
def test_a_service_that_cannot_attach_a_filter_makes_no_groups(group, tmp_path):
    script = f"""
from pathlib import Path
from rackwise_node.cgroups.tree import GroupTree
from rackwise_node.settings import NodeSettings
Path({str(group)!r}, "cgroup.procs").write_text("0")
tree = GroupTree.of_service(NodeSettings(), Path({str(tmp_path)!r}))
print(tree.root, *tree.gaps())
"""
    weakened = (require_program("setpriv"), "--bounding-set=-sys_admin,-net_admin", "--inh-caps=-all")
    said = subprocess.check_output([*weakened, sys.executable, "-c", script], text=True)
    assert said.startswith("None jobs get no control groups: a device filter cannot be attached")
    assert "CAP_NET_ADMIN" in said


@pytest.mark.parametrize("pattern", ["hidraw*", "/etc/*", "/dev/**", "/dev/**/x"])
def test_a_shared_device_must_be_a_plain_glob_in_dev(pattern):
    assert NodeSettings(shared_devices="/dev/hidraw*, /dev/bus/usb/*/*").shared_devices[1] == "/dev/bus/usb/*/*"
    with pytest.raises(ValidationError, match="shared_devices"):
        NodeSettings(shared_devices=pattern)
