"""The units in deploy/, under the host's systemd as the guest's first process."""

import shlex
import sys

import pytest
import yaml

from tests.node.device_opens import OPENER, UNUSED_MAJOR
from tests.vm.guest import Guest
from tests.vm.hosts import PATIENT, holding, run
from tests.vm.kernel import CHECKOUT

pytestmark = [pytest.mark.vm, pytest.mark.timeout(1800)]

JOBS = "/sys/fs/cgroup/system.slice/rackwise-jobs.service"
UNITS = "/etc/systemd/system"
AS_A_USER = "setpriv --reuid 1000 --regid 1000 --clear-groups"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    """A control plane with no real node, and beside it the node service as docs/node.md installs it."""
    settings = yaml.safe_load((CHECKOUT / "deploy/node.yaml").read_text())
    settings |= PATIENT | {"server": "127.0.0.1:7400", "insecure": True, "join_token_file": None}
    with Guest(tmp_path_factory.mktemp("guest"), systemd=True) as guest:
        guest.export(RACKWISE_SERVER="127.0.0.1:7400", RACKWISE_SOCKET=settings["socket"])
        guest.write("/fleet.yaml", "nodes: [{name: other, gpus: 1, model: L4, memory_mib: 1024}]")
        flags = " ".join(f"--set={name}={value}" for name, value in PATIENT.items())
        head = f"rackwise up --insecure --state /head --simulate /fleet.yaml --listen 127.0.0.1:7400 {flags}"
        guest.start("up", f"env -u RACKWISE_SOCKET -u RACKWISE_SERVER {head}")
        guest.write(
            "/etc/rackwise/node.yaml", yaml.safe_dump(settings | {"execute": "commands", "execute_user": "jobs"})
        )
        guest.run(f"mkdir -p /opt && ln -s {sys.prefix} /opt/rackwise && cp {CHECKOUT}/deploy/*.service {UNITS}")
        # The unit's PrivateTmp would hide a checkout in /tmp.
        guest.write(f"{UNITS}/rackwise-node.service.d/checkout.conf", f"[Service]\nBindReadOnlyPaths={CHECKOUT}\n")
        guest.run(f"mknod -m 666 /dev/accelerator c {UNUSED_MAJOR} 0")
        guest.wait_for_words("up", "ready on")
        restart(guest)
        yield guest


def restart(guest):
    guest.run("systemctl daemon-reload && systemctl restart rackwise-node || ! journalctl -u rackwise-node")
    since_start = "journalctl _SYSTEMD_INVOCATION_ID=$(systemctl show --value -p InvocationID rackwise-node)"
    log = guest.eventually(f"{since_start} | grep -q 'ready on\\|error' && {since_start}")
    assert "ready on" in log, log


def test_jobs_stay_confined_across_a_restart_of_the_restricted_service(guest):
    probe = shlex.join([*OPENER, "/dev/null", "/dev/accelerator"])
    script = shlex.quote(f"{holding(10, until='/restarted')}; {probe}; {holding(200)}")
    guest.start("job", run("job", "--node guest --host-memory 64MiB", f"{AS_A_USER} sh -c {script}"))
    guest.wait_for_words("job", "holding")
    restart(guest)
    assert guest.attempt("systemctl restart rackwise-jobs").status
    guest.run("touch /restarted")
    status, output = guest.wait_for_end("job")
    assert "kept 10\nopened /dev/null\nrefused /dev/accelerator\n" in output
    assert (status, "ran out of host memory" in output) == (137, True), output
    limits = "sh -c 'cat /proc/self/oom_score_adj /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../pids.max'"
    assert guest.run(run("next", "--node guest --cpu 100m", limits)) == "1000\n16384"
    guest.eventually(f"! ls -d {JOBS}/rackwise-*")


def test_a_remote_command_outlives_a_restart_with_workloads_conf(guest):
    guest.run(f"install -D -t {UNITS}/rackwise-node.service.d {CHECKOUT}/deploy/workloads.conf")
    restart(guest)
    script = shlex.quote(f"cat /proc/self/cgroup; {holding(10, until='/again')}")
    guest.start("remote", run("remote", "--remote --host-memory 64MiB", f"sh -c {script}"))
    assert "/system.slice/rackwise-jobs.service/rackwise-" in guest.wait_for_words("remote", "holding")
    restart(guest)
    guest.run("touch /again")
    status, output = guest.wait_for_end("remote")
    assert (status, "kept 10" in output) == (0, True), output
    guest.eventually(f"! ls -d {JOBS}/rackwise-*")
