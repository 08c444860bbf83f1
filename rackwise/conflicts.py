"""Private. Refuses a change to a field that someone else has changed since the caller read it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from rackwise.errors import FailedPreconditionError
from rackwise.patches import M, has_parts, is_map

_MAX_NAMED = 10


def require_as_read(
    kind: str,
    as_read: Mapping[str, M],
    differences: Iterable[Any],
    unset: Callable[[str], M],
    derived: Collection[str] = (),
) -> None:
    """Each difference has a `before` and an `after`. `unset` gives what is read of a name that is not stored."""
    for difference in differences if as_read else ():
        exists, stays = difference.HasField("before"), difference.HasField("after")
        resource = difference.after if stays else difference.before
        name = getattr(resource, resource.DESCRIPTOR.fields[0].name)
        if name not in as_read:
            continue
        seen, stored = dict(_leaves(as_read[name])), dict(_leaves(difference.before if exists else unset(name)))
        stale = _differing(seen, stored)
        # Making or removing a resource touches all of it.
        if exists and stays:
            stale &= _differing(stored, dict(_leaves(difference.after)))
        if paths := sorted(stale.difference(derived)):
            if not exists:
                raise changed_meanwhile(f"{kind} {name} was removed", ())
            del paths[_MAX_NAMED:]
            raise changed_meanwhile(f"the {', '.join(paths)} of {kind} {name} changed", paths)


def changed_meanwhile(what: str, fields: Iterable[str]) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"{what} after it was read, so nothing is changed; read it again",
        reason="CHANGED_MEANWHILE",
        metadata={"fields": "\n".join(fields)},
    )


def _differing(one: Mapping[str, Any], other: Mapping[str, Any]) -> set[str]:
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def _leaves(message: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that a patch can set by itself, under its path."""
    for field, value in message.ListFields():
        path = prefix + field.name
        if is_map(field):
            yield from ((f"{path}.{key}", each) for key, each in value.items())
        elif field.is_repeated and field.message_type:
            for each in value:
                yield from _leaves(each, f"{path}.{each.name}.")
        elif field.name == "name":
            continue
        elif has_parts(field):
            yield from _leaves(value, f"{path}.")
        else:
            yield path, list(value) if field.is_repeated else value
