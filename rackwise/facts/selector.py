"""Label selectors, as Kubernetes writes them: `rack=r01,tier!=spot,zone in (a,b),gpu-direct,!noisy`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from rackwise.errors import invalid_field
from rackwise.facts.names import LABEL_KEY_PATTERN, LABEL_VALUE_PATTERN, quoted
from rackwise.limits import MAX_SELECTOR_CHARS

_KEY, _VALUE = f"({LABEL_KEY_PATTERN})", LABEL_VALUE_PATTERN
_PRESENCE = re.compile(rf"(!?) *{_KEY}")
_EQUALITY = re.compile(rf"{_KEY} *(==?|!=) *({_VALUE})")
_MEMBERSHIP = re.compile(rf"{_KEY} +(in|notin) *\( *({_VALUE}(?: *, *{_VALUE})*) *\)")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^()]*\))")


@dataclass(frozen=True, slots=True)
class Requirement:
    """The label has one of the values (any value, if there are none); or, when negated, it does not."""

    key: str
    values: frozenset[str]
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        joined = labels.get(self.key)
        found = joined is not None and (not self.values or not self.values.isdisjoint(joined.split(",")))
        return found != self.negated


@dataclass(frozen=True, slots=True)
class Selector:
    text: str = ""
    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


EVERYTHING = Selector()


def parse_selector(field: str, text: str) -> Selector:
    if not text.strip():
        return EVERYTHING
    if len(text) > MAX_SELECTOR_CHARS:
        raise invalid_field(field, f"has {len(text)} characters; the limit is {MAX_SELECTOR_CHARS}")
    terms = _COMMA_OUTSIDE_BRACKETS.split(text)
    return Selector(text, tuple(_parse_term(field, term.strip(" ")) for term in terms))


def _parse_term(field: str, term: str) -> Requirement:
    if match := _PRESENCE.fullmatch(term):
        return Requirement(match[2], frozenset(), negated=bool(match[1]))
    if match := _EQUALITY.fullmatch(term) or _MEMBERSHIP.fullmatch(term):
        values = frozenset(value.strip() for value in match[3].split(","))
        return Requirement(match[1], values, negated=match[2] in ("!=", "notin"))
    raise invalid_field(
        field, f"has the term {quoted(term)}; write key=value, key!=value, key in (a,b), key notin (a,b), key or !key"
    )
