"""Users who submit jobs, arrays, chains and services, and then go away."""

from itertools import count

from rackwise import job
from rackwise.v1 import submission_pb2 as pb
from tests.simulation.operators import TENANTS

SERVICE = "service"


class Submitters:
    def __init__(self, world):
        self._world, self._chance, self._numbers = world, world.chance("submitters"), count(1)
        self._batches = {tenant: [] for tenant in TENANTS}

    async def submit(self):
        chance, submission = self._chance, self._submission("batch")
        earlier = self._batches[submission.job.tenant]
        submission.retries, submission.no_requeue = chance.choice([0, 0, 2]), chance.random() < 0.1
        if chance.random() < 0.3:
            submission.array.last, submission.array.most_at_once = chance.randint(1, 4), chance.choice([0, 1, 2])
        if chance.random() < 0.2:
            submission.timeout.seconds = 20
        for name in chance.sample(earlier[-4:], min(len(earlier), chance.choice([0, 0, 1, 2]))):
            submission.after.add(name=name, after_any_end=chance.random() < 0.4)
        earlier.append(submission.job.id)
        if await self._call(submission) and chance.random() < 0.15:
            await self._stop_later(submission)

    async def serve(self):
        chance, submission = self._chance, self._submission(SERVICE)
        submission.service.replicas = chance.randint(1, 2)
        if not await self._call(submission):
            return
        await self._world.wait(chance.uniform(0, 15))
        if chance.random() < 0.5:
            await self._call(submission, update=True)
        else:
            named = {"tenant": submission.job.tenant, "name": submission.job.id}
            await self._world.network.call(pb.ScaleSubmissionRequest(**named, replicas=chance.randint(0, 3)))
        await self._stop_later(submission)

    def _submission(self, kind):
        chance = self._chance
        terms = chance.choice(
            [{}, {}, {"gpus": 2}, {"nodes": 2}, {"compute_milli": 300}, {"gpus": 0, "cpu_milli": 500}]
        )
        terms |= {"preemptible": chance.random() < 0.5, "priority": chance.choice([0, 0, 2]), "user": "ana"}
        asked = job(f"{kind}-{next(self._numbers)}", tenant=chance.choice(TENANTS), **terms)
        return pb.Submission(job=asked, replace_after=chance.choice([None, {"seconds": 5}]), backoff={"seconds": 1})

    async def _call(self, submission, *, update=False):
        request_id, workload = f"submit-{next(self._numbers)}", {"command": ["train"]}
        request = pb.SubmitRequest(submission=submission, workload=workload, request_id=request_id, update=update)
        return await self._world.network.call(request)

    async def _stop_later(self, submission):
        await self._world.wait(self._chance.uniform(0, 15))
        await self._world.network.call(pb.StopSubmissionRequest(tenant=submission.job.tenant, name=submission.job.id))
