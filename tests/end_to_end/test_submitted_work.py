"""A training job and a service, submitted to nodes that are processes of their own."""

import signal
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from rackwise import job
from rackwise.v1 import allocation_pb2 as states
from rackwise.v1 import submission_pb2 as pb
from tests.node.backends.nvml_double import Gpu
from tests.node.conftest import open_folder  # noqa: F401 - a fixture
from tests.node.gpu_host import GpuHost
from tests.node.workshop import USER
from tests.processes import eventually
from tests.programs import require_program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

SETTINGS = ("execute=commands", f"execute_user={USER}", "allow_gpu_proof=false", "scrub_memory=false")
SETTINGS += ("advertise_address=127.0.0.1", "monitor_seconds=2", "detect_seconds=60", "heartbeat_seconds=1")
FLAGS = [f"--set={each}" for each in SETTINGS]

TRAIN = """
import os, pathlib, time, torch, torch.distributed as group

group.init_process_group("gloo")
saved, is_first = pathlib.Path("checkpoint.pt"), os.environ["RACKWISE_ATTEMPT"] == "1"
step, total = torch.load(saved) if saved.exists() else (0, torch.zeros(1))
print("resumed at", step, flush=True)
while step < 10:
    part = torch.tensor([group.get_rank() + 1.0])
    group.all_reduce(part)
    step, total = step + 1, total + part
    if is_first and step == 4:
        if group.get_rank() == 0:
            torch.save((step, total), "draft.pt")
            os.replace("draft.pt", saved)
        time.sleep(300)
print("total", int(total))
group.destroy_process_group()  # Or a thread of Gloo's can abort the process as it exits.
"""
SERVE = """
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(os.environ["VERSION"].encode())

    def log_message(self, *_):
        pass

http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


@contextmanager
def fleet_of(folder, *racks):
    """A node in each rack. The first shares its process with the control plane."""
    with ExitStack() as stack:
        hosts = []
        for number, name in enumerate(racks):
            gpus = [Gpu(uuid=f"GPU-{number}0000000-0000-4000-8000-00000000000{slot}") for slot in range(2)]
            host = GpuHost(folder / name, gpus, name=name, server=hosts[0].address if hosts else None)
            hosts.append(stack.enter_context(host).start(*FLAGS, *["--set=silence_seconds=6"] * (not hosts)))
        client = hosts[0].client
        eventually(lambda: not hosts[0].refusal(job("everywhere", nodes=len(racks), gpus=2)))
        try:
            yield client, {host.name: host for host in hosts}
        finally:
            for name in {each.name for each in client.call(pb.ListJobsRequest()).jobs}:
                client.call(pb.StopSubmissionRequest(name=name, grace={}))
            eventually(lambda: not list(client.list_allocations()), 60)


def test_torchrun_on_two_nodes_is_preempted_resumes_from_its_checkpoint_and_finishes(tmp_path, open_folder):  # noqa: F811
    torchrun = require_program("torchrun")
    (open_folder / "train.py").write_text(TRAIN)
    workload = {"command": [torchrun, "train.py"], "working_directory": str(open_folder)}
    workload["environment"] = {"GLOO_SOCKET_IFNAME": "lo", "PET_LOCAL_ADDR": "127.0.0.1"}
    with fleet_of(tmp_path, "a", "b") as (client, _):

        def record():
            return client.call(pb.ListJobsRequest(name="train")).jobs[0]

        training = job("train", nodes=2, preemptible=True, grace=20)
        client.call(pb.SubmitRequest(submission={"job": training}, workload=workload))
        eventually(lambda: (open_folder / "checkpoint.pt").exists() or record().HasField("end_time"), 180, 0.5)
        urgent = job("urgent", nodes=2, gpus=2, priority=5)
        client.call(pb.SubmitRequest(submission={"job": urgent}, workload={"command": ["true"]}))
        eventually(lambda: record().HasField("end_time"), 180, 0.5)

        ended = record()
        kept = client.stream(pb.ReadKeptOutputRequest(allocation_id=ended.history[-1].allocation_id))
        outputs = [b"".join(chunk.data for chunk in each.shard.chunks).decode() for each in kept]
        assert [each.cause for each in ended.history] == [states.END_CAUSE_PREEMPTED, states.END_CAUSE_EXITED], outputs
        assert (ended.state, ended.failures) == (pb.JOB_STATE_SUCCEEDED, 0), outputs
        assert [("resumed at 4\n" in each, "total 30\n" in each) for each in outputs] == [(True, True)] * 2


class Balancer(threading.Thread):
    """A user's load balancer. It asks every endpoint that it was last told of, over and over, with no second try."""

    def __init__(self, client):
        super().__init__(daemon=True)
        self.versions, self.failures, self.stopping, self._client = set(), [], threading.Event(), client

    def endpoints(self):
        return list(self._client.call(pb.GetEndpointsRequest(name="llm")).endpoints)

    def run(self):
        opener = build_opener(ProxyHandler({}))
        while not self.stopping.wait(0.05):
            if len(endpoints := self.endpoints()) < 3:
                self.failures.append(f"only {len(endpoints)} were ready")
            for endpoint in endpoints:
                try:
                    with opener.open(f"http://{endpoint.address}/", timeout=20) as answer:
                        self.versions.add(answer.read().decode())
                except OSError as error:
                    self.failures.append(f"{endpoint.job_id}: {error}")


def test_a_service_answers_through_a_drain_and_an_update_and_is_whole_again_after_a_node_dies(tmp_path):
    if not Path("/usr/bin/python3").exists():
        pytest.skip("needs /usr/bin/python3, which a job's user can run")
    with fleet_of(tmp_path, "a", "b", "c") as (client, hosts):

        def submit(version):
            submission = pb.Submission(job=job("llm"), service={"replicas": 3, "readiness": {"http_path": "/"}})
            submission.replace_after.seconds = 1
            workload = {"command": ["/usr/bin/python3", "-c", SERVE], "environment": {"VERSION": version}}
            client.call(pb.SubmitRequest(submission=submission, workload=workload, update=True))

        def nodes_when_whole(version, but=""):
            def nodes():
                jobs = client.call(
                    pb.ListJobsRequest(name="llm", states=["JOB_STATE_WAITING", "JOB_STATE_RUNNING"])
                ).jobs
                found = sorted(each.history[-1].nodes[0] for each in jobs if each.ready and each.version == version)
                return len(jobs) == len(found) == 3 and but not in found and found

            return eventually(nodes, 90, 0.2)

        submit("old")
        assert nodes_when_whole(1) == ["a", "b", "c"]
        (balancer := Balancer(client)).start()
        hold = client.hold_domain("rack:b", drain=True).hold
        nodes_when_whole(1, but="b")
        client.unhold_domain("rack:b", hold_id=hold.id)
        submit("new")
        victim = nodes_when_whole(2)[-1]
        balancer.stopping.set()
        balancer.join()
        assert (balancer.versions, balancer.failures) == ({"old", "new"}, [])

        hosts[victim].process.stop(signal.SIGKILL)
        nodes_when_whole(2, but=victim)
        assert len(balancer.endpoints()) == 3
        hosts[victim].start(*FLAGS)
        # Its old copy is stopped, and only then is its card free.
        eventually(lambda: len(list(client.list_allocations())) == 3, 60)
