"""Submitted jobs beside the real Slurm: one node of eight slots each, one after the other, without authentication.

Every job adds the time to a file. Slurm is asked with `sbatch`, and Rackwise with its Python SDK.
"""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.setting import describe_machine, memory_mb, met, only_option, simulated, skip
from benchmarks.slurm import EAGER, PROGRAMS, slurm
from rackwise import Client, job
from rackwise.v1 import submission_pb2 as pb
from tests.node.workshop import USER
from tests.processes import eventually

SLOTS, IDLE_ROUNDS, LARGE_ARRAY = 8, 9, 100_000
TARGET_SECONDS, TARGET_MB = 1.0, 20.0

_SCRIPT = "date +%s.%N >> times"


class Speed(NamedTuple):
    jobs_per_second: float
    idle_start_seconds: float

    def __str__(self) -> str:
        return f"{self.jobs_per_second:.1f} jobs a second, and an idle start takes {self.idle_start_seconds:.3f} s."


def _measure(folder: Path, jobs: int, submit: Callable[[int], object], is_idle: Callable[[], bool]) -> Speed:
    def run(count: int) -> float:
        """From the submission until the last job's only act."""
        (times := folder / "times").write_text("")
        times.chmod(0o666)
        began = time.time()
        submit(count)
        eventually(lambda: times.read_text().count("\n") == count, 60 + count, 0.1)
        eventually(is_idle, 60, 0.2)
        return max(map(float, times.read_text().split())) - began

    idle_seconds = []
    for number in range(IDLE_ROUNDS):
        time.sleep(1 + number / IDLE_ROUNDS)  # So that the rounds meet every phase of a periodic scheduler.
        idle_seconds.append(run(1))
    return Speed(jobs / run(jobs), median(idle_seconds))


def _of_slurm(jobs: int, scheduler_parameters: str) -> Speed:
    with TemporaryDirectory() as name, slurm(Path(name), SLOTS, scheduler_parameters) as cluster:
        return _measure(
            cluster.folder,
            jobs,
            lambda count: cluster.run("sbatch", f"--array=1-{count}", "--output=/dev/null", f"--wrap={_SCRIPT}"),
            lambda: not cluster.run("squeue", "--noheader"),
        )


def _of_rackwise(jobs: int) -> tuple[Speed, float, float]:
    """Also the seconds and the megabytes that a large array takes."""

    def submit(count: int) -> None:
        submission = pb.Submission(job=job("trivial"), array=pb.ArrayRange(first=1, last=count))
        request = pb.SubmitRequest(submission=submission)
        request.workload.command[:], request.workload.working_directory = ["sh", "-c", _SCRIPT], name
        client.call(request)

    def is_idle() -> bool:
        return not client.get_stats().allocations and not client.call(pb.ListJobsRequest()).jobs

    fleet = {"nodes": [{"name": "n", "gpus": SLOTS, "model": "H100-80GB"}]}
    flags = ("--insecure", "--set=execute=commands", f"--set=execute_user={USER}")
    with TemporaryDirectory() as name, simulated(fleet, *flags) as (server, _), Client(server.address) as client:
        Path(name).chmod(0o777)
        speed = _measure(Path(name), jobs, submit, is_idle)
        before_mb, began = memory_mb(server), time.monotonic()
        submit(LARGE_ARRAY)
        seconds = time.monotonic() - began
        time.sleep(3)
        added_mb = memory_mb(server) - before_mb
        client.call(pb.StopSubmissionRequest(name="trivial"))
        eventually(is_idle)
    return speed, seconds, added_mb


def main() -> None:
    jobs = only_option(__doc__, "--jobs", 1000)
    if not all(map(shutil.which, PROGRAMS)):
        skip("Slurm: Debian's slurmctld, slurmd and slurm-client")
    print(f"{jobs} jobs on {SLOTS} slots, and the median of {IDLE_ROUNDS} idle starts. {describe_machine()}")
    own, seconds, added_mb = _of_rackwise(jobs)
    print(f"Rackwise: {own}")
    for label, parameters in ((f"Slurm with {EAGER}", EAGER), ("Slurm", "")):
        peer = _of_slurm(jobs, parameters)
        rate, start = own.jobs_per_second / peer.jobs_per_second, own.idle_start_seconds / peer.idle_start_seconds
        print(f"{label}: {peer}")
        print(f"  Rackwise's rate is {rate:.2f} times that. Target at least 1: {met(rate >= 1)}.")
        print(f"  Its idle start is {start:.2f} times that. Target at most 0.5: {met(start <= 0.5)}.")
    print(f"An array of {LARGE_ARRAY:,} is accepted in {seconds:.3f} s: {met(seconds < TARGET_SECONDS)}.")
    print(f"It adds {added_mb:.1f} MB. Target under {TARGET_MB:.0f}: {met(added_mb < TARGET_MB)}.")


if __name__ == "__main__":
    main()
