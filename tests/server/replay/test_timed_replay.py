import csv

import pytest

from rackwise_server.files.trace import read_timed_jobs
from tests.public_data import public_data

TRACE = """vc,submit_s,duration_s,num_gpu
a,10,100,8
a,0,100,4
b,20,80,4
b,30,200,1
b,40,10,99
"""


@pytest.fixture
def replay(cli, tmp_path):
    def run(*options, trace=TRACE):
        (tmp_path / "jobs.csv").write_text(trace)
        return cli("replay", "--nodes", "1x8", "--jobs", tmp_path / "jobs.csv", "--timed", *options)

    return run


@pytest.mark.parametrize(
    ("options", "starts"), [((), [100, 0, 20, 200]), (("--queue-order", "fcfs"), [100, 0, 200, 200])]
)
def test_a_job_backfills_only_if_it_ends_in_time(replay, tmp_path, options, starts):
    replay("--decisions", tmp_path / "out.csv", *options, trace=TRACE.replace("b,", "a,")).rows()
    with (tmp_path / "out.csv").open() as file:
        assert [row["start_s"] for row in csv.DictReader(file)] == [*map(str, starts), ""]


def test_the_report_has_utilisation_waits_by_size_and_shares(replay):
    (report,) = replay("--queue-order", "fcfs", "-o", "json").json()["reports"]
    assert (report["refused"], report["spanSeconds"], report["utilizationPercent"]) == (1, 400, 53.75)
    assert [(size["name"], size["meanWaitSeconds"]) for size in report["sizes"]] == [("1", 170), ("4", 90), ("8", 90)]
    assert [round(tenant["sharePercent"]) for tenant in report["tenants"]] == [70, 30]
    assert "1 could never fit" in replay().out


def test_without_a_max_duration_nothing_backfills(replay):
    trace = "\n".join(TRACE.replace("b,", "a,").splitlines()[:4])
    waits = [
        replay(*options, "-o", "json", trace=trace).json()["reports"][0]["overall"]
        for options in ((), ("--open-ended",))
    ]
    assert [each["longestWaitSeconds"] for each in waits] == [90, 180]


@pytest.mark.parametrize(
    ("trace", "problem"),
    [
        ("num_gpu\n1\n", "submit_s is missing"),
        ("num_gpu,creation_time,deletion_time\n1,5,4\n", "before creation_time"),
        (TRACE + "Total,100,490,116\n", "row of totals"),
    ],
)
def test_a_trace_without_a_clock_says_so(replay, trace, problem):
    wrong = replay(trace=trace)
    assert (wrong.status, problem in wrong.err) == (2, True)


@pytest.mark.slow
def test_on_the_philly_trace_the_queue_beats_first_come_first_served(cli):
    options = ("--nodes", "71x8", "--timed", "--queue-order", "fcfs", "--queue-order", "fair", "-o", "json")
    plain, fair = cli("replay", "--jobs", public_data("traces/philly_4vc.csv"), *options).json()["reports"]
    assert fair["overall"]["jobs"] == plain["overall"]["jobs"] == 10_879
    assert fair["utilizationPercent"] >= plain["utilizationPercent"]
    for wait, most in (("medianWaitSeconds", 0.05), ("meanWaitSeconds", 0.4), ("longestWaitSeconds", 1.3)):
        assert fair["overall"][wait] <= most * plain["overall"][wait]


@pytest.mark.parametrize(
    "trace",
    [
        "creation_time,deletion_time,num_gpu\n,475.00000000000006,8\n100.0,,8\n1.2e2,599.500,0\n",
        "submit_s;duration_s;num_gpu\n;375,0000001;8\n100;NaN;8\n120;480;0\n",
    ],
    ids=["alibaba", "philly"],
)
def test_times_are_rounded_and_a_blank_one_is_the_traces_start_or_end(tmp_path, trace):
    (path := tmp_path / "jobs.csv").write_text(trace)
    jobs = read_timed_jobs(path, 8, bounded=True)
    assert [(job.submit_seconds, job.run_seconds) for job in jobs] == [(100, 375), (100, 500), (120, 480)]
