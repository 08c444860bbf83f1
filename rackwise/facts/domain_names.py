"""Turns a domain's name as an operator types it, such as `rack:r01`, into its full name."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from rackwise.errors import invalid_field
from rackwise.facts.domain_twins import are_twins
from rackwise.facts.domains import LEVELS, LOCATION_LEVELS
from rackwise.facts.names import check_labels, nearest, quoted

_MOST_PARTS = {**{level: depth + 1 for depth, level in enumerate(LOCATION_LEVELS)}, "pdu": 2}
_NAMES_SHOWN = 5


class DomainNames:
    def __init__(self, with_nodes: Collection[str], without_nodes: Iterable[str] = ()) -> None:
        self._with_nodes = with_nodes
        self._known = {*with_nodes, *without_nodes}
        self._by_ending: defaultdict[str, list[str]] = defaultdict(list)
        for name in sorted(self._known):
            level, _, path = name.partition(":")
            parts = path.split("/")
            for start in range(len(parts)):
                self._by_ending[f"{level}:{'/'.join(parts[start:])}"].append(name)

    def __contains__(self, name: str) -> bool:
        return name in self._known

    def resolve(self, field: str, typed: str, *, exact: bool = False, force: bool = False) -> str:
        """A full path is returned even if it is unknown, and with `force` so is a name of one part."""
        if ":" not in typed and (levels := [each for each in LEVELS if f"{each}:{typed.strip()}" in self._by_ending]):
            if len(levels) > 1:
                raise invalid_field(
                    field, f"is {quoted(typed)}, which could be a {' or a '.join(levels)}; write level:path"
                )
            typed = f"{levels[0]}:{typed}"
        level, parts = _parse(field, typed)
        name = f"{level}:{'/'.join(parts)}"
        matches = self._by_ending.get(name, [])
        if exact or name in self._known:
            return name
        if len(matches) > 1:
            raise invalid_field(field, f"is {name}, which could be {' or '.join(matches[:_NAMES_SHOWN])}")
        if matches:
            return matches[0]
        if len(parts) == 1 and level != "site" and not force:
            hint = self.nearest(name) or "; label its nodes first, or give its full path and --force"
            raise invalid_field(field, f"is {name}, which no node is in{hint}")
        return name

    def require_nodes(self, field: str, name: str) -> None:
        """A restriction on a mistyped name would leave the real domain without it."""
        if name not in self._with_nodes:
            hint = self.nearest(name) or "."
            raise invalid_field(
                field, f"is {name}, which no node is in{hint} To set it ahead of its nodes, use --force"
            )

    def require_known(self, field: str, name: str) -> None:
        """A mistyped name must not pass for a domain that has nothing to lift."""
        if name not in self._known:
            raise invalid_field(field, f"is {name}, which has no node and nothing to lift{self.nearest(name)}")

    def nearest(self, name: str) -> str:
        """Only domains with nodes are offered, and those that differ just in spelling or in levels come first."""
        level, depth = name.partition(":")[0], name.count("/")
        of_level = sorted(each for each in self._with_nodes if each.startswith(f"{level}:"))
        if depth and (twins := [each for each in of_level if are_twins(name, each)]):
            return f"; did you mean {' or '.join(twins[:_NAMES_SHOWN])}?"
        endings = {f"{level}:{'/'.join(each.partition(':')[2].split('/')[-depth - 1 :])}" for each in of_level}
        return nearest(name, sorted(endings))


def _parse(field: str, typed: str) -> tuple[str, list[str]]:
    level, colon, path = typed.partition(":")
    level, parts = level.strip().lower(), [part.strip() for part in path.split("/")]
    if not colon or level not in LEVELS or "," in path:
        raise invalid_field(field, f"is {quoted(typed)}; write level:path, with a level of {', '.join(LEVELS)}")
    if len(parts) > _MOST_PARTS[level]:
        raise invalid_field(field, f"is {quoted(typed)}, but a {level}'s path has at most {_MOST_PARTS[level]} parts")
    check_labels(field, {level: ",".join(parts)})
    return level, parts
