import pytest

from rackwise import job
from tests.deployments import Embedded, release_everything
from tests.processes import eventually

FLEET = {
    "nodes": [{"name": "n", "gpus": 8, "model": "H100-80GB", "readings": {"utilization_percent": 0}}],
    "pools": [{"name": "default", "reclaim_after": "1h"}],
    "tenants": [{"name": "a", "guarantees": {"default": 2}, "default_duration": "2h"}, {"name": "b"}],
}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("lab"), FLEET, heartbeat_seconds=0.2, monitor_seconds=0.2) as suite:
        yield suite


@pytest.fixture
def client(lab, monkeypatch):
    monkeypatch.setenv("RACKWISE_SERVER", lab.address)
    with lab.client() as client:
        yield client
        release_everything(client)


def test_a_guarantee_is_set_shown_and_lifted(cli, client):
    change = "~ tenant b: nothing -> guaranteed 6 GPUs in pool default"
    assert cli("tenants", "set", "b", "--guaranteed-gpus", 6, "--dry-run").rows() == [
        change,
        "Dry run: nothing was changed.",
    ]
    assert "add up to 9 GPUs" in cli("tenants", "set", "b", "--guaranteed-gpus", 7).err
    assert cli("tenants", "set", "b", "--guaranteed-gpus", 6).rows() == [change]
    assert "it may run for 2h" in cli("allocate", "big", "--tenant", "a", "--gpus", 8, "--preemptible").out
    client.enqueue(job("own", gpus=1, tenant="b"))
    assert [row.split()[-2:] for row in cli("tenants").rows()[:2]] == [["GUARANTEED", "BORROWING"], ["2", "6"]]
    waiting = cli("queue").rows()
    assert (" within " in waiting[1], waiting[2]) == (True, "GPUs that tenant a borrows: 6")
    assert cli("tenants", "set", "b", "--guaranteed-gpus", "none").out.endswith("in pool default -> nothing\n")


def test_a_dry_run_for_a_user_changes_nothing_and_a_user_has_no_guarantee(cli, client):
    assert "user ana: weight 3" in cli("tenants", "set", "b", "--user", "ana", "--weight", 3, "--dry-run").out
    assert "ana" not in cli("tenants", "show", "b").out
    assert cli("tenants", "set", "b", "--user", "ana", "--guaranteed-gpus", 1).status == 2


def test_a_file_moves_a_guarantee_to_a_model_and_lifts_it(cli, client, tmp_path):
    def apply(terms):
        (tmp_path / "fleet.yaml").write_text(f"tenants:\n  - name: a\n    guarantees: {terms}\n")
        return cli("apply", "-f", tmp_path / "fleet.yaml").rows()[0]

    assert apply("{default: {gpus: none, models: {H100: 3}}}").endswith("-> guaranteed 3 H100 in pool default")
    assert apply("{default: none}").endswith("-> nothing")
    assert apply("{default: 2}").endswith("-> guaranteed 2 GPUs in pool default")


def test_an_idle_job_is_listed_warned_and_evicted(cli, client):
    grant = client.allocate(job("forgotten", gpus=2, tenant="a", grace=0))
    eventually(lambda: cli("idle", "--at-least", "0.2s").rows()[-1].startswith("a forgotten "))
    assert cli("idle").rows() == ["No job has been idle for that long."]
    terms = cli("pools", "set", "default", "--idle-after", "0.2s", "--when-idle", "evict", "--idle-notice", "0s")
    assert "warns a job that is idle for 0.2s, and evicts it" in terms.out
    eventually(lambda: "stayed idle" in client.get_allocation(grant.allocation).end_message)
    assert "idle" not in cli("pools", "set", "default", "--idle-after", "none").out.partition("->")[2]


def test_a_file_that_lifts_idle_after_lifts_the_eviction_too(cli, client, tmp_path):
    def apply(terms):
        (tmp_path / "fleet.yaml").write_text(f"pools: [{{name: default, {terms}}}]\n")
        return cli("apply", "-f", tmp_path / "fleet.yaml").out.partition("->")[2]

    assert "evicts it 0s later" in apply("idle_after: 1h, when_idle: evict, idle_notice: 0")
    assert apply("idle_after: none").startswith(" shared; quantum 100 ms; borrowers run for 1h\n")


def test_mistakes_get_a_step_that_helps(cli, client, tmp_path):
    (tmp_path / "fleet.yaml").write_text("tenants: [{name: a, guarantees: 4}]\n")
    assert "by pool, as in {default: 4}" in cli("apply", "-f", tmp_path / "fleet.yaml").err
    cli("tenants", "set", "b", "--max-duration", "1h")
    refusal = cli("allocate", "long", "--tenant", "b", "--max-duration", "2h").err
    cli("tenants", "set", "b", "--max-duration", "none")
    assert ("at most 1h" in refusal, "shorter" in refusal, "token" in refusal) == (True, True, False)
