"""A frozen dataclass that is cheap to make."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """Only the type checker keeps it frozen. Enforcing that at run time would triple the cost of making one, and a
    grant makes about twenty.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)
