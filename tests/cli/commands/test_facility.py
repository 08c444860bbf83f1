"""The commands for the building, on a fleet file as Windows would save it."""

import json

import pytest

from rackwise import Budget
from tests.deployments import Embedded, release_everything
from tests.processes import Server, eventually, free_address

FLEET = """\
nodes:
  - name: h
    count: 2
    gpus: 4
    model: H100-80GB
    idle_watts: 0.5kW
    min_power_limit_watts: 200W
    labels: {site: fra, room: a, row: 1, rack: r01, pdu: [p1, p2]}
  - {name: a, gpus: 2, model: A100-40GB, labels: {site: fra, room: b, rack: r01, pdu: p2}}
  - {name: edge, gpus: 1, model: L4, memory_mib: 23034, labels: {rack: solo}}
budgets:
  - {domain: "row:1", cap_watts: 20kW, margin_percent: 10%, when_over: evict}
  - {domain: "rack:1/r01", cap_watts: 3kW}
"""
RACK = "rack:fra/a/1/r01"


@pytest.fixture(scope="module")
def building(tmp_path_factory):
    folder = tmp_path_factory.mktemp("building")
    suite = Embedded(folder, meter_silence_seconds=0.2)
    (folder / "fleet.yaml").write_text(FLEET, encoding="utf-8-sig", newline="\r\n")
    with suite:
        yield suite


@pytest.fixture(autouse=True)
def client(building, monkeypatch, _no_settings_from_outside):
    monkeypatch.setenv("RACKWISE_SERVER", building.address)
    with building.client() as client:
        yield client
        release_everything(client)


def row_of(cli, domain):
    return next(row for row in cli("facility").rows() if row.split()[0] == domain)


def test_the_tree_shows_each_domain_under_those_that_hold_it(cli):
    cli("allocate", "j", "--gpus", 2, "--node", "h1")
    cli("allocate", "unknown", "--node", "edge")
    shown = cli("facility")
    assert shown.rows()[1:] == [
        "site:fra 3 2400 W - - - -",
        "room:fra/a 2 2400 W - - - -",
        "row:fra/a/1 2 2400 W 18.0 kW 15.6 kW - -",
        f"{RACK} 2 2400 W 3000 W 600 W - -",
        "room:fra/b 1 0 W - - - -",
        "rack:fra/b/r01 1 0 W - - - -",
        "pdu:fra/p1 2 2400 W - - - -",
        "pdu:fra/p2 3 2400 W - - - -",
        "rack:solo 1 1200 W - - - 1 held GPU of unknown draw, counted at default_gpu_watts",
    ]
    assert [len(line) - len(line.lstrip()) for line in shown.out.splitlines()[1:]] == [0, 2, 4, 6, 2, 4, 2, 2, 0]
    budgets = {each["name"]: each.get("budget") for each in cli("facility", "-o", "json").json()["domains"]}
    assert budgets["row:fra/a/1"]["whenOver"] == "OVER_BUDGET_ACTION_EVICT"


def test_options_before_the_subcommand_hold_for_it(cli, building, monkeypatch):
    monkeypatch.setenv("RACKWISE_SERVER", free_address())
    assert cli("facility", "-s", building.address, "-o", "json", "meters").json() == {"meters": []}


def test_a_drain_is_shown_with_its_progress_until_it_is_lifted(cli, client):
    cli("allocate", "j", "--node", "a")
    client.prepare_shard(next(iter(client.list_allocations())))
    held = cli("facility", "hold", "room:b", "--drain", "--grace", "1h", "--reason", "new door")
    assert held.out.startswith("room:fra/b is draining (new door)")
    hold_id = held.out.partition("[")[2].partition("]")[0]
    assert row_of(cli, "room:fra/b").endswith(f"draining (new door) [{hold_id}]; 1 evicting")
    refused = cli("allocate", "k", "--node", "a")
    assert (refused.status, "new door" in refused.err) == (1, True)
    assert f"it has {hold_id}" in cli("facility", "unhold", "room:b", "--id", "h0").err
    lifted = cli("facility", "unhold", "room:b", "--id", hold_id)
    assert lifted.rows() == [f"room:fra/b is no longer draining (new door) [{hold_id}]"]
    assert cli("facility", "unhold", "room:b").rows() == ["room:b is not on hold"]
    assert cli("allocate", "k", "--node", "a").status == 0


def test_a_future_hold_lets_work_in_and_is_lifted_only_with_all(cli):
    hold = cli("facility", "hold", "room:b", "--start", "2090-01-05T18:00Z", "--end", "2h", "-o", "json").json()["hold"]
    assert (hold["startTime"], hold["endTime"]) == ("2090-01-05T18:00:00Z", "2090-01-05T20:00:00Z")
    assert cli("allocate", "j", "--node", "a").status == 0
    assert "--all lifts that too" in cli("facility", "unhold", "room:b").out
    assert cli("facility", "unhold", "room:b", "--all", "-o", "json").json()["holds"] == [hold]


def test_a_forced_hold_on_a_misspelt_path_is_called_out(cli):
    assert "did you mean rack:fra/b/r01" in cli("facility", "hold", "rack:fra/b/r1", "--force").err
    assert row_of(cli, "rack:fra/b/r1").endswith("]; no node is in it")
    cli("facility", "unhold", "rack:fra/b/r1")


def test_a_feed_that_is_down_stops_only_the_nodes_without_another(cli):
    assert cli("facility", "feed", "p2", "down", "--reason", "swap").out.endswith("their jobs are evicted: a\n")
    assert row_of(cli, "pdu:fra/p2").endswith("down (swap)")
    assert [cli("explain", "--node", node).status for node in ("a", "h1")] == [1, 0]
    assert cli("facility", "feed", "p2", "up", "-o", "json").json() == {"domain": "pdu:fra/p2", "enforced": True}


def test_a_pushed_reading_counts_until_it_is_silent_and_cleared(cli):
    assert cli("facility", "push", "host", "h1", "2.4kW").rows() == ["h1 reads 2400 W"]
    assert cli("facility", "meters").rows()[1].startswith("host h1 2400 W")
    assert cli("explain", "--model", "H100").status == 1
    eventually(lambda: row_of(cli, RACK).endswith("2900 W 3000 W 100 W - silent meter on h1"))
    assert cli("facility", "meters", "--silent", "-o", "json").json()["meters"][0]["watts"] == "2400"
    assert cli("facility", "clear-meter", "h1").rows() == ["Cleared the last reading of h1"]
    assert cli("facility", "clear-meter", "h1", "-o", "json").json() == {"enforced": True}
    assert cli("facility", "meters").rows() == ["No meters."]


def test_a_relabelled_node_is_listed_in_its_new_domain(cli):
    def names(domain):
        return [node["name"] for node in cli("nodes", "--domain", domain, "-o", "json").json()["nodes"]]

    assert (names("row:1"), names("pdu:p2"), names("rack:solo")) == (["h1", "h2"], ["a", "h1", "h2"], ["edge"])
    assert cli("facility", "label", "edge", "rack=other").rows() == ["edge: rack=other"]
    assert " other " in cli("nodes", "--domain", "rack:other").rows()[1]
    assert row_of(cli, "rack:other").startswith("rack:other 1")
    assert cli("facility", "label", "edge", "--remove", "rack", "-o", "json").json()["enforced"]


def test_a_refusal_and_a_grant_are_explained_by_the_domain_that_is_short(cli):
    refused = cli("explain", "--gpus", 4)
    assert refused.status == 1
    assert f"{RACK} has 1 kW in use against a limit of 3 kW, and the shard needs 2.8 kW" in refused.out
    assert "2  POWER_LIMIT\n" in refused.out  # The rack's idle hosts alone leave too little, so waiting cannot help.
    assert json.loads(cli("explain", "--gpus", 4, "-o", "json").out)["reason"] == "POWER_LIMIT"
    assert "would fit" in cli("explain", "--gpus", 2).out
    cli("allocate", "first", "--gpus", 2, "--model", "H100")
    cli("allocate", "second", "--gpus", 2, "--tenant", "t")
    cli("release", "first")
    kept = cli("explain", "second", "--tenant", "t").out
    assert all(part in kept for part in ("node a: 2 x A100", "when it was granted", f"{RACK} has 2.4 kW in use"))


def test_a_job_that_accepts_a_cap_gets_the_highest_that_fits(cli):
    assert cli("allocate", "j", "--gpus", 4, "--min-gpu-power", "501").status == 1
    assert cli("allocate", "j", "--gpus", 4, "--min-gpu-power", "0.3kW").out.count("capped at 500 W") == 4


def test_the_placement_flags_reach_the_job(cli, client):
    flags = "--nodes 2 --keep-within rack --power 1.2kW --spread-group web --min-available 1 --priority -3"
    assert cli("allocate", "j", *flags.split(), "--preemptible").out.count("600 W booked") == 2
    (granted,) = client.list_allocations()
    job = granted.job
    assert {shard.node for shard in granted.shards} == {"h1", "h2"}
    assert (job.spread_group, job.min_available, job.priority, job.preemptible) == ("web", 1, -3, True)


def test_the_flags_for_closeness_reach_the_job_and_it_is_told_what_it_got(cli):
    flags = "--nodes 2 --prefer-within rack --prefer-within room --segment-nodes 2 --segment-within rack"
    note = "note: its 2 nodes span 1 value of rack and 1 value of room, in segments of 2"
    granted = cli("allocate", "j", *flags.split())
    assert (note in granted.out, granted.err) == (True, "")


@pytest.mark.parametrize("command", ["allocate j --dry-run", "explain", "submit --dry-run"])
def test_a_preferred_label_that_no_node_has_gets_a_warning(cli, command):
    program = ["--", "true"] * command.startswith("submit")
    said = cli(*command.split(), "--prefer-within", "rakc", *program).err
    assert "no node has the label rakc, so --prefer-within rakc does nothing; did you mean rack?" in said


def test_a_domain_over_its_budget_is_flagged_and_watched(cli, client, building, tmp_path):
    with Server(
        tmp_path / "watch.log", "watch", "power-alarms", "--after-revision", 0, "-s", building.address
    ) as watch:
        client.apply_budgets([Budget(domain=RACK, cap_watts=900)])
        eventually(lambda: "1000 W 900 W -100 W - OVER BUDGET since" in row_of(cli, RACK))
        client.apply_budgets([Budget(domain=RACK, cap_watts=3000)])
        eventually(lambda: watch.output.count(f"{RACK}  1000 W against a limit of 900 W") == 2)
    assert "OVER BUDGET" not in row_of(cli, RACK)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("facility hold rack:r01", f"could be {RACK} or rack:fra/b/r01"),
        ("facility hold rack:sol", "did you mean rack:solo"),
        ("facility hold r01", "could be rack:"),
        ("facility hold room:b --start soon", "--start"),
        ("facility hold room:b --start 18:00", "--start"),
        ("facility hold room:b --start 0001-01-01", "start"),
        ("facility hold room:b --start 9999-12-20 --end 480h", "--end"),
        ("facility hold room:b --end 2001-01-01", "must be in the future"),
        ("facility hold room:b --grace 5s", "without drain"),
        ("facility unhold rack:r01", "could be"),
        ("facility feed p11 down", "did you mean pdu:p1"),
        ("facility feed p1 sideways", "sideways"),
        ("facility push host h11 5", "did you mean h1"),
        ("facility push pdu p1 lots", "POWER"),
        ("facility push pdu p1 99999999999999999999", "POWER"),
        ("facility clear-meter nothing", "no node or device"),
        ("facility label h1 rack=r1,r2", "one rack"),
        ("facility import absent.csv", "absent.csv"),
        ("nodes --domain rack:r01", "could be"),
        ("nodes --domain rack:sol", "did you mean rack:solo"),
        ("explain nobody", "nobody"),
        ("explain j --gpus 2", "either"),
        ("allocate j --nodes 0", "--nodes"),
        ("allocate j --nodes 99999999999", "job.nodes is 99999999999"),
        ("allocate j --power hot", "--power"),
        ("allocate j --min-available 1", "spread_group"),
        ("allocate j --keep-within fabric", "has no fabric label"),
        ("allocate j --nodes 2 --segment-nodes 2", "has no nvlink-domain label"),
        ("allocate j --nodes 3 --segment-nodes 2", "must divide nodes"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cli, command, words):
    before = cli("facility").out
    done = cli(*command.split())
    assert done.status in (1, 2)
    assert words in done.err
    assert cli("facility").out == before
