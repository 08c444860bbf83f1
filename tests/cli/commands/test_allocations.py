"""allocate, allocations, renew, evict, release and stats."""

import pytest

pytestmark = pytest.mark.usefixtures("suite")


def test_a_job_goes_through_its_life_in_words(cli):
    assert cli("allocations").rows() == ["No allocations."]
    assert cli("allocate", "life", "--dry-run").rows()[0] == "default/life would fit"
    head, *rest = cli("allocate", "life", "--gpus", 2, "--model", "a100", "--lease", "5m").rows()
    allocation_id = head.removeprefix("default/life is active as ")
    assert rest == ["node a: 2 x A100-40GB, 800 W booked", "SIM-a-0", "SIM-a-1", "note: simulated"]
    assert cli("allocations").rows()[1:] == [f"{allocation_id} default life active a 2 x A100-40GB simulated"]
    assert cli("renew", "life").rows()[0] == cli("allocations", allocation_id).rows()[0] == head
    assert {"GPUs 14 (14 simulated)", "allocated 2 (shares add up to 2)"} <= set(cli("stats").rows())
    assert "new fan" in cli("evict", "life", "--reason", "new fan", "--grace", "1h").out
    assert "is released" in cli("release", allocation_id).out
    assert cli("release", "life").status == 0
    assert any(row.startswith(allocation_id) for row in cli("allocations", "--all").rows())


def test_a_share_shows_its_own_part_of_its_cards_watts(cli):
    for name in ("first", "second"):
        assert (
            ", 100 W as its share of the booking" in cli("allocate", name, "--compute", "0.25", "--model", "a100").out
        )


def test_a_search_finds_live_and_ended_jobs_and_says_when_it_is_cut_short(cli):
    for name in ("Llama-old", "llama-new", "other"):
        cli("allocate", name)
    cli("release", "Llama-old")
    _, new, old = cli("jobs", "--search", "LLAMA").rows()
    assert (new.split()[0], " running " in new, old.split()[0], " released " in old) == (
        "llama-new",
        True,
        "Llama-old",
        True,
    )
    (found,) = cli("jobs", "--search", "llama", "--status", "running", "-o", "json").json()["jobs"]
    assert found["job"]["id"] == "llama-new"
    assert "these are the newest 1" in cli("jobs", "--search", "llama", "--limit", 1).err
    assert "takes no JOB" in cli("jobs", "other", "--search", "llama").err


def test_a_job_goes_through_its_life_in_json(cli):
    def state(*command):
        return cli(*command, "j", "--tenant", "acme", "-o", "json").json()["allocation"]["state"]

    assert cli("allocations", "-o", "json").json() == {"allocations": []}
    assert state("allocate") == state("renew") == state("allocations") == "ALLOCATION_STATE_ACTIVE"
    assert len(cli("allocations", "--tenant", "acme", "-o", "json").json()["allocations"]) == 1
    assert cli("allocations", "--tenant", "other", "-o", "json").json() == {"allocations": []}
    assert cli("stats", "-l", "rack=r1", "-o", "json").json()["totalDevices"] == 8
    assert state("evict") == "ALLOCATION_STATE_EVICTING"
    assert state("release", "--force") == "ALLOCATION_STATE_RELEASED"


def test_every_flag_of_allocate_reaches_the_job_in_its_unit(cli):
    flags = "--memory 8GiB --compute 25% --min-memory 40GiB --cpu 500m --host-memory 1.5GiB -l rack=r1 --node h2 "
    flags += "--user ada --external --lease 2m --grace 1500ms --max-duration 1d -o json"
    allocation = cli("allocate", "j", *flags.split()).json()["allocation"]
    expected = {
        "sharing": {"mode": "SHARING_MODE_MPS", "memoryMib": "8192", "computeMilli": 250},
        "minMemoryMib": "40960",
        "cpuMilli": "500",
        "hostMemoryMib": "1536",
        "selector": "rack=r1",
        "user": "ada",
        "external": True,
        "lease": "120s",
        "grace": "1.500s",
        "maxDuration": "86400s",
    }
    assert {key: allocation["job"][key] for key in expected} == expected
    assert allocation["shards"][0]["node"] == "h2"


def test_pinned_and_cpu_only_jobs(cli):
    assert cli("allocate", "p", "--uuid", "SIM-h1-3", "--uuid", "SIM-h1-1").rows()[2:4] == ["SIM-h1-1", "SIM-h1-3"]
    assert "CPU only" in cli("allocate", "c", "--gpus", 0, "--cpu", 4).out


@pytest.mark.parametrize("name", ["007", "1e3", "true", "[bold]x[/bold]", "训练", "a000000001-00000000", "=1+1"])
def test_a_name_stays_the_text_that_it_is(cli, name):
    assert cli("allocate", name, "-o", "json").json()["allocation"]["job"]["id"] == name
    assert cli("allocations").rows()[1].split()[2] == name
    assert cli("release", name).rows()[0].startswith(f"default/{name} is released")
