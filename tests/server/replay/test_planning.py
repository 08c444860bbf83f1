"""`rackwise replay` as a planning tool: fleet files, budgets, inflation, policies and plots."""

import sys
from xml.etree import ElementTree

import pytest

FLEET = """
nodes:
  - {name: a, count: 2, gpus: 4, model: H100-80GB, labels: {site: fra, rack: r1}}
  - {name: b, gpus: 4, model: H100-80GB, labels: {site: fra, rack: r2}}
budgets:
  - {domain: "rack:r2", cap_watts: 2kW, margin_percent: 30}
"""
POOLS = FLEET + "pools: [{name: lab, device_uuids: [SIM-a2-3], packing: spread}]\n"
HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,pool,mig_profile,submit_s,duration_s\n"
SINGLES = HEADER + "".join(f"j{index},1000,1024,1,1000,,,{index},100\n" for index in range(12))
MIXED = HEADER + "".join(f"j{index},1000,1024,{gpus},1000\n" for index, gpus in enumerate([1, 1, 1, 4, 4]))


@pytest.fixture
def replay(cli, tmp_path, monkeypatch):
    def run(*options, fleet=FLEET, jobs=SINGLES):
        (tmp_path / "fleet.yaml").write_text(fleet)
        (tmp_path / "jobs.csv").write_text(jobs)
        return cli("replay", "--fleet", "fleet.yaml", "--jobs", "jobs.csv", *options)

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("budgets", "placed"),
    [([], 10), (["rack=none"], 12), (["r2=2.1kW"], 11), (["rack=50%", "rack:r1=700"], 3), (["site=25%"], 3)],
)
def test_the_files_budgets_hold_unless_others_are_tried(replay, budgets, placed):
    (report,) = replay(*(f"--budget={each}" for each in budgets), "-o", "json").json()["reports"]
    assert report["sizes"] == [{"gpus": "1", "offered": 12, "placed": placed}]
    assert report["bookedWatts"] == 700 * placed
    assert report["refusals"] == ({"POWER_LIMIT": 12 - placed} if placed < 12 else {})


def test_policies_stand_side_by_side_and_in_the_plot(replay, tmp_path):
    options = "--budget", "rack=none", "--packing", "best-fit", "--packing", "spread", "--plot", "p.svg"
    rows = replay(*options, jobs=MIXED).rows()
    assert {"GPUs allocated at the end 91.67% 25.00%", "Jobs of 4 GPUs placed 100.0% of 2 0.0% of 2"} < set(rows)
    assert "Refused for GPUS_IN_USE 0 2" in rows
    best_fit, spread = ElementTree.parse(tmp_path / "p.svg").findall("{*}polyline")
    ends = [float(line.get("points").rpartition(",")[2]) for line in (best_fit, spread)]
    assert ends[0] < ends[1], "the higher line has the lesser y"


def test_inflation_draws_or_drops_jobs_and_a_seed_repeats(replay, tmp_path):
    def names(*options):
        replay(*options, "--decisions", "out.csv").rows()
        return [line.partition(",")[0] for line in (tmp_path / "out.csv").read_text().splitlines()[1:]]

    more = names("--inflate", "150%")
    assert (len(set(more)), sum("#" in name for name in more)) == (18, 6)
    assert names("--inflate", "50%") == more[:6] != names("--inflate", "50%", "--seed", "1")


def test_seeds_give_a_mean_and_its_deviation(replay):
    def allocated(*options):
        return replay("--inflate", "100%", *options, "-o", "json", jobs=MIXED).json()["reports"][0]["allocatedPercent"]

    each, both = [allocated("--seed", seed)["mean"] for seed in range(4)], allocated("--seeds", 4)
    assert both["mean"] == pytest.approx(sum(each) / 4)
    assert both["deviation"] > 0


def test_a_job_goes_to_its_pool_and_can_ask_for_mig(replay, tmp_path):
    jobs = HEADER + "".join(f"j{index},0,0,1,430,lab,3g.40gb\n" for index in range(3)) + "plain,0,0,4,1000\n"
    assert "FRAGMENTATION-AWARE AND SPREAD" in replay("--decisions", "out.csv", fleet=POOLS, jobs=jobs).out
    assert (tmp_path / "out.csv").read_text().split()[1:] == ["j0,a2,3", "j1,a2,3", "j2,,", "plain,a1,0|1|2|3"]


def test_on_its_own_clock_a_tighter_budget_makes_jobs_wait(replay, tmp_path):
    reports = [
        replay("--timed", "--budget", budget, "--plot", "p.svg", "-o", "json").json()["reports"][0]
        for budget in ("rack=none", "site=50%")
    ]
    assert [each["overall"]["longestWaitSeconds"] for each in reports] == [0, 94]
    assert "fair, fragmentation-aware" in (tmp_path / "p.svg").read_text()


def test_only_a_terminal_gets_a_progress_bar(replay, monkeypatch):
    assert replay().err == ""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "12/12" in replay().err


def test_what_it_cannot_count_is_said(replay):
    done = replay(fleet=FLEET.replace("H100-80GB", "T4") + "tenants: [{name: acme}]")
    assert "node b have no power_limit_watts" in done.err
    assert "does not apply the file's tenants" in done.err


@pytest.mark.parametrize(
    ("options", "files", "cause"),
    [
        ("--nodes 1x8", {}, "either --nodes or --fleet"),
        ("--budget 20kW", {}, "like rack:r01=20kW"),
        ("--budget rack:r9=1kW", {}, "no node is in"),
        ("--budget pdu=1kW", {}, "no node is in"),
        ("--budget rack=lots", {}, "not a number"),
        ("--budget rack=-5%", {}, "negative"),
        ("--inflate 2", {}, "like 130%"),
        ("--inflate 130% --timed", {}, "cannot go with --timed"),
        ("--inflate 130%", {"jobs": HEADER + "j,1,1,0,0"}, "a job that asks for one"),
        ("--seeds 101", {}, "--seeds"),
        ("--seeds 2 --decisions out.csv", {}, "one seed"),
        ("--plot p.png", {}, "end in .svg"),
        ("--plot missing/p.svg", {}, "there is no folder missing"),
        ("", {"fleet": "budgets: []"}, "has no nodes"),
        ("", {"fleet": POOLS.replace("spread", "tight")}, "best-fit"),
        ("", {"fleet": POOLS, "jobs": HEADER + "j,1,1,1,1000,labs"}, "line 2: pool is"),
        ("", {"jobs": HEADER + "j,1,1,1,1000,,huge"}, "line 2: mig_profile is"),
    ],
)
def test_bad_input_is_named(replay, options, files, cause):
    done = replay(*options.split(), **files)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
