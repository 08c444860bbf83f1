"""Private. How the fields that a call gives change a stored resource. An omitted field keeps its value."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from rackwise.errors import invalid_field
from rackwise.facts.names import check_count, nearest, quoted
from rackwise.v1.patch_pb2 import FieldReset

M = TypeVar("M", bound=Message)
Path = Sequence[str]

MAX_RESETS = 100_000


def paths_by_name(resets: Sequence[FieldReset], kind: Descriptor, names: Collection[str]) -> dict[str, list[Path]]:
    """Raises unless each reset is of a field that exists, in one of the named resources."""
    check_count("resets", resets, MAX_RESETS)
    paths: dict[str, list[Path]] = {}
    for index, reset in enumerate(resets):
        if reset.name not in names:
            raise invalid_field(f"resets[{index}].name", f"is {quoted(reset.name)}, which the call does not set")
        _check_path(f"resets[{index}].path", kind, reset.path)
        paths.setdefault(reset.name, []).append(tuple(reset.path))
    return paths


def patched(stored: M | None, given: M, resets: Iterable[Path] = ()) -> M:
    """Messages merge by field, maps by key, and lists of named messages by name. Any other list is replaced."""
    result = type(given)()
    if stored is not None:
        result.CopyFrom(stored)
    for path in resets:
        _reset(result, path)
    _merge(result, given)
    return result


def patches_between(changes: Iterable[tuple[M, M]]) -> tuple[list[M], list[FieldReset]]:
    """What to send so that each resource changes from before to after, and another caller's other changes stay."""
    given: list[M] = []
    resets: list[FieldReset] = []
    for before, after in changes:
        kind: Any = type(after)
        patch = kind(name=after.name)  # type: ignore[attr-defined]
        resets += [FieldReset(name=patch.name, path=path) for path in _differences(before, after, patch)]
        given.append(patch)
    return given, resets


def only_fields(message: M, names: Collection[str]) -> M:
    return type(message)(**{field.name: value for field, value in message.ListFields() if field.name in names})


def is_map(field: FieldDescriptor) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def has_parts(field: FieldDescriptor) -> bool:
    """A Duration, for one, is a single value."""
    return bool(field.message_type and field.message_type.file.package != "google.protobuf")


def _check_path(where: str, kind: Descriptor, path: Path) -> None:
    if not path:
        return
    if (field := kind.fields_by_name.get(path[0])) is None or path[0] == "name":
        known = set(kind.fields_by_name) - {"name"}
        raise invalid_field(where, f"has {quoted(path[0])}, which cannot be reset{nearest(path[0], known)}")
    rest = path[2:] if field.is_repeated and field.message_type else path[1:]
    if rest and (is_map(field) or not has_parts(field)):
        raise invalid_field(where, f"goes on after {field.name}, which has no such part")
    if rest and field.message_type:
        _check_path(where, field.message_type, rest)


def _reset(message: Any, path: Path) -> None:
    if not path:
        message.Clear()
    elif len(path) == 1:
        message.ClearField(path[0])
    elif is_map(field := message.DESCRIPTOR.fields_by_name[path[0]]):
        getattr(message, field.name).pop(path[1], None)
    elif not field.is_repeated:
        if message.HasField(field.name):
            _reset(getattr(message, field.name), path[1:])
    elif entry := next((each for each in getattr(message, field.name) if each.name == path[1]), None):
        if path[2:]:
            _reset(entry, path[2:])
        else:
            getattr(message, field.name).remove(entry)


def _merge(message: Any, given: Message) -> None:
    for field, value in given.ListFields():
        stored = getattr(message, field.name)
        if is_map(field):
            stored.update(value)
        elif field.is_repeated and field.message_type:
            by_name = {each.name: each for each in stored}
            for each in value:
                _merge(by_name.get(each.name) or stored.add(), each)
        elif field.is_repeated:
            stored[:] = value
        elif has_parts(field):
            stored.SetInParent()
            _merge(stored, value)
        elif field.message_type:
            stored.CopyFrom(value)
        else:
            setattr(message, field.name, value)


def _differences(before: Any, after: Any, patch: Any) -> Iterator[Path]:
    """Copies each field that differs into the patch, whole, and yields its path."""
    old, new = (dict(each.ListFields()) for each in (before, after))
    for field in after.DESCRIPTOR.fields:
        if field.name != "name" and old.get(field) != new.get(field):
            if field in new:
                patch.MergeFrom(type(patch)(**{field.name: new[field]}))
            yield (field.name,)
