"""The parameters of a claim: what a pod asks of its GPUs, beyond how many."""

import re
from fractions import Fraction
from functools import partial
from math import ceil
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from rackwise import InvalidArgumentError
from rackwise.facts.names import nearest, quoted
from rackwise.limits import MAX_DURATION_SECONDS

_MIB = 1 << 20
_SUFFIXES: dict[str, Fraction | int] = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_SUFFIXES |= {"Ki": 1 << 10, "Mi": _MIB, "Gi": 1 << 30, "Ti": 1 << 40}
_QUANTITY = re.compile(rf"([0-9]{{0,15}}\.?[0-9]{{1,15}})({'|'.join(_SUFFIXES)})")


def _amount(value: object, *, unit: Fraction, least: str, example: str) -> int:
    """Reads a Kubernetes quantity, rounded up to whole units."""
    if not (match := _QUANTITY.fullmatch(str(value))):
        raise ValueError(f"is {quoted(str(value))}, but must be a quantity such as {example}")
    if (amount := Fraction(match[1]) * _SUFFIXES[match[2]] / unit) < 1:
        raise ValueError(f"is {value}, which is less than {least}; write it like {example}")
    return ceil(amount)


Mib = Annotated[int, BeforeValidator(partial(_amount, unit=Fraction(_MIB), least="1Mi", example="10Gi"))]
Milli = Annotated[int, BeforeValidator(partial(_amount, unit=Fraction(1, 1000), least="1m", example="0.25 or 250m"))]
Watts = Annotated[int, BeforeValidator(partial(_amount, unit=Fraction(1), least="1", example="400 or 1.5k"))]
Seconds = Annotated[int, Field(ge=1, le=MAX_DURATION_SECONDS)]


class Parameters(BaseModel):
    """The scheduler judges their ranges, and which go together."""

    # To measure a string, pydantic encodes it, and so refuses the half of a surrogate pair that JSON allows.
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True, frozen=True, str_max_length=1024)

    models: list[str] = Field(default_factory=list)
    min_memory: Mib = 0
    memory: Mib | None = None
    compute: Milli | None = None
    time_slice_ms: int | None = None
    mig: str | None = None
    mig_memory: Mib | None = None
    virtual: bool = False
    spill: Mib | None = None
    no_shim: bool = False
    pool: str = ""
    selector: str = ""
    workload_class: Literal["", "interactive", "batch"] = Field(default="", alias="class")
    external: bool = False
    trust: str = ""
    max_verdict_age_seconds: Seconds | None = None
    spread_group: str = ""
    min_available: int = 0
    watts: Watts | None = None
    min_gpu_watts: Watts = 0
    full_power: bool = False
    priority: int = 0
    preemptible: bool = False
    max_duration_seconds: Seconds | None = None


def read_parameters(given: object) -> Parameters:
    try:
        return Parameters.model_validate(given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    if not error["loc"]:
        raise InvalidArgumentError("the claim's parameters must be a map")
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        known = (field.alias or "" for field in Parameters.model_fields.values())
        raise InvalidArgumentError(f"the claim has the unknown parameter {quoted(name)}{nearest(name, known)}")
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    raise InvalidArgumentError(f"the claim's parameter {name} {problem}")
