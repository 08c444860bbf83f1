import csv
import io
import signal
import subprocess
import sys

import pytest

from rackwise import job
from rackwise.v1.allocation_pb2 import END_REASON_CANCELLED
from tests.deployments import Embedded, release_everything

FLEET = {
    "nodes": [{"name": "n", "gpus": 10, "model": "H100-80GB", "memory_mib": 81920}],
    "pools": [{"name": "default", "interactive_ratio": "50%", "batch_hard_cap": "0,2", "internal_reserve": 0.8}],
    "tenants": [
        {"name": "acme", "quota": {"gpus": 8, "models": {"H100": 6.5}}, "users": [{"name": "ana", "weight": 2}]}
    ],
}


@pytest.fixture(scope="module")
def tenancy_suite(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("tenancy"), FLEET) as suite:
        yield suite


@pytest.fixture
def client(tenancy_suite, monkeypatch):
    monkeypatch.setenv("RACKWISE_SERVER", tenancy_suite.address)
    with tenancy_suite.client() as client:
        yield client
        release_everything(client)


def test_tenants_are_shown_against_their_quotas(cli, client):
    client.allocate(job("j", gpus=2, tenant="acme", user="ana"))
    assert cli("tenants").rows()[1].startswith("acme 1 1 0 2 of 8 2 of 6.5 H100 160.0 GiB 1400 W")
    assert cli("tenants", "show", "acme").rows()[-1].startswith("ana 2 1 0 2 ")


def test_a_change_leaves_what_it_does_not_name(cli, client):
    cli("tenants", "set", "new", "--max-gpus", "4", "--max-power", "2kW", "--weight", "3").rows()
    assert cli("tenants", "set", "new", "--max-gpus", "none").rows() == [
        "~ tenant new: quota 4 GPUs, 2000 W -> quota 2000 W"
    ]
    assert "quota 1 GPU\n" in cli("tenants", "set", "new", "--user", "bo", "--max-gpus", 1).out
    assert "user bo: weight 1, quota 0.5 GPUs" in cli("tenants", "set", "new", "--user", "bo", "--max-gpus", "0.5").out
    assert cli("tenants", "set", "new", "--max-gpus", "-1").status == 2
    assert cli("tenants", "remove", "new").out.startswith("- tenant new: weight 3")


def test_apply_shows_the_difference_and_points_at_a_wrong_line(cli, client, tmp_path):
    file = tmp_path / "fleet.yaml"
    file.write_text("tenants:\n  - name: acme\n    weight: 2\n    max_grace: 2h\n    classes: batch\n")
    assert "weight 1 -> weight 2; only batch; grace up to 2.0h" in cli("apply", "-f", file, "--dry-run").out
    file.write_text("tenants:\n  - name: a\n  - name: a\n")
    wrong = cli("apply", "-f", file)
    assert (wrong.status, "3" in wrong.err, "repeats a" in wrong.err) == (2, True, True)
    assert [each.tenant.weight for each in client.list_tenants(tenant="acme")] == [1]


def test_apply_keeps_what_the_file_omits_and_prunes_only_its_sections(cli, client, tmp_path):
    def applied(text, *flags):
        (file := tmp_path / "fleet.yaml").write_text(text)
        cli("apply", "-f", file, *flags).rows()
        return cli("tenants", "show", "kept").rows()[0], cli("tenants", "show", "kept").rows()[-1][:16]

    whole = "tenants: [{name: kept, quota: {gpus: 4, models: {H100: 2}}, external_only: true}]\n"
    applied(whole + "pools: [{name: own, tenant: kept, sharing_ratio: 2}]")
    cli("tenants", "set", "kept", "--user", "ana", "--max-gpus", 1).rows()
    before = "kept: weight 1; quota 4 GPUs, 2 H100; external only", "ana 1 0 0 0 of 1"
    assert applied("tenants: [{name: kept, quota: {}, users: []}]\npools: [{name: own}]") == before
    assert applied("budgets: []", "--prune") == before
    assert [(each.pool.tenant, each.pool.sharing_ratio) for each in client.list_pools()][1:] == [("kept", 2)]
    lifting = "tenants: [{name: kept, quota: {gpus: none}, external_only: false, users: [{name: ana, quota: none}]}]"
    assert applied(lifting + '\npools: [{name: own, tenant: ""}]') == (
        "kept: weight 1; quota 2 H100",
        "ana 1 0 0 0 - 0 ",
    )
    assert [each.pool.tenant for each in client.list_pools()] == ["", ""]


def test_a_tenant_is_suspended_resumed_and_confined(cli, client):
    cli("tenants", "set", "late", "--site", "fra", "--pool", "default").rows()
    assert "only in pool default; only at site fra" in cli("tenants", "show", "late").out
    cli("tenants", "set", "late", "--any-site").rows()
    client.allocate(job("j", tenant="late"))
    assert cli("tenants", "suspend", "lat").status == 1
    assert cli("tenants", "suspend", "late", "--reason", "unpaid", "--evict").rows()[-1] == "Evicting 1 job."
    assert "tenant late is suspended: unpaid" in cli("allocate", "more", "--tenant", "late").err
    cli("tenants", "resume", "late").rows()
    cli("allocate", "more", "--tenant", "late").rows()
    assert "while it has 2 jobs" in cli("tenants", "remove", "late").err
    assert cli("tenants", "remove", "late", "--force").out.startswith("- tenant late")
    assert cli("tenants", "remove", "late").status == 1


def test_capacity_gives_each_class_and_the_offer(cli, client):
    client.allocate(job("j", gpus=4))
    assert cli("capacity").rows()[3:5] == ["interactive 5 4 6", "batch 5 0 3 (3.999 in shares)"]
    assert cli("capacity", "offer", "-o", "json").json() == {"offer": {"gpus": 2, "memoryMib": "163840"}}
    assert [cli("capacity", "check", gpus, "--batch").status for gpus in (3, 4, 0)] == [0, 1, 2]
    cli("capacity", "load", "81%").rows()
    assert cli("capacity", "offer").rows() == ["0 GPUs with 0 MiB"]
    assert [cli("capacity", "load", load).status for load in ("81", "0")] == [2, 0]


def test_the_queue_says_who_waits_and_why(cli, client):
    client.allocate(job("held", gpus=4))
    assert "would wait" in cli("allocate", "large", "--gpus", 8, "--queue", "--dry-run").out
    assert "it has a backfill reservation on n" in cli("allocate", "large", "--gpus", 8, "--queue").out
    cli("allocate", "small", "--gpus", 3, "--queue").rows()
    first, more = cli("queue", "--limit", 1).rows()[1:]
    assert first.startswith("1 default default large 0 8 x GPU")
    assert more.startswith("And 1 more")
    assert "number 2 in the queue, KEPT_FOR_QUEUE" in cli("explain", "small").out
    cli("release", "large").rows()
    assert cli("queue", "-o", "json").json() == {"allocations": []}


@pytest.mark.parametrize("stop", [None, signal.SIGTERM])
def test_allocate_waits_until_it_starts_and_leaves_the_queue_if_it_is_stopped(client, stop):
    held = client.allocate(job("held", gpus=10))
    command = [sys.executable, "-m", "rackwise_cli", "allocate", "next", "--wait"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as waiter:
        assert "is pending" in waiter.stderr.readline()
        waiter.send_signal(stop) if stop else held.release()
        out, err = waiter.communicate(timeout=60)
    assert (waiter.returncode == 0, "is active" in out) == (not stop, not stop), err
    assert (client.find_allocation("next").end_reason == END_REASON_CANCELLED) == bool(stop)


def test_reservations_are_made_listed_and_cancelled(cli, client):
    make = ("reservations", "create", "--model", "h100", "--start", "1h", "--end", "2h", "--tenant", "acme")
    assert "acme/demo is scheduled: 6 x H100-80GB (simulated)" in cli(*make, "demo", "--gpus", 6).out
    assert cli(*make, "overlap", "--gpus", 5).status == 1
    assert cli("reservations").rows()[1].startswith("acme demo scheduled default 6 x H100-80GB")
    assert "is cancelled" in cli("reservations", "cancel", "demo", "--tenant", "acme").out
    assert cli("reservations").rows() == ["No reservations."]


def test_usage_is_the_same_in_each_format_and_names_stay_text(cli, client):
    cli("tenants", "set", "billed").rows()
    client.allocate(job("=HYPERLINK(1),x", gpus=2, tenant="billed", user="@ana")).release()
    asked = ("usage", "--since", "1h", "--tenant", "billed")
    (row,) = csv.DictReader(io.StringIO(cli(*asked, "-o", "csv").out))
    assert (row["job"], row["user"], row["gpus"], row["simulated"]) == ("'=HYPERLINK(1),x", "'@ana", "2", "yes")
    report = cli(*asked, "-o", "json").json()
    assert report["lines"][0]["amount"] == report["totals"][0]["amount"]
    assert (row["start"], row["id"]) == (report["lines"][0]["startTime"], report["lines"][0]["id"])
    (total,) = csv.DictReader(io.StringIO(cli(*asked, "--totals", "-o", "csv").out))
    assert total["gpu_hours"] == row["gpu_hours"]
    assert "Totals:" in cli(*asked).rows()
    assert cli("usage", "--month", "2001-01").rows() == ["Nothing was used in that period."]
    assert [cli("usage", *wrong).status for wrong in (("--month", "13"), ("--until", "1h"), ("--since", "soon"))] == [
        2
    ] * 3
    assert "the limit is" in cli("usage", "--since", "3650d").err


@pytest.mark.parametrize(
    "command",
    [
        ("tenants", "set", "acme", "--max-gpus", "40", "--user"),
        ("tenants", "remove", "acme", "--user"),
        ("facility", "unhold", "rack:r1", "--id"),
        ("tenants", "set", "acme", "--site"),
        ("tenants", "set", "acme", "--pool"),
        ("pools", "set", "default", "--tenant"),
        ("pools", "set", "default", "--site"),
        ("pools", "set", "default", "--user"),
    ],
)
def test_an_empty_variable_neither_widens_a_command_nor_lifts_a_restriction(cli, client, command):
    before = [each.tenant for each in client.list_tenants(tenant="acme")]
    done = cli(*command, "")
    assert (done.status, f"{command[-1]} is empty" in done.err) == (2, True)
    assert [each.tenant for each in client.list_tenants(tenant="acme")] == before


def test_a_restriction_is_not_lifted_by_a_list_without_names_nor_beside_a_name(cli, client):
    assert "--site is ','" in cli("tenants", "set", "acme", "--site", ",").err
    for command in (("tenants", "set", "acme"), ("pools", "set", "default")):
        assert "--site and --any-site are both given" in cli(*command, "--site", "fra", "--any-site").err
