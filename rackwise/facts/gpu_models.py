"""Matches the model that a job asks for against the name that a driver gives."""

import re
from functools import lru_cache

_WORD = re.compile(r"[^\W_]+")


@lru_cache(maxsize=4096)
def model_words(model: str) -> frozenset[str]:
    return frozenset(_WORD.findall(model.casefold()))


def model_matches(wanted: str, model: str) -> bool:
    """Whole words only, so that "H100" matches "NVIDIA H100 80GB HBM3" and "A10" does not match an A100."""
    words = model_words(wanted)
    return bool(words) and words <= model_words(model)
