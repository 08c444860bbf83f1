"""The units in deploy/, unchanged, under the host's systemd as the guest's first process. The tests run in order."""

import json
import shlex

import pytest
import yaml

from tests.node.device_opens import OPENER, UNUSED_MAJOR
from tests.programs import require_program
from tests.vm.gpu_server import (
    CARD_NODES,
    CARDS,
    IMAGE,
    KUBELET,
    SCENARIO,
    UNITS,
    UVM_STAND_IN,
    gpu_server,
    import_image,
    restart,
    run_as_the_service,
)
from tests.vm.hosts import PYTHON, holding, run
from tests.vm.kernel import CHECKOUT

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

JOBS = "/sys/fs/cgroup/system.slice/rackwise-jobs.service"
AS_A_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"
DRIVERS_FILES = "ls /dev/nvidia* /usr/lib64/libcuda.so.1"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    for program in ("podman", "runc", "dbus-daemon"):
        require_program(program)
    with gpu_server(tmp_path_factory.mktemp("guest")) as guest:
        yield guest


@pytest.fixture(scope="module")
def unrestricted(guest):
    guest.run(f"install -D -t {UNITS}/rackwise-node.service.d {CHECKOUT}/deploy/workloads.conf")
    restart(guest)
    return guest


def on_card(name, slot, flags, command):
    return f"rackwise run --name {name} --uuid {CARDS[slot]} --lease 0 --wait {flags} -- {command}"


def what_a_container_gets(slot):
    return {"/dev/nvidiactl", "/dev/nvidia-uvm", CARD_NODES[slot], "/usr/lib64/libcuda.so.1"}


def test_the_node_joins_with_a_token_and_its_cards_are_healthy(guest):
    devices = json.loads(guest.run("rackwise devices --node guest -o json"))["devices"]
    assert {each["uuid"]: each["health"] for each in devices} == dict.fromkeys(CARDS, "HEALTH_HEALTHY")
    assert guest.run("systemctl show --value -p DropInPaths -p NRestarts rackwise-node") == "0"


def test_a_job_stays_confined_across_a_restart_and_its_card_is_then_scrubbed(guest):
    probe = shlex.join([*OPENER, "/dev/nvidia-uvm", *CARD_NODES])
    script = shlex.quote(f"{holding(10, until='/restarted')}; {probe}; {holding(200)}")
    guest.start("job", on_card("job", 0, "--host-memory 64MiB", f"{AS_A_USER} sh -c {script}"))
    guest.wait_for_words("job", "holding")
    guest.run(f"test -d /sys/module/{UVM_STAND_IN}")
    restart(guest)
    assert guest.attempt("systemctl restart rackwise-jobs").status
    guest.run("touch /restarted")
    status, output = guest.wait_for_end("job")
    assert f"kept 10\nopened /dev/nvidia-uvm\nopened {CARD_NODES[0]}\nrefused {CARD_NODES[1]}\n" in output
    assert (status, "ran out of host memory" in output) == (137, True), output
    guest.eventually(f"grep '^gpu0.zeroed=[1-9]' {SCENARIO}.changes")
    limits = "sh -c 'cat /proc/self/oom_score_adj /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max'"
    assert guest.run(run("next", "--node guest --cpu 100m", limits)) == "1000\n16384"
    guest.eventually(f"! ls -d {JOBS}/rackwise-*")


def test_a_claim_prepared_on_the_kubelets_socket_gives_a_container_its_card(guest):
    import_image(guest)
    device = guest.run(f"cd {CHECKOUT} && python -m tests.vm.pod {KUBELET} {CARDS[1]}")
    seen = guest.run(f"podman run --rm --network none --device {device} {IMAGE} sh -c '{DRIVERS_FILES}'")
    assert set(seen.split()) == what_a_container_gets(1)
    guest.run("rackwise release pod")
    guest.eventually("! ls /run/cdi/*claim*")


def test_the_service_may_reach_into_another_users_process_as_a_swap_does(guest):
    """The driver's checkpoint calls reach a process through /proc, and the node stops one that has no context yet."""
    task = "sleep 600 | sh -c 'echo $$; head -n 1'"
    guest.start("task", f"{AS_A_USER} sh -c {shlex.quote(task)}")
    pid = guest.eventually("grep -xE '[0-9]+' /task.log")
    reach = f"grep -q libc /proc/{pid}/maps; kill -STOP {pid}; kill -CONT {pid}; echo locked > /proc/{pid}/fd/0"
    run_as_the_service(guest, reach)
    guest.wait_for_words("task", "locked")


def test_the_service_may_do_what_repairs_and_checks_do(guest):
    """A reset writes to the card's files in /sys. DCGM and the persistence daemon are called on their sockets."""
    lock = "import ctypes; held = bytearray(64 << 20); assert ctypes.CDLL(None).mlockall(1) == 0"
    call = "import socket; socket.create_connection(('127.0.0.1', 7400)); socket.socket(socket.AF_UNIX).connect('%s')"
    steps = [
        "echo 1 > /sys/bus/pci/rescan",
        "device=/sys/bus/pci/devices/0000:00:00.0 && [ $(wc -c < $device/config) -gt 64 ] && : >> $device/config",
        f"{PYTHON} {shlex.quote(call % '/run/dbus/system_bus_socket')}",
        f"{PYTHON} {shlex.quote(lock)}",
        "dmesg > $(mktemp)",
        "mknod /dev/made c 195 9 && chown 0:1000 /dev/made",
        "systemctl restart dbus",
        "echo done",
    ]
    assert run_as_the_service(guest, "\n".join(f"{{ {each}; }} || exit 1" for each in steps)) == "done"
    with pytest.raises(AssertionError, match="Read-only file system"):
        run_as_the_service(guest, "touch /etc/changed")


def test_the_service_may_do_what_passing_a_card_through_does(guest):
    """No driver of the guest has an unbindLock, so another file of the same mount stands in for it."""
    device, setting = "/sys/bus/pci/devices/0000:00:00.0", "/proc/irq/default_smp_affinity"
    steps = [
        f"[ $(stat -c %m /proc/driver) = $(stat -c %m {setting}) ] && echo 1 > {setting}",
        f"echo vfio-pci > {device}/driver_override && cat {device}/driver_override && echo > {device}/driver_override",
        "for each in bind unbind; do : >> /sys/bus/pci/drivers/virtio-pci/$each || exit 1; done",
    ]
    assert run_as_the_service(guest, "\n".join(f"{{ {each}; }} || exit 1" for each in steps)) == "vfio-pci"


def test_the_gpu_container_of_compose_may_open_any_driver_after_systemd_reloads(guest):
    """A reload puts back the device rules that the engine knows, and so drops those that NVIDIA's hook added."""
    import_image(guest)
    service = yaml.safe_load((CHECKOUT / "compose.yaml").read_text())["services"]["gpu"]
    rules = shlex.join(f"--device-cgroup-rule={each}" for each in service.get("device_cgroup_rules", ()))
    for name, flags in {"listed": rules, "unlisted": ""}.items():
        guest.run(f"podman run -d --name {name} --network none --cap-add MKNOD {flags} {IMAGE} sleep 1000")
    guest.run("systemctl daemon-reload")
    script = f"mknod /dev/card c 195 4; mknod /dev/uvm c {UNUSED_MAJOR} 0; cat /dev/card /dev/uvm"
    listed, unlisted = (guest.attempt(f"podman exec {name} sh -c '{script}'").output for name in ("listed", "unlisted"))
    guest.run("podman rm --force --time 0 listed unlisted")
    assert (listed.count("No such device"), unlisted.count("not permitted")) == (2, 2), listed + unlisted


def test_a_remote_command_and_a_container_outlive_a_restart_with_workloads_conf(unrestricted):
    guest = unrestricted
    import_image(guest)
    script = shlex.quote(f"cat /proc/self/cgroup; {holding(10, until='/again')}")
    guest.start("remote", run("remote", "--remote --host-memory 64MiB", f"sh -c {script}"))
    assert "/system.slice/rackwise-jobs.service/rackwise-" in guest.wait_for_words("remote", "holding")
    script = f"echo waiting; until [ -e /dev/shm/go ]; do sleep 1; done; {DRIVERS_FILES}"
    guest.start("image", on_card("image", 0, f"--image {IMAGE}", f"sh -c '{script}'"))
    guest.wait_for_words("image", "waiting")
    guest.run("findmnt --type overlay | grep /var/lib/containers")  # The host sees what the service's Podman mounts.
    restart(guest)
    guest.run("touch /again && podman exec --latest touch /dev/shm/go")
    status, output = guest.wait_for_end("remote")
    assert (status, "kept 10" in output) == (0, True), output
    status, output = guest.wait_for_end("image")
    assert (status, {each for each in output.split() if each.startswith("/")}) == (0, what_a_container_gets(0)), output
    guest.eventually(f"! ls -d {JOBS}/rackwise-*")


def test_the_service_may_reboot_the_host(guest):
    run_as_the_service(guest, "systemctl reboot", wait=False)
    assert "reboot: Restarting system" in guest.wait_for_reboot()
