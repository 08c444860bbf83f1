"""`rackwise up` holds real jobs to their bookings, on a kernel with all of the controllers of control groups v2."""

import re
import shlex

import pytest

from tests.node.podman import CONTAINER_OPTIONS
from tests.programs import require_program
from tests.vm.guest import Guest
from tests.vm.hosts import PATIENT, PYTHON, allocation_of, holding, run

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

MOST_PROCESSES = 40
ENGINE = "podman --storage-driver=vfs --cgroup-manager=cgroupfs --events-backend=file --runtime=runc"
IMAGE = "localhost/busybox"
FORK_LOOP = """
import os, time
children = 0
try:
    while children < 1000:
        os.fork() or time.sleep(600) or os._exit(0)
        children += 1
except BlockingIOError:
    print("refused after", children)
"""
SPINNER = "sh -c 'echo spinning; while [ ! -e /spun ]; do :; done'"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """The service has a group to itself, as in a container or a scope, and no setting names it."""
    settings = PATIENT | {"execute": "commands,images", "execute_user": "jobs", "max_job_processes": MOST_PROCESSES}
    settings |= {"container_engine": ENGINE, "container_options": shlex.join(CONTAINER_OPTIONS)}
    flags = shlex.join(f"--set={name}={value}" for name, value in settings.items())
    with Guest(tmp_path_factory.mktemp("guest")) as guest:
        guest.export(RACKWISE_STATE="/var/lib/rackwise")
        guest.run("cd /sys/fs/cgroup && echo +cpu +memory +pids > cgroup.subtree_control && mkdir own")
        serve = (
            f"echo 0 > /sys/fs/cgroup/own/cgroup.procs && exec rackwise up --insecure --listen 127.0.0.1:7400 {flags}"
        )
        guest.start("up", f"sh -c {shlex.quote(serve)}")
        guest.wait_for_words("up", "ready on")
        yield guest


@pytest.fixture(autouse=True)
def leaves_no_group(guest):
    yield
    guest.eventually("! ls -d /sys/fs/cgroup/own/rackwise-????????????")


def test_a_job_is_killed_at_its_memory_limit_and_its_neighbour_lives(guest):
    guest.start("neighbour", run("neighbour", "--host-memory 128MiB", holding(80, until="/killed")))
    guest.wait_for_words("neighbour", "holding")
    why = "ran out of host memory, of which it booked 64 MiB"

    local = guest.attempt(run("local", "--host-memory 64MiB", holding(200)))
    assert (local.status, why in local.output, "holding" in local.output) == (137, True, False), local.output
    assert why in allocation_of(guest, "local")["endMessage"]

    # The shell would go on after its child, so this also shows that the whole workload is killed.
    script = shlex.quote(f"{holding(200)}; echo went on")
    remote = guest.attempt(run("remote", "--host-memory 64MiB --remote", f"sh -c {script}"))
    assert (remote.status, why in remote.output, "went on" in remote.output) == (137, True, False), remote.output

    guest.run("touch /killed")
    assert guest.wait_for_end("neighbour") == (0, "holding\nkept 80")


def outgrow_the_rest(guest, name, *, held_mib, flags=""):
    """The guest has about 1,960 MiB, so 760 are not booked. Rackwise itself uses some 300."""
    guest.start(f"{name}-owner", run(f"{name}-owner", "--host-memory 1200MiB", holding(held_mib, f"/{name}.status")))
    guest.wait_for_words(f"{name}-owner", "holding")
    guest.start(name, run(name, f"--cpu 100m {flags}", holding(900)))
    status, output = guest.wait_for_end(name)
    assert (status, "it booked none" in output) == (137, True), output
    assert guest.wait_for_end(f"{name}-owner") == (0, f"holding\nkept {held_mib}")


def test_a_job_that_booked_no_memory_cannot_take_what_another_booked_and_has_not_used(guest):
    outgrow_the_rest(guest, "early", held_mib=10)


def test_a_job_that_booked_no_memory_goes_first_when_the_host_runs_out(guest):
    # The guest reads its programs so slowly that it would thrash for many minutes before it killed anything.
    guest.run("cd /sys/kernel/mm/lru_gen && echo y > enabled && echo 5000 > min_ttl_ms && dmesg --clear")
    try:
        outgrow_the_rest(guest, "late", held_mib=1150, flags="--remote")
    finally:
        guest.run("cd /sys/kernel/mm/lru_gen && echo 0 > min_ttl_ms && echo n > enabled")
    assert "global_oom" in guest.run("dmesg")


def test_a_job_that_booked_no_memory_has_what_is_free(guest):
    assert guest.run(run("alone", "--cpu 100m", holding(900))) == "holding\nkept 900"


def test_a_fork_loop_stops_at_the_bound(guest):
    output = guest.run(run("forks", "--cpu 100m", f"{PYTHON} {shlex.quote(FORK_LOOP)}"))
    assert output == f"refused after {MOST_PROCESSES - 1}"


def test_booked_cpu_is_a_weight(guest):
    """The job that booked memory is in another branch than the one that did not."""
    bookings = {"light": "--cpu 200m", "heavy": "--cpu 800m --host-memory 64MiB"}
    for name, flags in bookings.items():
        guest.start(
            name, run(name, flags, f"sh -c 'echo waiting; until [ -e /spin ]; do sleep 1; done; \"$@\"' - {SPINNER}")
        )
        guest.wait_for_words(name, "waiting")
    guest.run("touch /spin")
    for name in bookings:
        guest.wait_for_words(name, "spinning")
    read = "grep -h usage_usec /sys/fs/cgroup/own/rackwise-*/{unbooked-*/,}job-*/cpu.stat"
    light, heavy, light_after, heavy_after = map(
        int, re.findall(r"\d+", guest.run(f"{read}; sleep 10; {read}; touch /spun"))
    )
    assert (heavy_after - heavy) / (light_after - light) == pytest.approx(4, rel=0.2)
    assert [guest.wait_for_end(name).status for name in bookings] == [0, 0]


def test_a_jobs_containers_share_its_booking_and_keep_their_engines_device_rules(guest):
    for program in ("podman", "runc"):
        require_program(program)
    guest.run("mkdir -p /image/bin && cp /usr/bin/busybox /image/bin && /image/bin/busybox --install /image/bin")
    guest.run(f"mknod -m 666 /image/disk b 4000 0 && tar -C /image -c . | {ENGINE} import --quiet - {IMAGE}")
    guest.run("rackwise allocate boxes --gpus 0 --host-memory 100MiB")

    def in_container(script):
        return f"rackwise exec boxes --image {IMAGE} -- /bin/sh -c {shlex.quote(script)}"

    # Either fits by itself. The second is the larger, so the kernel picks it.
    guest.start("first", in_container("cat /disk; dd if=/dev/zero bs=40M | { head -c 1; echo holding; sleep 3000; }"))
    assert "Operation not permitted" in guest.wait_for_words("first", "holding")
    status, output = guest.attempt(in_container("dd if=/dev/zero of=/dev/null bs=75M count=1"))
    assert (status, "ran out of host memory, of which it booked 100 MiB" in output) == (137, True), output
    assert guest.attempt("test -e /first.status").status
    guest.run("rackwise release boxes")
    guest.wait_for_end("first")
    guest.eventually(f'test -z "$({ENGINE} ps --all --quiet)"')
