"""Mistyped domains and borrowed node names, as the commands refuse them."""

import pytest

from rackwise import InvalidArgumentError
from rackwise_cli.files.fleet import read_fleet_file
from rackwise_server.suite.simulation import HostFlags, plan_simulation, simulated_machines
from tests.deployments import SMALL_FLEET, Embedded, write_fleet
from tests.processes import Server, eventually

ONE_KIND = {"nodes": SMALL_FLEET["nodes"][:1]}


def test_a_cap_or_a_drain_on_a_mistyped_full_path_fails_with_the_near_name(cli, suite, tmp_path):
    file = write_fleet(tmp_path, {"budgets": [{"domain": "rack:fra/r02", "cap_watts": 1}]})
    for command in (
        ("facility", "set", "rack:fra/r02", "--cap", "1kW"),
        ("facility", "hold", "rack:fra/r02", "--drain"),
        ("facility", "unhold", "rack:fra/r02"),
        ("facility", "remove", "rack:fra/r02"),
        ("apply", "-f", file),
    ):
        done = cli(*command)
        assert (done.status, "did you mean rack:fra/r2?" in done.err) == (2, True), command
    assert cli("facility", "set", "rack:fra/r02", "--cap", "1kW", "--force").status == 0
    assert cli("facility", "remove", "rack:fra/r02").status == 0


@pytest.mark.parametrize(
    "mistake",
    [
        {"budgets": [{"domain": "rack:fra/r02", "cap_watts": 1}]},
        {"nodes": [*SMALL_FLEET["nodes"], {"name": "x", "gpus": 0, "labels": {"rack": "R2"}}]},
    ],
)
def test_a_simulated_fleet_with_a_mistyped_rack_starts_only_if_forced(tmp_path, mistake):
    fleet = read_fleet_file(write_fleet(tmp_path, SMALL_FLEET | mistake))
    with pytest.raises(InvalidArgumentError, match=r"did you mean rack:fra/r2\?"):
        plan_simulation(fleet)
    assert plan_simulation(fleet, HostFlags(force=True)).machines[0].forces_domains


def test_a_simulated_node_whose_rack_key_has_capitals_is_refused_before_anything_starts(tmp_path):
    fleet = read_fleet_file(write_fleet(tmp_path, {"nodes": [{"name": "x", "gpus": 0, "labels": {"Rack": "r2"}}]}))
    with pytest.raises(InvalidArgumentError, match="did you mean rack, in lower case"):
        plan_simulation(fleet)
    assert plan_simulation(fleet, HostFlags(force=True)).machines


def test_a_node_name_picks_a_simulated_node_or_names_one_of_the_files_only_kind(tmp_path):
    def machines(fleet, name):
        return simulated_machines(read_fleet_file(write_fleet(tmp_path, fleet)), HostFlags(name, {"rack": "r9"}))

    assert [(each.name, each.idle_watts) for each in machines(SMALL_FLEET, "a")] == [("a", 100)]
    assert [(each.name, each.labels) for each in machines(ONE_KIND, "z")] == [("z", {"site": "fra", "rack": "r9"})]
    with pytest.raises(InvalidArgumentError, match="did you mean edge"):
        machines(SMALL_FLEET, "egde")


@pytest.mark.slow
def test_a_second_simulation_of_a_live_node_is_refused_and_joins_under_a_name_of_its_own(tmp_path):
    with Embedded(tmp_path, ONE_KIND) as head, head.client() as client:
        command = ("serve", "node", "--insecure", "--server", head.address, "--state", tmp_path / "second")
        command += ("--simulate", tmp_path / "fleet.yaml")
        before = list(client.list_nodes())
        with Server(tmp_path / "second.log", *command):
            eventually(lambda: "another live node service has the name h1" in (tmp_path / "second.log").read_text())
        assert list(client.list_nodes()) == before
        for restart in range(2):
            with Server(tmp_path / f"{restart}.log", *command, "--node-name", "extra") as extra:
                extra.wait_ready()
                assert "another live" not in (tmp_path / f"{restart}.log").read_text()
        assert client.get_node("extra").devices[0].uuid == "SIM-extra-0"
