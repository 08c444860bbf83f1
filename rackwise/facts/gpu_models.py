"""Matches the model that a job asks for against the name that a driver gives."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache

_WORD = re.compile(r"[^\W_]+")
_LONGEST_RUN = 4
_CHARS_COMPARED = 32
_NEAR = 0.75

# A vGPU, such as "A10-4Q", or a MIG instance that a container sees as a card.
_FRACTION = re.compile(r"-(\d+[abcq])$|\b(mig) \d+g\.")
# What data sheets and price lists say of a card, and its driver does not. The first pattern of each group counts.
_LEFT_OUT = (
    (
        (r"\bh100\b.*\bnvl\b", "94gb"),
        (r"\bh100\b.*\bpcie\b", "80gb"),
        (r"\bh100\b.*\bhbm3\b", "sxm sxm5"),
        (r"\bh200\b.*\bnvl\b", "141gb"),
        (r"\bh200$", "141gb sxm sxm5"),
        (r"\bb200$", "180gb sxm sxm6"),
        (r"\bgb200$", "186gb"),
        (r"\brtx pro 6000\b", "96gb"),
        (r"\b(a40|l40|l40s)$", "48gb"),
        (r"\b(a10|a10g|a30|l4|rtx 3090|rtx 4090)$", "24gb"),
        (r"\bt4$", "16gb"),
        (r"\bmi300x\b", "192gb"),
    ),
    ((r"\bsxm\d\b", "sxm"),),
    ((r"\b(tesla|geforce|quadro)\b", "nvidia"), (r"\b(radeon|instinct)\b", "amd")),
)
_VENDORS = (
    ("amd", r"\b(amd|radeon|instinct|mi\d{2,3}[ax]?|rx ?\d{3,4}\w*)\b"),
    ("intel", r"\b(intel|arc|gaudi\d?|flex|iris|uhd)\b"),
    ("apple", r"\bapple\b"),
)


@lru_cache(maxsize=4096)
def model_words(model: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(model.casefold()))


@lru_cache(maxsize=16384)
def model_matches(wanted: str, model: str) -> bool:
    """Whole words only, so that "H100" matches "NVIDIA H100 80GB HBM3" and "A10" does not match an A100.

    Neighbouring words may be run together on either side, as in "RTX4090".
    """
    words, spellings, reached = model_words(wanted), _spellings(model), {0}
    for start, end, run in _runs(words):
        if start in reached and run in spellings:
            reached.add(end)
    return bool(words) and len(words) in reached


def is_unasked_fraction(wanted: str, model: str) -> bool:
    """Whether the model is a part of a card, and the name could as well mean the whole one."""
    fraction = _FRACTION.search(model.casefold())
    return fraction is not None and not any(word.endswith(fraction[1] or fraction[2]) for word in model_words(wanted))


def models_named(wanted: str, models: Iterable[str]) -> list[str]:
    """A part of a card is meant only if the name says so, or matches no whole card."""
    matching = [model for model in models if model_matches(wanted, model)]
    return [model for model in matching if not is_unasked_fraction(wanted, model)] or matching


@lru_cache(maxsize=16384)
def likeness(wanted: str, model: str) -> float:
    """From 0 to 2. More than half of it comes from having the name's first word with a digit, such as H100."""
    words, spellings = model_words(wanted), _spellings(model)
    has_number = next((word for word in words if not word.isalpha()), None) in spellings
    matcher, best = SequenceMatcher(b="".join(words)[:_CHARS_COMPARED]), 0.0
    for spelling in spellings:
        matcher.set_seq1(spelling[:_CHARS_COMPARED])
        best = max(best, matcher.ratio() if matcher.quick_ratio() > best else 0)
    return has_number + best


def is_near(wanted: str, model: str) -> bool:
    return likeness(wanted, model) >= _NEAR


@lru_cache(maxsize=4096)
def vendor_by_name(model: str) -> str:
    """For a simulated card, which behaves as NVIDIA's do unless its name says otherwise."""
    name = " ".join(model_words(model))
    return next((vendor for vendor, pattern in _VENDORS if re.search(pattern, name)), "nvidia")


def _runs(words: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    for start in range(len(words)):
        for end in range(start + 1, min(start + _LONGEST_RUN, len(words)) + 1):
            yield start, end, "".join(words[start:end])


@lru_cache(maxsize=4096)
def _spellings(model: str) -> frozenset[str]:
    words = model_words(model)
    name = " ".join(words)
    added = (next((more for pattern, more in group if re.search(pattern, name)), "") for group in _LEFT_OUT)
    return frozenset(run for _, _, run in _runs(words)).union(*map(str.split, added))
