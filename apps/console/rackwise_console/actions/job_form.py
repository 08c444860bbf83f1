"""The texts of the job form, and the request that they stand for. A field that is not given keeps its value."""

import shlex
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, NamedTuple, TypeVar

from google.protobuf.message import Message

from rackwise import units
from rackwise.errors import invalid_field
from rackwise.facts.arrays import read_array
from rackwise.facts.names import quoted
from rackwise.v1 import job_pb2
from rackwise.v1.submission_pb2 import ArrayRange, Submission, SubmitRequest
from rackwise_console.actions.shell_words import join_variables, split_command, split_variables

T = TypeVar("T")
Texts = Mapping[str, str]

_WHOLE_MILLI = 1000


class _Kind(NamedTuple):
    """How one sort of value is typed, and shown again."""

    read: Callable[[str], Any]
    show: Callable[[Any], str]


def _amount(of: units.Units, show: Callable[[int], str] = str) -> _Kind:
    return _Kind(lambda text: units.parse_whole(text, of), lambda amount: show(amount) if amount else "")


def _signed(text: str) -> int:
    amount = units.parse_whole(text.removeprefix("-"), units.COUNT)
    return -amount if text.startswith("-") else amount


def _duration(text: str) -> dict[str, int]:
    seconds, nanos = divmod(round(units.parse_duration(text) * 10**9), 10**9)
    return {"seconds": seconds, "nanos": nanos}


def _array(text: str) -> ArrayRange:
    array = read_array(text)
    return ArrayRange(first=array.indexes[0], last=array.indexes[-1], most_at_once=array.most_at_once)


_TEXT, _COUNT = _Kind(str, str), _amount(units.COUNT)
_TICK = _Kind(bool, lambda is_set: "on" * bool(is_set))
_LIST = _Kind(lambda text: [each.strip() for each in text.split(",") if each.strip()], ", ".join)
_SIZE = _amount(units.MIB, lambda mib: f"{mib} MiB" if mib % 1024 else f"{mib // 1024} GiB")
_DURATION = _Kind(_duration, lambda span: units.format_duration(span.ToNanoseconds() / 10**9))
_JOB, _SHARING = "submission.job", "submission.job.sharing"
_FIELDS = {
    "name": (f"{_JOB}.id", _TEXT),
    "nodes": (f"{_JOB}.nodes", _COUNT),
    "models": (f"{_JOB}.models", _LIST),
    "pool": (f"{_JOB}.pool", _TEXT),
    "tenant": (f"{_JOB}.tenant", _TEXT),
    "min_memory": (f"{_JOB}.min_memory_mib", _SIZE),
    "power": (f"{_JOB}.power_watts", _amount(units.WATTS, "{} W".format)),
    "cores": (f"{_JOB}.cpu_milli", _amount(units.MILLI_CORES, units.format_gpus)),
    "host_memory": (f"{_JOB}.host_memory_mib", _SIZE),
    "selector": (f"{_JOB}.selector", _TEXT),
    "keep_within": (f"{_JOB}.keep_within", _TEXT),
    "prefer_within": (f"{_JOB}.prefer_within", _LIST),
    "segment_nodes": (f"{_JOB}.segment_nodes", _COUNT),
    "segment_within": (f"{_JOB}.segment_within", _TEXT),
    "priority": (f"{_JOB}.priority", _Kind(_signed, _COUNT.show)),
    "grace": (f"{_JOB}.grace", _DURATION),
    "preemptible": (f"{_JOB}.preemptible", _TICK),
    "external": (f"{_JOB}.external", _TICK),
    "batch": (
        f"{_JOB}.workload_class",
        _Kind(lambda _: job_pb2.WORKLOAD_CLASS_BATCH, lambda given: "on" * (given == job_pb2.WORKLOAD_CLASS_BATCH)),
    ),
    "timeout": ("submission.timeout", _DURATION),
    "retries": ("submission.retries", _COUNT),
    "array": (
        "submission.array",
        _Kind(_array, lambda each: f"{each.first}-{each.last}" + f"%{each.most_at_once}" * bool(each.most_at_once)),
    ),
    "command": ("workload.command", _Kind(split_command, shlex.join)),
    "image": ("workload.image", _TEXT),
    "environment": ("workload.environment", _Kind(split_variables, join_variables)),
    "directory": ("workload.working_directory", _TEXT),
    "output": ("workload.output_path", _TEXT),
}
_SHARE_FIELDS = {
    "profile": (f"{_SHARING}.mig_profile", _TEXT),
    "compute": (f"{_SHARING}.compute_milli", _amount(units.MILLI_GPUS, lambda milli: f"{milli / 10:g}%")),
    "memory": (f"{_SHARING}.memory_mib", _SIZE),
    "slice": (f"{_SHARING}.time_slice_ms", _amount(units.MILLISECONDS, "{} ms".format)),
}
_SERVICE_FIELDS = {
    "replicas": ("submission.service.replicas", _Kind(_COUNT.read, str)),
    "port": ("submission.service.readiness.port", _COUNT),
    "ready_path": ("submission.service.readiness.http_path", _TEXT),
}
# Each kind of share has a mode, and the fields that the form shows for it.
_SHARES = {
    "whole": (job_pb2.SHARING_MODE_EXCLUSIVE, ()),
    "mig": (job_pb2.SHARING_MODE_MIG, ("profile", "memory")),
    "mps": (job_pb2.SHARING_MODE_MPS, ("compute", "memory")),
    "slice": (job_pb2.SHARING_MODE_TIME_SLICE, ("slice", "memory")),
    "virtual": (job_pb2.SHARING_MODE_UNSPECIFIED, ("memory",)),
}
_AFTER = {"after": False, "after_any": True}


def texts_of(request: SubmitRequest) -> dict[str, str]:
    submission, job = request.submission, request.submission.job
    fields = _FIELDS | _SHARE_FIELDS | _SERVICE_FIELDS
    texts = {name: _shown(request, path, kind) for name, (path, kind) in fields.items()}
    share = next((word for word, (mode, _) in _SHARES.items() if mode and mode == job.sharing.mode), "whole")
    for name, after_any_end in _AFTER.items():
        texts[name] = ", ".join(each.name for each in submission.after if each.after_any_end == after_any_end)
    return texts | {
        "gpus": "" if job.requests else str(job.gpus),
        "share": "virtual" if job.sharing.virtual_gpu else share,
        "replicas": texts["replicas"] * submission.HasField("service"),
        "timeout": texts["timeout"] or _shown(request, f"{_JOB}.max_duration", _DURATION),
    }


def apply(request: SubmitRequest, changed: Texts) -> None:
    texts = texts_of(request) | dict(changed)
    for name in _FIELDS.keys() & changed.keys():
        _set(request, name, *_FIELDS[name], changed[name])
    if changed.keys() & {"gpus", "share", *_SHARE_FIELDS}:
        _set_cards(request, texts)
    if changed.keys() & _SERVICE_FIELDS.keys():
        _set_service(request, texts, changed)
    if changed.keys() & _AFTER.keys():
        _set_dependencies(request.submission, texts)


def _set_cards(request: SubmitRequest, texts: dict[str, str]) -> None:
    job = request.submission.job
    if not texts["gpus"]:
        raise invalid_field("gpus", "is empty. Write 0 for a job that needs none")
    count, part = divmod(
        _read("gpus", lambda text: units.parse_whole(text, units.MILLI_GPUS), texts["gpus"]), _WHOLE_MILLI
    )
    if texts["share"] not in _SHARES:
        raise invalid_field("share", f"must be one of {', '.join(_SHARES)}")
    if part:
        if count:
            raise invalid_field(
                "gpus", f"is {quoted(texts['gpus'])}, but must be a whole number, or a part of one card"
            )
        if texts["share"] != "whole":
            raise invalid_field("gpus", "counts the shares, so it must be a whole number")
        count, texts = 1, texts | {"share": "mps", "compute": f"{part}m", "memory": ""}
    if texts["share"] == "mig" and not (texts["profile"] or texts["memory"]):
        texts["profile"] = "small"
    _set(request, "gpus", f"{_JOB}.gpus", _COUNT, str(count))
    job.sharing.mode, offered = _SHARES[texts["share"]]
    job.sharing.virtual_gpu = texts["share"] == "virtual"
    for name, (path, kind) in _SHARE_FIELDS.items():
        _set(request, name, path, kind, texts[name] if name in offered else "")
    if texts["share"] == "whole":
        job.ClearField("sharing")


def _set_service(request: SubmitRequest, texts: Texts, changed: Texts) -> None:
    if not texts["replicas"]:
        if wrong := next((name for name in _SERVICE_FIELDS if texts[name]), None):
            raise invalid_field(wrong, "is for a service, so give it replicas")
        request.submission.ClearField("service")
        return
    for name in _SERVICE_FIELDS.keys() & changed.keys():
        _set(request, name, *_SERVICE_FIELDS[name], texts[name])
    if changed.keys() & {"port", "ready_path"} and not (texts["port"] or texts["ready_path"]):
        request.submission.service.ClearField("readiness")


def _set_dependencies(submission: Submission, texts: Texts) -> None:
    del submission.after[:]
    for name, after_any_end in _AFTER.items():
        for earlier in _LIST.read(texts[name]):
            submission.after.add(name=earlier, after_any_end=after_any_end)


def _holder(request: SubmitRequest, path: str) -> tuple[Message, str]:
    *parents, field = path.split(".")
    return reduce(getattr, parents, request), field


def _shown(request: SubmitRequest, path: str, kind: _Kind) -> str:
    holder, field = _holder(request, path)
    is_absent = holder.DESCRIPTOR.fields_by_name[field].has_presence and not holder.HasField(field)
    return "" if is_absent else kind.show(getattr(holder, field))


def _set(request: SubmitRequest, name: str, path: str, kind: _Kind, text: str) -> None:
    holder, field = _holder(request, path)
    holder.ClearField(field)
    if text:
        value = _read(name, kind.read, text)
        try:
            holder.MergeFrom(type(holder)(**{field: value}))
        except (ValueError, OverflowError):
            raise invalid_field(name, f"is {quoted(text)}, which is too large") from None


def _read(name: str, read: Callable[[str], T], text: str) -> T:
    try:
        return read(text)
    except ValueError as error:
        raise invalid_field(name, str(error)) from None
