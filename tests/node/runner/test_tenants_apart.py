"""Remote commands of two tenants that run as one user."""

import asyncio
import os
import pwd
import secrets
from pathlib import Path
from types import SimpleNamespace

import pytest

from rackwise import RackwiseError
from rackwise.v1.execute_pb2 import Receipt, Workload
from rackwise.v1.node_pb2 import GetHostRequest
from rackwise_node.cgroups.group import Group
from rackwise_node.drivers.execution.folder import ExecutionFolder
from rackwise_node.drivers.execution.plans import command_plan
from rackwise_node.drivers.execution.policy import User, job_uids, user_for
from rackwise_node.drivers.execution.tenants import sandbox_for
from rackwise_node.settings import NodeSettings
from tests.node.confined import records_below, require_groups
from tests.node.workshop import USER
from tests.processes import eventually

_PLACES = ("/tmp", "/var/tmp", "/dev/shm")


@pytest.fixture(scope="module")
def flags():
    return ["--set=contain_jobs=false", "--set=execute=commands", f"--set=execute_user={USER}", "--set=scrub_memory=0"]


@pytest.mark.cgroup
def test_an_account_without_a_home_is_given_one_that_only_its_job_sees(shop, cli, name):
    require_groups(shop)
    assert cli("run", "-d", "--name", name, "sh", "-c", f'touch "$HOME/{name}" && ls "$HOME/{name}"').status == 0
    assert cli("logs", name, "-f").out == f"/tmp/{name}\n"
    assert not Path("/tmp", name).exists()


@pytest.mark.cgroup
def test_a_tenant_cannot_read_or_signal_anothers_processes_or_see_its_files(shop, cli, name):
    require_groups(shop)
    script = f"for place in {' '.join(_PLACES)}; do echo hush > $place/{name}; done; ipcmk -M 4321; exec sleep 61.5"
    assert cli("run", "-d", "--name", "first", "--tenant", "acme", "-e", "KEY=hush", "sh", "-c", script).status == 0
    eventually(lambda: cli("logs", "first", "--tenant", "acme").out)
    look = f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline {' '.join(f'{each}/{name}' for each in _PLACES)}; ipcs -m"
    look = f"({look}) 2>/dev/null | tr '\\0' ' '"

    own = cli("exec", "first", "--tenant", "acme", "-e", f"LOOK={look}", "--", "sh", "-c", 'eval "$LOOK"').out
    assert [each in own for each in ("KEY=hush", "sleep 61.5", "hush\nhush\nhush\n", " 4321 ")] == [True] * 4
    other = cli("run", "--remote", "--tenant", "zeta", "sh", "-c", f"{look}; kill -0 -1 2>/dev/null || echo alone").out
    assert [each in other for each in ("hush", "sleep 61.5", " 4321 ", "\nalone\n")] == [False, False, False, True]
    assert not any(Path(place, name).exists() for place in _PLACES)


@pytest.mark.cgroup
def test_a_tenant_cannot_open_anothers_terminal_and_can_make_its_own(shop, cli):
    require_groups(shop)
    first = shop.spawn("run", "--remote", "--tenant", "acme", "-t", "sh", "-c", "tty; sleep 60")
    assert first.stdout.readline() == "/dev/console\n"
    script = "ls /dev/pts; exec 3<>/dev/ptmx; ls /dev/pts"
    assert cli("run", "--remote", "--tenant", "zeta", "sh", "-c", script).out.split() == ["ptmx", "0", "ptmx"]


@pytest.mark.cgroup
def test_temporary_folders_go_however_deep_a_job_nests_them(shop, cli):
    require_groups(shop)
    result = cli("run", "--name", "deep", "--remote", "--workdir", "/tmp", "mkdir", "-p", "d/" * 1500)
    assert (result.status, "stays booked" in result.err) == (0, False)
    assert not list(Path("/tmp").glob(f"rackwise-{shop.client.find_allocation('deep').id}-*"))


@pytest.mark.cgroup
def test_naming_another_jobs_temporary_folder_to_start_in_does_not_open_it(shop, cli):
    require_groups(shop)
    assert cli("run", "-d", "--name", "first", "sh", "-c", "echo hush > /tmp/note; echo made; sleep 60").status == 0
    eventually(lambda: cli("logs", "first").out)
    (files,) = Path("/tmp").glob(f"rackwise-{shop.client.find_allocation('first').id}-*/files")
    assert (files / "note").read_text() == "hush\n"
    result = cli("run", "--remote", "--tenant", "zeta", "--workdir", files, "cat", "note")
    assert (result.status in (126, 127), result.out) == (True, "")


@pytest.mark.slow
def test_a_service_without_groups_says_so_and_runs_one_tenants_commands_at_a_time(host):
    gaps = ["jobs get no control groups: contain_jobs is off"]
    assert (
        host.client.call(GetHostRequest()).confinement_gaps == host.client.get_node(host.name).confinement_gaps == gaps
    )
    assert gaps[0] in host.run("doctor", "--no-test-memory").stdout
    small = ("run", "--gpus", 0, "--cpu", "1m", "--remote")
    host.run(*small, "-d", "--name", "first", "--tenant", "acme", "sleep", 60).check_returncode()
    other = host.spawn(*small, "--name", "second", "--tenant", "zeta", "true")
    why = "cannot start it yet: it runs another tenant's command"
    eventually(lambda: any(why in each.message for each in host.client.list_jobs(tenant="zeta")))
    host.run(*small, "--tenant", "acme", "true").check_returncode()
    assert not next(host.client.list_jobs(tenant="zeta")).history
    host.run("stop", "first", "--tenant", "acme").check_returncode()
    assert other.wait(60) == 0
    assert "another tenant" not in host.run("jobs", "zeta/second").stdout


@pytest.fixture
def accounts(monkeypatch):
    uids = {"root": 0, "postgres": 104, "jobs": 900, "zeta-jobs": 2000, "ana": 1001, "bo": 1002}
    entries = {name: pwd.struct_passwd((name, "", uid, uid, "", f"/home/{name}", "")) for name, uid in uids.items()}
    monkeypatch.setattr(pwd, "getpwnam", entries.__getitem__)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return NodeSettings(execute_user="jobs", execute_users={"lab": "{user}", "acme/al": "bo", "zeta": "zeta-jobs"})


@pytest.mark.parametrize(
    ("tenant", "person", "account"),
    [("lab", "ana", "ana"), ("acme", "al", "bo"), ("acme", "ana", "jobs"), ("zeta", "al", "zeta-jobs")],
)
def test_a_job_runs_as_the_account_that_the_operator_maps_its_person_to(accounts, tenant, person, account):
    assert user_for(accounts, tenant, person).name == account
    assert pwd.getpwnam(account).pw_uid in job_uids(accounts)


@pytest.mark.parametrize(
    ("person", "words"),
    [("root", "never runs as root"), ("postgres", "no person's"), ("zeta-jobs", "no person's"), ("cy", "no user cy")],
)
def test_a_persons_name_never_leads_to_root_or_to_an_account_of_the_system(accounts, person, words):
    with pytest.raises(RackwiseError, match=words):
        user_for(accounts, "lab", person)


@pytest.mark.cgroup
def test_tenants_that_share_an_account_do_not_share_its_home(shop, tmp_path, open_folder):
    def run(tenant, script):
        sandbox = sandbox_for(shard, tenant, user, NodeSettings(execute_user="jobs"), tmp_path / "homes")
        sandbox["folders"] = {place: own for place, own in sandbox["folders"].items() if place == user.home}
        plan = command_plan(Workload(command=["sh", "-c", script]), user, {}, {})
        execution = ExecutionFolder.make(tmp_path / "n/a" / secrets.token_hex(4), Receipt(), release_after=False)
        asyncio.run(execution.start(plan | {"sandbox": sandbox, "timeout_seconds": 30}))
        eventually(execution.receipt)
        return b"".join(chunk.data for chunk in execution.read(0).chunks).decode()

    require_groups(shop)
    shop.spawn("run", "--name", "holder", "--remote", "sh", "-c", "echo; sleep 60").stdout.readline()
    (record,) = (each for each in records_below(shop.state) if each.scratch_name)
    shard = SimpleNamespace(record=record, group=Group(record.group))
    user = User("jobs", 54321, 54321, (), str(open_folder))
    os.chown(open_folder, user.uid, user.gid)
    assert run("acme", "echo hush > login; ls") == "login\n"
    assert (run("zeta", "ls"), run("default", "ls"), run("acme", "cat ~/login")) == ("", "lock\n", "hush\n")
