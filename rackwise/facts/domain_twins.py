"""Which domains could be one place under two names, as `rack:r02` and `rack:fra/R2` could."""

import re
from collections.abc import Iterator
from functools import lru_cache

_WORD = re.compile(r"\d+|[^\W\d_]+")

Spelling = tuple[str, ...]


def are_namesakes(one: str, other: str) -> bool:
    """They are of one level, and their own names are spelt alike."""
    return one != other and _key(one) == _key(other)


def are_twins(one: str, other: str) -> bool:
    """Their paths differ only in spelling, or in levels that one leaves out. Two rooms can each have a rack r02."""
    if not are_namesakes(one, other):
        return False
    shorter, longer = sorted(([_spelling(part) for part in _parts(each)] for each in (one, other)), key=len)
    rest = iter(longer)
    return all(part in rest for part in shorter)


def refines(longer: str, shorter: str) -> bool:
    """The same names, letter for letter, with more levels between them."""
    rest = iter(_parts(longer))
    return are_twins(longer, shorter) and all(part in rest for part in _parts(shorter))


class Twins:
    """A changing set of domains, in which one domain's twins are found without a look at the rest."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[str, Spelling], set[str]] = {}

    def add(self, domain: str) -> None:
        self._by_key.setdefault(_key(domain), set()).add(domain)

    def discard(self, domain: str) -> None:
        namesakes = self._by_key.get(key := _key(domain), set())
        namesakes.discard(domain)
        if not namesakes:
            self._by_key.pop(key, None)

    def of(self, domain: str) -> Iterator[str]:
        return (each for each in sorted(self._by_key.get(_key(domain), ())) if are_twins(domain, each))


def _parts(domain: str) -> list[str]:
    return domain.partition(":")[2].split("/")


def _key(domain: str) -> tuple[str, Spelling]:
    return domain.partition(":")[0], _spelling(_parts(domain)[-1])


@lru_cache(maxsize=4096)
def _spelling(part: str) -> Spelling:
    """Without case, punctuation or leading zeros. `r1-1` and `r11` stay apart."""
    return tuple(word.lstrip("0") for word in _WORD.findall(part.casefold())) or (part,)
