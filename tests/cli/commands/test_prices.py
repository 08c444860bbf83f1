import csv
import io
import sys
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from rackwise import Price, job
from tests.deployments import Embedded
from tests.processes import eventually

FLEET = {
    "nodes": [{"name": "n", "gpus": 8, "model": "H100-80GB", "labels": {"site": "fra"}}],
    "currency": "eur",
    "prices": [{"model": "H100", "kind": "whole", "amount": "3600", "valid_from": "2020-01-01"}],
}


@pytest.fixture(scope="module")
def priced_suite(tmp_path_factory):
    with Embedded(tmp_path_factory.mktemp("prices"), FLEET) as suite:
        yield suite


@pytest.fixture
def client(priced_suite, monkeypatch):
    monkeypatch.setenv("RACKWISE_SERVER", priced_suite.address)
    with priced_suite.client() as client:
        yield client


def csv_rows(finished):
    return list(csv.DictReader(io.StringIO(finished.out)))


def test_a_price_is_set_listed_and_removed_and_the_ledger_shows_it(cli, client):
    named = ("--model", "H100", "--kind", "preemptible", "--valid-from", "2099-02-01")
    change = "preemptible use of H100, from 2099-02-01: 0.90 EUR per GPU-hour"
    assert cli("prices", "set", "0,9", *named, "--dry-run").rows() == [f"+ {change}", "Dry run: nothing was changed."]
    assert cli("prices", "set", "0.90", *named).rows() == [f"+ {change}"]
    assert cli("prices").rows()[1:] == [
        "any H100 whole 3600.00 EUR GPU-hour 2020-01-01 - in force",
        "any H100 preemptible 0.90 EUR GPU-hour 2099-02-01 - to come",
    ]
    assert cli("prices", "remove", *named).rows() == [f"- {change}"]
    again = cli("prices", "remove", *named)
    assert (again.status, "`rackwise prices --all` lists them" in again.err) == (1, True)
    removed = cli("ledger", "list", "--action", "price.removed").rows()[1]
    assert "preemptible use of H100, from 2099-02-01: 0.90" in removed
    for wrong in (("1.500",), ("$2",), ("1", "--valid-from", "soon"), ("1", "--pool", ""), ("1", "--currency", "euro")):
        assert cli("prices", "set", *wrong).status == 2


def test_a_fleet_file_keeps_every_digit_and_sets_all_or_nothing(cli, client, tmp_path):
    def apply(text, *flags):
        (tmp_path / "fleet.yaml").write_text(text)
        return cli("apply", "-f", tmp_path / "fleet.yaml", *flags)

    good = "pools: [{name: lab}]\nprices:\n  - {pool: lab, amount: 999999999.000001, valid_from: 2099-01-01}\n"
    wrong = apply(good + "  - {pool: a b, amount: 1}\n")
    assert (wrong.status, "line 4" in wrong.err, "lab" in cli("pools").out) == (2, True, False)
    assert "line 3" in apply("prices: []\npools:\n  - {name: a b}\n").err
    assert "did you mean amount" in apply("prices: [{amount: 1, amout: 1}]").err
    assert "there is no pool" not in apply(good, "--dry-run").err
    assert apply(good, "-o", "json").json()["prices"]["differences"][0]["after"]["amount"] == "999999999.000001"
    assert "The prices are already as in the file." in apply(good).rows()
    client.apply_prices([], remove=[Price(pool="lab", start_time=datetime(2099, 1, 1, tzinfo=UTC))])


def test_costs_add_up_in_every_format_across_a_new_price_and_a_kill_and_the_limit_holds(cli, client, priced_suite):
    def costs(since, until):
        asked = ("usage", "--since", since.isoformat(), "--until", until.isoformat())
        report, rows = cli(*asked, "-o", "json").json(), csv_rows(cli(*asked, "-o", "csv"))
        assert [row["cost"] for row in rows if row["job"] == "share"] == ["unpriced"]
        (row,) = (row for row in rows if row["job"] == "whole")
        assert (row["site"], row["sharing"], row["memory_mib"], row["currency"]) == ("fra", "exclusive", "81559", "EUR")
        assert Decimal(row["cost"]) == Decimal(report["sum"]["cost"])
        assert any(line.startswith(f"acme {row['cost']} EUR") for line in cli(*asked).rows())
        return Decimal(row["cost"]), row["gpu_hour_price"]

    def has_cost_since(time):
        return Decimal(client.get_usage_totals(time).sum.cost or 0) > 1

    began = datetime.now(UTC)
    client.allocate(job("whole", gpus=1, tenant="acme"))
    client.allocate(job("share", compute_milli=300, tenant="acme"))
    eventually(lambda: has_cost_since(began))
    cli("prices", "set", "7777.777777", "--model", "H100", "--kind", "whole").rows()
    changed = datetime.now(UTC)
    before_kill = costs(began, changed)[0]
    cli("tenants", "set", "acme", "--monthly-spending-limit", "0.50").rows()
    priced_suite.kill()
    priced_suite.start()
    end = datetime.now(UTC)
    assert costs(began, end) == (before_kill + costs(changed, end)[0], "3600.00 then 7777.777777")
    assert "have no price, and the costs leave them out" in cli("usage").err
    assert "did you mean acme?" in cli("usage", "--tenant", "acne", "-o", "csv").err
    refused = cli("allocate", "more", "--gpus", "1", "--tenant", "acme")
    assert (refused.status, "its monthly spending limit is 0.50 EUR" in refused.err) == (1, True)


def test_on_a_terminal_the_report_says_once_what_every_row_has(cli, client, monkeypatch):
    since = datetime.now(UTC).isoformat()
    for name, gpus in (("one", 1), ("two", 2)):
        client.allocate(job(name, gpus=gpus, user="ana"))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    header, *rows = eventually(lambda: (found := cli("usage", "--since", since, "--user", "ana").rows())[2:] and found)
    assert header.startswith("JOB TENANT GPUS ")
    assert "In every row: kind allocation, user ana, pool default, model H100-80GB" in " ".join(rows)
