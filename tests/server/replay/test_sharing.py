"""`rackwise replay --curves`, on curves that are simple enough to work out by hand."""

import json

import pytest

from rackwise import InvalidArgumentError
from rackwise_server.files.curves import read_curves
from tests.processes import run_rackwise

CURVES = "workload,gpu_power_cap,throughput\nsoft,100,2\nsoft,200,8\nsoft,400,10\n"
NODES = {"name": "n", "count": 2, "gpus": 8, "model": "A100-80GB", "labels": {"rack": "r"}}


def replay(folder, *flags, nodes=None):
    (folder / "curves.csv").write_text(CURVES)
    (folder / "fleet.yaml").write_text(json.dumps({"nodes": [nodes or NODES | {"min_power_limit_watts": 100}]}))
    return run_rackwise("replay", "--fleet", folder / "fleet.yaml", "--curves", folder / "curves.csv", *flags)


def test_it_says_what_sharing_and_more_servers_would_give(tmp_path):
    done = replay(tmp_path, "--budget", "rack=75%", "--more-servers", "50%", "-o", "json")
    found = [(each["gpusInUse"], each["jobSpeed"], each["workRatio"]) for each in json.loads(done.stdout)["reports"]]
    assert found == [(8, 1.0, 1.0), (16, 0.9, 1.8), (24, 0.8, 2.4)]


@pytest.mark.parametrize(
    ("flags", "nodes", "words"),
    [
        ((), None, "needs a power budget"),
        (("--budget", "rack=60%"), NODES, "min_power_limit_watts"),
        (("--budget", "rack=60%", "--timed"), None, "makes its own jobs"),
    ],
)
def test_what_it_cannot_try_is_bad_input(tmp_path, flags, nodes, words):
    done = replay(tmp_path, *flags, nodes=nodes)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_whole_jobs_draw_is_not_taken_for_one_cards(tmp_path):
    (path := tmp_path / "curves.csv").write_text("workload,gpu_power_cap,throughput,power_per_gpu\nx,200,1,780\n")
    with pytest.raises(InvalidArgumentError, match="line 2: power_per_gpu is 780 W under a cap of 200 W"):
        read_curves(path)


def test_a_spreadsheets_file_reads_like_a_clean_one(tmp_path):
    rows = "Sweep\r\nWorkload;GPU power cap;Throughput;Power per GPU\r\nx;400;1,0;380,5\r\n\r\nx;200;7,5e-1;\r\n"
    (path := tmp_path / "curves.csv").write_text(rows, encoding="utf-8-sig")
    [curve] = read_curves(path)
    assert (curve.limits, curve.speeds, curve.draws) == ((0.5, 1), (0.75, 1), (0.5, 380.5 / 400))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("", "no curves"),
        ("x,400,1\n", "only one cap"),
        ("x,400,1\nx,400,2\n", "two rows for 400 W"),
        ("x,200,1\nx,400,0\n", "no throughput at its highest cap"),
        ("x,200,3\nx,400,2\n", "more throughput at 200 W than at 400 W"),
        ("x,200,fast\n", "throughput"),
        ("x,200,-1\n", "throughput"),
        ("x,0,1\n", "gpu_power_cap is 0"),
    ],
)
def test_a_bad_curve_is_named(tmp_path, rows, words):
    (path := tmp_path / "curves.csv").write_text(f"workload,gpu_power_cap,throughput\n{rows}")
    with pytest.raises(InvalidArgumentError, match=words):
        read_curves(path)
