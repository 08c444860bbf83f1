"""Alibaba's public GPU trace (the `openb_*` files) as a fleet file and as jobs."""

import csv
from pathlib import Path

from rackwise.v1.job_pb2 import SHARING_MODE_MPS, Job, Sharing


def _rows(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def fleet_document(nodes_csv) -> dict:
    """The content of a fleet file. The trace gives no GPU memory or power, so the fleet has none."""
    return {
        "nodes": [
            {
                "name": row["sn"],
                "gpus": int(row["gpu"]),
                "model": row["model"],
                "cpu_cores": int(row["cpu_milli"]) // 1000,
                "host_memory_mib": int(row["memory_mib"]),
            }
            for row in _rows(nodes_csv)
        ]
    }


def jobs(jobs_csv) -> list[Job]:
    """In file order. A job that asks for less than a whole card gets an MPS share of its compute."""
    return [_job(row) for row in _rows(jobs_csv)]


def _job(row):
    job = Job(
        id=row["name"],
        gpus=int(row["num_gpu"]),
        cpu_milli=int(row["cpu_milli"]),
        host_memory_mib=int(row["memory_mib"]),
    )
    if job.gpus:
        job.models.extend(sorted(set(row["gpu_spec"].split("|")) - {""}))
        if int(row["gpu_milli"]) < 1000:
            job.sharing.CopyFrom(Sharing(mode=SHARING_MODE_MPS, compute_milli=int(row["gpu_milli"])))
    return job
