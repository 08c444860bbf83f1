"""`rackwise replay`, and the CSV files that it reads."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rackwise import InvalidArgumentError
from rackwise_cli.files.table import read_table
from rackwise_server.files.trace import read_jobs

NODES = "sn,cpu_milli,memory_mib,gpu,model\n007,8000,4096,2,T4\nbig,64000,65536,4,V100\n"
JOBS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos
half,1000,1024,1,500,T4,LS
other-half,1000,1024,1,500,T4,LS
four,1000,1024,4,1000,A10|V100,LS
too-many,1000,1024,2,1000,,LS
=cpu,32000,1024,0,0,,BE
"""
DECISIONS = "name,node,gpus\nhalf,007,0\nother-half,007,0\nfour,big,0|1|2|3\ntoo-many,,\n'=cpu,big,\n"


@pytest.fixture
def replay(cli, tmp_path):
    def run(*flags, nodes=NODES, jobs=JOBS, encoding="utf-8", decisions="out.csv"):
        (tmp_path / "nodes.csv").write_bytes(nodes.encode(encoding))
        (tmp_path / "jobs.csv").write_bytes(jobs.encode(encoding))
        files = ("--nodes", tmp_path / "nodes.csv", "--jobs", tmp_path / "jobs.csv")
        return cli("replay", *files, "--decisions", tmp_path / decisions, *flags)

    return run


def test_each_job_gets_a_decision_and_the_run_a_summary(replay, tmp_path):
    assert replay().rows()[0].startswith("Placed 4 of 5 jobs on 2 nodes")
    assert (tmp_path / "out.csv").read_text() == DECISIONS
    summary = {"nodes": 2, "gpus": 6, "jobs": 5, "placed": 4, "allocatedGpuMilli": 5000}
    assert summary.items() <= replay("-o", "json").json().items()


@pytest.mark.parametrize(
    ("saved", "encoding"),
    [
        pytest.param(lambda text: text.replace(",", ";").replace("\n", "\r\n"), "utf-8-sig", id="semicolons"),
        pytest.param(lambda text: text.replace(",", "\t"), "utf-16", id="tabs"),
        pytest.param(lambda text: f"Trace für März\n\n{text},,,\n\n", "cp1252", id="title and blank rows"),
        pytest.param(lambda text: text.replace("cpu_milli", "CPU Milli").replace(",", " , "), "utf-8", id="by hand"),
        pytest.param(lambda text: text.replace(",64000,", ",6.4000E+04,"), "utf-8", id="exponents"),
        pytest.param(lambda text: text.replace(",1000,", ',"1,000",'), "utf-8", id="grouped digits"),
    ],
)
def test_files_from_a_spreadsheet_give_the_same_decisions(replay, tmp_path, saved, encoding):
    assert replay(nodes=saved(NODES), jobs=saved(JOBS), encoding=encoding).status == 0
    assert (tmp_path / "out.csv").read_text() == DECISIONS


@pytest.mark.parametrize(
    ("given_files", "cause"),
    [
        ({"nodes": NODES.replace("gpu,", "cards,")}, "nodes.csv: has no header with the column gpu"),
        ({"nodes": NODES.replace("big", "007")}, "nodes.csv, line 3: there are two nodes named 007"),
        ({"nodes": NODES.replace(",2,", ",-2,")}, "nodes.csv, line 2: gpu is -2"),
        ({"nodes": NODES.replace("4096", "4,096")}, "line 2: has 6 cells"),
        ({"nodes": NODES.replace("4096", "4.096")}, "two ways"),
        ({"nodes": NODES.replace(",T4", "")}, "line 2: model is empty"),
        ({"nodes": NODES.replace("8000", "")}, "line 2: cpu_milli is empty"),
        ({"nodes": NODES.splitlines()[0]}, "no nodes"),
        ({"nodes": ""}, "no header"),
        ({"nodes": "PK\3\4\0"}, "not text"),
        ({"jobs": JOBS.replace(",500,", ",0,")}, "jobs.csv, line 2: gpu_milli is 0"),
        ({"jobs": JOBS.replace(",500,", ",1500,")}, "line 2: gpu_milli is 1500"),
        ({"jobs": JOBS.replace("four", '"four')}, "not valid CSV"),
        ({"decisions": "jobs.csv"}, "would overwrite"),
        ({"decisions": "missing/out.csv"}, "cannot write"),
        ({"decisions": "."}, "it is a folder"),
        ({"decisions": "x" * 300}, "cannot write"),
    ],
)
def test_a_wrong_file_is_named_and_nothing_is_written(replay, tmp_path, given_files, cause):
    done = replay(**given_files)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
    assert not (tmp_path / "out.csv").exists()


def test_the_plot_does_not_overwrite_the_decisions(replay, tmp_path):
    done = replay("--plot", tmp_path / "out.svg", decisions="out.svg")
    assert done.status == 2
    assert "--plot would overwrite --decisions" in done.err


CELLS = st.text("ab0,;|\t\n\"' é训", min_size=1, max_size=6).filter(lambda text: text == text.strip())


@settings(max_examples=60)
@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t|"), st.sampled_from([0, csv.QUOTE_ALL]))
def test_what_a_csv_library_writes_is_read_back(tmp_path_factory, rows, delimiter, quoting):
    text, path = io.StringIO(), tmp_path_factory.getbasetemp() / "written.csv"
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("a", "b"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert [(row.text("a"), row.text("b")) for row in read_table(path, ["a", "b"])] == rows


@given(st.integers(0, len(JOBS)), st.integers(0, 12), st.text(',;"\n\r\t -.0a\0', max_size=3))
def test_a_damaged_list_gives_jobs_or_an_error_that_names_the_file(tmp_path_factory, start, length, typed):
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_bytes((JOBS[:start] + typed + JOBS[start + length :]).encode())
    try:
        outcome = read_jobs(path)
    except InvalidArgumentError as error:
        outcome = "damaged.csv" in error.message
    assert outcome
