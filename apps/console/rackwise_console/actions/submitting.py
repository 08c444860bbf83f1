"""Submits a job from the form, anew or as a copy of an earlier one, or only asks whether it would fit."""

import re
import secrets
from pathlib import PurePosixPath

from rackwise import AlreadyExistsError, AsyncClient, InvalidArgumentError, NotFoundError, Workload
from rackwise.errors import invalid_field
from rackwise.facts.annotations import SUBMISSIONS_LABEL
from rackwise.shard_watts import own_watts
from rackwise.v1 import submission_pb2 as pb
from rackwise.v1.scheduler_pb2 import ExplainRequest
from rackwise_console.actions import job_form
from rackwise_console.plain import Json, plain

_STEM_CHARS = 24
_SHARDS_NAMED = 8
_ADDED_TO_A_SELECTOR = re.compile(rf"(^|,){re.escape(SUBMISSIONS_LABEL)}=\w+$")


async def fit(client: AsyncClient, content: Json) -> Json:
    job_form.apply(request := pb.SubmitRequest(), _texts(content) | {"name": "would-this-fit"})
    found = await client.call(ExplainRequest(job=request.submission.job))
    shards = found.allocation.shards
    return plain(found, "reason", "message", "explanation") | {
        "shards": [plain(each, "node", "devices") for each in shards[:_SHARDS_NAMED]],
        "nodes": len(shards),
        "watts": sum(map(own_watts, shards)),
    }


async def draft(client: AsyncClient, content: Json) -> Json:
    """The form's texts for a copy of the submission `like`."""
    request = await _copy(client, _text(content, "like"))
    return {"texts": job_form.texts_of(request), "has_script": bool(request.workload.script)}


async def submit(client: AsyncClient, content: Json) -> Json:
    """With `like`, the texts are only those that were changed, and all else is as that submission had it."""
    like, changed = _text(content, "like"), _texts(content)
    request = await _copy(client, like) if like else pb.SubmitRequest()
    job, workload, script_word = request.submission.job, request.workload, _script_word(request.workload)
    job_form.apply(request, changed)
    if not (workload.command or workload.image):
        raise invalid_field("command", "is empty, and no image is given")
    if request.submission.HasField("service") and (request.submission.HasField("array") or request.submission.retries):
        wrong = "array" if request.submission.HasField("array") else "retries"
        raise invalid_field(wrong, "must be empty for a service, whose replicas always start again")
    if workload.image or _script_word(workload) != script_word:
        workload.script, workload.script_position = b"", 0
    # The scheduler works it out again from the timeout, and from whether an image must be fetched.
    if "timeout" in changed or ("image" in changed and request.submission.HasField("timeout")):
        job.ClearField("max_duration")
    job.id, request.request_id = (
        job.id or _new_name(workload, _text(content, "request_id")),
        _text(content, "request_id"),
    )
    try:
        return plain((await client.call(request)).submission, "id", "job", "state", "counts", "service", "message")
    except AlreadyExistsError:
        raise invalid_field("name", "is that of a job which has not ended. Stop that one, or choose another") from None
    except NotFoundError as error:
        if not (request.submission.after and "no submission named" in error.message):
            raise
        raise InvalidArgumentError(error.message, metadata={"field": "after"}) from None


async def _copy(client: AsyncClient, submission_id: str) -> pb.SubmitRequest:
    """Without what the scheduler added to the original, since it adds that again."""
    stored = (await client.call(pb.GetSubmissionRequest(name=submission_id))).submission
    workload = (await client.call(pb.ReadWorkloadRequest(name=submission_id))).workload
    job = stored.job
    job.selector = _ADDED_TO_A_SELECTOR.sub("", job.selector)
    if stored.HasField("service") and job.spread_group == job.id:
        job.spread_group = ""
    return pb.SubmitRequest(submission=stored, workload=workload)


def _script_word(workload: Workload) -> list[str]:
    return workload.command[workload.script_position : workload.script_position + 1]


def _new_name(workload: Workload, request_id: str) -> str:
    """A repeated request gets the same name, and so stores nothing twice."""
    program = workload.image.rpartition("/")[2].partition(":")[0] or "".join(_script_word(workload))
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", PurePosixPath(program).stem)[:_STEM_CHARS].strip("-")
    return f"{stem or 'job'}-{request_id[:8] or secrets.token_hex(4)}"


def _text(content: Json, name: str) -> str:
    if not isinstance(text := content.get(name, ""), str) or text != text.encode(errors="replace").decode():
        raise invalid_field(name, "must be text")
    return text


def _texts(content: Json) -> dict[str, str]:
    if not isinstance(texts := content.get("texts"), dict):
        raise invalid_field("texts", "must be a JSON object")
    return {name: _text(texts, name).strip() for name in texts}
