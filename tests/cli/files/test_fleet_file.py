"""The fleet file is read as its writer meant it, or refused with its line and the cause."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise_cli.files.fleet import read_fleet_file
from rackwise_server.suite.simulation import plan_simulation

SAMPLE = """\
nodes:
  - &rack
    name: r01-n
    count: 2
    gpus: 8
    model: H100-80GB
    host_memory_mib: 2TiB
    labels: {site: no, row: 010, rack: r01, pdu: [p1, p2]}
  - {<<: *rack, name: "1.10", count: ~, gpus: 1}
budgets:
  - {domain: "rack:r01", cap_watts: 20kW, margin_percent: 10}
"""


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    path = tmp_path_factory.mktemp("fleet") / "fleet.yaml"

    def read(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return plan_simulation(read_fleet_file(path))

    return read


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_sample_is_read_however_it_was_saved(simulate, encoding, newline):
    simulation = simulate(SAMPLE.replace("\n", newline), encoding)
    assert [machine.name for machine in simulation.machines] == ["r01-n1", "r01-n2", "1.10"]
    last = simulation.machines[-1]
    assert (last.host_memory_mib, last.labels) == (2 << 20, {"site": "no", "row": "010", "rack": "r01", "pdu": "p1,p2"})
    assert [(budget.domain, budget.limit_watts) for budget in simulation.budgets] == [("rack:no/010/r01", 18_000)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("gpus: 8", "gpu: 8", r"line 5: nodes\[0\].gpu is an unknown field.*gpus"),
        ("count: 2", "count: -2", r"line 4: nodes\[0\].count is -2"),
        ("count: 2", "count: 0", "line 4: .*from 1 to"),
        ("gpus: 8", "gpus: 8\n    gpus: 4", "line 6: gpus is given twice"),
        ("gpus: 8", "gpus: [8]", "line 5: .*must be a number"),
        ("    gpus: 8", "\tgpus: 8", "line 5: is not valid YAML.*Line 5 has a tab"),
        ("name: r01-n", "name:\u00a0r01-n", "Line 3 has a non-breaking space"),
        ("model: H100-80GB", "model:", "needs a model"),
        ("gpus: 1}", "gpus: 1, reserved_memory_mib: 90GiB}", "line 9: .*less than memory_mib"),
        ('"1.10"', "r01-n2", "line 9: there are two nodes named r01-n2"),
        ("20kW", "20,000", "line 11: 000 has no value.*quote"),
        ("[p1, p2]", "p1,p2", "line 8: p2 has no value.*quote"),
        ("margin_percent: 10", "margin_percent: 100", "line 11: .*from 0 to 99"),
        ("margin_percent: 10", "when_over: panic", "line 11: .*when_over.*evict"),
        ("gpus: 1}", "gpus: 1, min_power_limit_watts: 0.8kW}", "line 9: .*needs a power_limit_watts above it"),
        ('"rack:r01"', '"rack:r1"', "line 11: .*did you mean rack:r01"),
        ('"rack:r01"', "r99", "line 11: .*r99"),
        ("budgets:", "---\nbudgets:", "line 10: is not valid YAML.*document"),
        (SAMPLE, "", "no nodes, budgets, pools, tenants, prices or sign_in"),
        (SAMPLE, "- a", "must hold keys"),
        (SAMPLE, "nodes: &loop [*loop]", "nested deeper"),
    ],
)
def test_a_mistake_is_named_with_its_line(simulate, old, new, message):
    with pytest.raises(InvalidArgumentError, match=message):
        simulate(SAMPLE.replace(old, new))


NAMES = st.sampled_from(["no", "null", "1e3", "0x10", "010", "1.10", "2024-01-02"]) | st.from_regex(
    r"[a-z0-9]{1,8}", fullmatch=True
)


@settings(max_examples=40)
@given(st.dictionaries(NAMES, st.tuples(NAMES, st.integers(0, 9999)), min_size=1, max_size=4), st.booleans())
def test_what_a_yaml_library_writes_is_read_back(simulate, nodes, flow_style):
    groups = [
        {"name": name, "gpus": 0, "idle_watts": watts, "labels": {"rack": rack}}
        for name, (rack, watts) in nodes.items()
    ]
    machines = simulate(yaml.safe_dump({"nodes": groups}, default_flow_style=flow_style)).machines
    assert {each.name: (each.labels["rack"], each.idle_watts) for each in machines} == nodes


@given(st.integers(0, len(SAMPLE)), st.integers(0, 12), st.text(":-[]{},&*!|>'\"#%\n\t 0a\0\x85é", max_size=3))
def test_a_slip_of_the_keyboard_gives_a_fleet_or_an_error_that_names_the_file(simulate, start, length, typed):
    try:
        outcome = simulate(SAMPLE[:start] + typed + SAMPLE[start + length :]).machines
    except InvalidArgumentError as error:
        outcome = "fleet.yaml" in error.message
    assert outcome


@pytest.mark.parametrize(
    ("ending", "problem"),
    [
        ("  - {name: last, gpus: two}", "line 2002.*gpus"),
        ("\t- {name: last}", "Line 2002 has a tab"),
        ("budgets: " + "[" * 200_000, "is not valid YAML"),
    ],
    ids=["a value", "a tab", "nesting"],
)
def test_a_large_file_names_its_faults_as_a_small_one_does(tmp_path, ending, problem):
    nodes = "".join(f"  - {{name: n{number}-, gpus: 1, model: T4}}\n" for number in range(2000))
    (path := tmp_path / "fleet.yaml").write_text(f"nodes:\n{nodes}{ending}")
    with pytest.raises(InvalidArgumentError, match=problem):
        read_fleet_file(path)
