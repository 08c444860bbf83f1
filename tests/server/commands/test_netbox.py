from functools import partial

import pytest

from tests.deployments import Embedded

LABELS = {"site": "fra", "room": "a", "rack": "r01", "pdu": ["a1", "b1"]}
FLEET = {
    "nodes": [{"name": "n", "gpus": 1, "model": "H100-80GB", "labels": LABELS}],
    "budgets": [
        {"domain": "site:fra", "cap_watts": 90_000},
        {"domain": "pdu:a1", "cap_watts": 9, "margin_percent": 10},
    ],
}
EXPORT = """\
Name,Power Panel,Rack,Status,Type,Supply,Voltage,Amperage,Phase
A1,East,R01,Active,Primary,AC,230,32,Single phase
B1,West,R01,Active,Redundant,AC,230,32,Single phase
A11,East,R011,Active,Primary,AC,230,16,Single phase
"""


@pytest.fixture
def run(cli):
    return partial(cli, "facility", "import")


def test_an_export_sets_the_budgets_of_a_running_fleet(run, tmp_path):
    feeds, broken = tmp_path / "feeds.csv", tmp_path / "broken.csv"
    feeds.write_text(EXPORT)
    broken.write_text(EXPORT + "a1,east,R01,Active,Primary,AC,230,32,Single phase\n")
    with Embedded(tmp_path, FLEET) as suite, suite.client() as client:
        options = ("--site", "FRA", "--server", suite.address)

        def limits():
            return {each.name: each.limit_watts for each in client.list_domains() if each.HasField("budget")}

        before = limits()
        dry = run(feeds, *options, "--dry-run")
        assert "East A1 active primary 5888 W pdu:fra/a1 rack:fra/a/r01" in " ".join(dry.out.split())
        assert "~ pdu:fra/a1: 9 W less 10% -> 5888 W less 10%\n" in dry.out
        assert "default of 80% is assumed" in dry.err
        assert "no node is in pdu:fra/A11; did you mean pdu:fra/" in dry.err
        assert "'FRA/R011', so it gets no budget; did you mean rack:fra/a/r01?" in dry.err
        assert "broken.csv, line 5: this feed and the one on line 2" in run(broken, *options).err
        assert limits() == before

        applied = run(feeds, *options, "--max-utilization", "50%", "-o", "json")
        assert len(applied.json()["differences"]) == 4
        pair = dict.fromkeys(("pdu:fra/a1", "pdu:fra/b1", "rack:fra/a/r01"), 3680)
        assert limits() == pair | {"pdu:fra/a1": 3312, "site:fra": 90_000, "pdu:fra/A11": 1840}
        assert "already as in the file" in run(feeds, *options, "--max-utilization", "50").out


@pytest.mark.parametrize("percent", ["0", "101", "0.8", "most"])
def test_a_wrong_utilization_is_refused_before_the_file_is_read(run, tmp_path, percent):
    done = run(tmp_path / "absent.csv", "--max-utilization", percent)
    assert (done.status, "--max-utilization is" in done.err) == (2, True)
