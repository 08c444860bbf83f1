"""The commands that show and change nodes, devices and budgets."""

import json
import signal
from importlib.metadata import version

import pytest

from rackwise import job
from tests.processes import Server, eventually

pytestmark = pytest.mark.usefixtures("suite")


@pytest.mark.parametrize(
    ("command", "field", "count", "row"),
    [
        ("nodes", "nodes", 4, f"a ready 4 x A100-40GB 128 1024.0 GiB {version('rackwise')} fra/r2 - simulated"),
        ("nodes -l rack=r1", "nodes", 2, "h1 ready"),
        ("nodes ls -l rack=r2", "nodes", 1, "a ready"),
        ("devices", "devices", 14, "SIM-a-0 a A100-40GB 40.0 GiB 400 W healthy - simulated"),
        ("devices --model l4", "devices", 2, "SIM-edge-0 edge L4 22.5 GiB - healthy"),
        ("devices --node h2", "devices", 4, "SIM-h2-0"),
        ("attest --node a", "verdicts", 4, "SIM-a-0 a passed shared-key"),
        ("facility", "domains", 3, "site:fra 3 100 W - - -"),
    ],
)
def test_a_listing_as_a_table_and_as_json(cli, command, field, count, row):
    rows = cli(*command.split()).rows()[1:]
    assert rows[0].startswith(row)
    assert len(rows) == len(cli(*command.split(), "-o", "json").json()[field]) == count


def test_a_name_after_a_noun_shows_that_one(cli):
    rows = cli("nodes", "edge").rows()
    assert rows == cli("nodes", "show", "edge").rows() == cli("nodes", "inspect", "edge").rows()
    assert [row.partition(" ")[0] for row in rows] == ["NAME", "edge", "", "UUID", "SIM-edge-0", "SIM-edge-1"]
    assert cli("-o", "json", "nodes", "edge").json()["node"]["name"] == "edge"
    assert cli("devices", "-o", "json", "SIM-a-3").json()["device"]["uuid"] == "SIM-a-3"


@pytest.mark.parametrize(
    ("command", "field"),
    [("nodes -l none", "nodes"), ("devices --model B200", "devices"), ("attest chips", "chips")],
)
def test_an_empty_listing_says_so(cli, command, field):
    assert cli(*command.split()).rows() == [f"No {field}."]
    assert cli(*command.split(), "-o", "json").json() == {field: []}


def test_a_label_is_set_shown_in_the_history_and_removed(cli):
    assert cli("label", "edge", "tier=010").rows() == ["edge: tier=010"]
    assert cli("history", "edge").rows()[-1].endswith("tier=010")
    assert cli("history", "edge", "-o", "json").json()["changes"][-1]["node"]["labels"] == {"tier": "010"}
    removed = cli("label", "edge", "--remove", "tier", "-o", "json").json()
    assert removed["enforced"]
    assert "labels" not in removed["node"]


@pytest.mark.parametrize("target", ["h1", "SIM-h1-0"])
def test_held_hardware_goes_offline_only_by_draining(cli, target):
    cli("allocate", "holder", "--uuid", "SIM-h1-0")
    assert cli("offline", target).status == 1
    assert cli("offline").rows() == ["Nothing is offline."]
    assert "draining" in cli("offline", target, "--drain", "--grace", "1h", "--reason", "new fan").out
    assert cli("offline").rows()[1].endswith("new fan")
    assert cli("offline", "-o", "json").json()["marks"][0]["reason"] == "new fan"
    assert all(part in cli("devices", "SIM-h1-0").out for part in ("default/holder", "offline (new fan)"))
    assert cli("online", target, "-o", "json").json()["mark"]["reason"] == "new fan"
    assert cli("online", target).rows() == [f"{target} had no offline mark"]


@pytest.mark.parametrize("target", ["h2", "SIM-h2-0"])
def test_retired_hardware_takes_no_work_until_it_is_restored(cli, target):
    pinned = ("allocate", "j", "--uuid", "SIM-h2-0", "--dry-run")
    assert cli("retire", target).rows() == [f"{target} is retired"]
    assert cli("retire", target, "-o", "json").json()["enforced"]
    assert cli(*pinned).status == 1
    assert "SIM-h2-0" not in cli("devices").out
    assert "SIM-h2-0" in cli("devices", "--all").out
    assert "takes work again" in cli("restore", target).out
    assert cli("restore", target, "-o", "json").json()
    eventually(lambda: cli(*pinned).status == 0)


def test_apply_shows_a_difference_makes_it_and_deletes_only_with_prune(cli, suite, tmp_path):
    def limits():
        domains = cli("facility", "-o", "json").json()["domains"]
        return {domain["name"]: domain["limitWatts"] for domain in domains if "limitWatts" in domain}

    (file := tmp_path / "f.yaml").write_text("budgets: [{domain: 'rack:r1', cap_watts: 2kW, margin_percent: 10}]")
    assert cli("apply", "-f", file, "--dry-run", "--prune").rows() == [
        "+ rack:fra/r1: 2000 W less 10%",
        "- rack:fra/r2: 1000 W",
        "Dry run: nothing was changed.",
    ]
    assert limits() == {"rack:fra/r2": "1000"}
    assert cli("apply", "-f", file, "-o", "json").json()["enforced"]
    assert limits() == {"rack:fra/r1": "1800", "rack:fra/r2": "1000"}
    assert cli("apply", "-f", file).rows() == ["The budgets are already as in the file."]
    assert cli("apply", "-f", suite.state.parent / "fleet.yaml", "--prune").status == 0
    assert limits() == {"rack:fra/r2": "1000"}


def test_one_wrong_budget_stops_the_whole_file_and_is_named_by_its_line(cli, tmp_path):
    before = cli("facility").out
    file = tmp_path / "f.yaml"
    file.write_text("budgets:\n- {domain: 'rack:r1', cap_watts: 5}\n- {domain: 'shelf:r2', cap_watts: 5}\n")
    done = cli("apply", "-f", file)
    assert done.status == 2
    assert "f.yaml, line 3" in done.err
    assert cli("facility").out == before


def test_watch_prints_a_snapshot_and_then_changes_until_ctrl_c(suite, tmp_path):
    with (
        suite.client() as client,
        Server(tmp_path / "devices.log", "watch", "devices", "-s", suite.address) as devices,
        Server(tmp_path / "nodes.log", "watch", "nodes", "--after-revision", 0, "-s", suite.address) as nodes,
        Server(tmp_path / "allocations.log", "watch", "-o", "json", "-s", suite.address) as allocations,
    ):
        eventually(lambda: "snapshot  SIM-a-0  a  healthy" in devices.output)
        eventually(lambda: "edge  ready" in nodes.output)
        eventually(lambda: allocations.output)
        client.allocate(job("watched"))
        eventually(lambda: allocations.output.count("\n") == 2)
        assert json.loads(allocations.output.splitlines()[1])["changes"][0]["allocation"]["job"]["id"] == "watched"
        assert devices.stop(signal.SIGINT) in (0, 130)
        assert "Traceback" not in devices.output
