"""Submitted jobs that really run. Each writes its start and its end to one file, which is then judged."""

import asyncio
from collections import Counter
from itertools import count

from rackwise import job
from rackwise.v1 import submission_pb2 as pb
from tests.processes import eventually

MOST_LIVE = 4
# The first attempt of a flaky job fails.
_SCRIPT = """
say() { echo "$1 $RACKWISE_JOB_NAME $RACKWISE_JOB_ID $RACKWISE_ATTEMPT $NODE_RANK" >> story; }
say start; sleep 0.5; [ "$FLAKY$RACKWISE_ATTEMPT" != yes1 ] && say end
"""


class Submitter:
    def __init__(self, folder, chance):
        self.stored, self._folder, self._chance, self._numbers = [], folder, chance, count()
        self._is_open, self._is_submitting = True, False
        folder.chmod(0o777)
        (folder / "story").touch()
        (folder / "story").chmod(0o666)

    async def submit(self, client, answered):
        await asyncio.sleep(2)
        self._is_submitting = self._is_open
        if self._is_submitting:
            await self._submit(client, answered)
        self._is_submitting = False

    async def _submit(self, client, answered):
        chance, name = self._chance, f"submitted-{next(self._numbers)}"
        if len({each.name for each in (await answered(lambda: client.call(pb.ListJobsRequest()))).jobs}) >= MOST_LIVE:
            return
        shape = chance.choice([{}, {"nodes": 2}, {"gpus": 0, "cpu_milli": 100}])
        submission, is_flaky = pb.Submission(job=job(name, **shape)), chance.random() < 0.3
        submission.retries = int(is_flaky)
        if chance.random() < 0.3:
            submission.array.last, submission.array.most_at_once = 2, 2
        if self.stored and chance.random() < 0.5:
            submission.after.add(name=self.stored[-1].job.id)
        workload = {"command": ["sh", "-c", _SCRIPT], "working_directory": str(self._folder)}
        workload["environment"] = {"FLAKY": "yes" if is_flaky else "no"}
        request = pb.SubmitRequest(submission=submission, workload=workload, request_id=name)
        self.stored.append((await answered(lambda: client.call(request))).submission)

    def live(self, client):
        return client.call(pb.ListJobsRequest()).jobs

    def wait_for_all(self, client):
        """While the other callers still come and go, since what they hold at the end may leave no watts."""
        self._is_open = False
        eventually(lambda: not (self._is_submitting or self.live(client)), 120, 0.5)

    def story(self):
        return [tuple(line.split()) for line in (self._folder / "story").read_text().splitlines()]

    def judge(self, history, story):
        newest = {each.submission.id: each.submission for each in history.submissions}
        yield from (f"{' '.join(line)} happened twice" for line, times in Counter(story).items() if times > 1)
        if len(newest) != len(self.stored):
            yield f"{len(self.stored)} submissions were acknowledged, and {len(newest)} stored"
        for submission in self.stored:
            name, stored = submission.job.id, newest.get(submission.id, pb.Submission())
            if stored.state != pb.JOB_STATE_SUCCEEDED:
                yield f"{name} did not run to its end: {pb.JobState.Name(stored.state)} {stored.message}"
                continue
            ended = {(line[2], line[4]) for line in story if line[:2] == ("end", name)}
            if len(ended) != (submission.array.last + 1) * max(submission.job.nodes, 1):
                yield f"{name} is said to have succeeded, and only {len(ended)} of its shards reached their end"
            first = next((place for place, line in enumerate(story) if line[1] == name), 0)
            for earlier in submission.after:
                if any(line[1] == earlier.name for line in story[first:]):
                    yield f"{name} started before {earlier.name} had ended"
