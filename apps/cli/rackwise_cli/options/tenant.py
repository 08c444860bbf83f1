"""The options that set a tenant's or a user's terms."""

from typing import Annotated, Any

from rackwise import InvalidArgumentError
from rackwise._sdk.shapes import duration
from rackwise.facts.names import check_range, quoted
from rackwise.limits import MAX_AMOUNT_ASKED, MAX_WEIGHT
from rackwise.patches import Path
from rackwise.v1.tenant_pb2 import Guarantee, Quota, Tenant
from rackwise_cli.options.shared import pairs, unless_lifted
from rackwise_cli.syntax import Option, OptionSet
from rackwise_cli.syntax.values import DURATION, GPUS, NARROWING, NO_LIMIT, POWER, SIZE, or_none

_GPUS, _TIME = or_none(GPUS), or_none(DURATION)


class ShareOptions(OptionSet, heading="The tenant, or its --user"):
    """The terms that a user can have too."""

    weight: Annotated[int | None, Option(min=1, max=MAX_WEIGHT, help="Its share when jobs wait.")] = None
    gpus: Annotated[
        int | None, Option("--max-gpus", value=_GPUS, help="A quota of GPUs, such as 8 or 0.5; or none.")
    ] = None
    model: Annotated[
        list[str] | None,
        Option("--max-model-gpus", metavar="MODEL=GPUS", help="A quota of one model, such as H100=2; repeat it."),
    ] = None
    memory: Annotated[
        int | None, Option("--max-memory", value=or_none(SIZE), help="A quota of GPU memory, such as 320GiB; or none.")
    ] = None
    power: Annotated[
        int | None, Option("--max-power", value=or_none(POWER), help="A quota of power, such as 10kW; or none.")
    ] = None

    def quota(self) -> tuple[Quota | None, list[Path]]:
        """The limits to set, and the paths of those to lift."""
        quota = Quota()
        amounts = {"gpu_milli": ("--max-gpus", self.gpus), "memory_mib": ("--max-memory", self.memory)}
        lifted = _set_amounts(quota, amounts | {"watts": ("--max-power", self.power)}, "--max-model-gpus", self.model)
        return quota if lifted or quota.ListFields() else None, lifted


class TenantOptions(OptionSet, heading="The tenant"):
    """The terms that only a tenant has. One that is left out stays as it is."""

    guaranteed_gpus: Annotated[
        int | None, Option(value=_GPUS, help="What it can always get back; or none. Only preemptible jobs go above it.")
    ] = None
    guaranteed_model_gpus: Annotated[
        list[str] | None, Option(metavar="MODEL=GPUS", help="The same, of one model, such as H100=4; repeat it.")
    ] = None
    guaranteed_in: Annotated[
        str | None, Option(metavar="POOL", value=NARROWING, help="The pool of those. By default, where its jobs go.")
    ] = None
    default_duration: Annotated[
        float | None, Option(value=_TIME, help="The --max-duration of a job that gives none.")
    ] = None
    max_duration: Annotated[float | None, Option(value=_TIME, help="The longest that a job may run; or none.")] = None
    monthly_spending_limit: Annotated[
        str | None, Option(metavar="AMOUNT", value=NARROWING, help="Past this cost, new work is refused; or none.")
    ] = None
    max_priority: Annotated[
        int | None, Option(min=-(2**31), max=2**31 - 1, help="The highest that its own callers may use.")
    ] = None
    external_only: Annotated[
        bool | None, Option("--external-only/--no-external-only", help="All its jobs are outside work.")
    ] = None
    pools: Annotated[
        list[str] | None, Option("--pool", metavar="POOL", value=NARROWING, help="Confine it to this; repeat it.")
    ] = None
    sites: Annotated[
        list[str] | None, Option("--site", metavar="SITE", value=NARROWING, help="Confine it to this; repeat it.")
    ] = None
    any_pool: Annotated[bool, Option("--any-pool", help="Lift its --pool.")] = False
    any_site: Annotated[bool, Option("--any-site", help="Lift its --site.")] = False

    def changes(self, stored: Tenant) -> tuple[Tenant, list[Path]]:
        """The fields to set, and the paths to reset first. Every term that is named has a path."""
        limit = self.monthly_spending_limit
        terms: dict[str, Any] = {
            "max_priority": self.max_priority,
            "external_only": self.external_only,
            "monthly_spending_limit": "" if limit and limit.lower() == "none" else limit,
            "pools": unless_lifted("pool", _names("--pool", self.pools), [], lifted=self.any_pool),
            "sites": unless_lifted("site", _names("--site", self.sites), [], lifted=self.any_site),
        }
        paths: list[Path] = [(field,) for field, value in terms.items() if value is not None]
        for field, seconds in (("default_duration", self.default_duration), ("max_duration", self.max_duration)):
            if seconds is not None:
                terms[field] = None if seconds == NO_LIMIT else duration(seconds)
                paths.append((field,))
        tenant = Tenant(name=stored.name, **terms)
        if self.guaranteed_gpus is not None or self.guaranteed_model_gpus:
            paths += self._add_guarantee(tenant, list(stored.pools) if terms["pools"] is None else terms["pools"])
        elif self.guaranteed_in:
            raise InvalidArgumentError("--guaranteed-in needs --guaranteed-gpus or --guaranteed-model-gpus")
        return tenant, paths

    def _add_guarantee(self, tenant: Tenant, confined_to: list[str]) -> list[Path]:
        pool = self.guaranteed_in or (confined_to[0] if confined_to and "default" not in confined_to else "default")
        guarantee, amounts = (
            tenant.guarantees.add(name=pool),
            {"gpu_milli": ("--guaranteed-gpus", self.guaranteed_gpus)},
        )
        lifted = _set_amounts(guarantee, amounts, "--guaranteed-model-gpus", self.guaranteed_model_gpus)
        if self.guaranteed_gpus == NO_LIMIT and not self.guaranteed_model_gpus:
            return [("guarantees", pool)]
        named = [("gpu_milli",)] * guarantee.HasField("gpu_milli")
        by_model = [("gpu_milli_by_model", model) for model in guarantee.gpu_milli_by_model]
        return [("guarantees", pool, *path) for path in (*lifted, *named, *by_model)]


def _set_amounts(
    message: Quota | Guarantee, amounts: dict[str, tuple[str, int | None]], model_flag: str, by_model: list[str] | None
) -> list[Path]:
    """`amounts` has each field's flag and value. Gives the paths of those that are none."""
    lifted: list[Path] = []
    for field, (flag, amount) in amounts.items():
        if amount == NO_LIMIT:
            lifted.append((field,))
        elif amount is not None:
            check_range(flag, amount, MAX_AMOUNT_ASKED)
            setattr(message, field, amount)
    for model, text in pairs(model_flag, by_model).items():
        if (milli := _GPUS.of(model_flag, text)) == NO_LIMIT:
            lifted.append(("gpu_milli_by_model", model))
        else:
            check_range(model_flag, milli, MAX_AMOUNT_ASKED)
            message.gpu_milli_by_model[model] = milli
    return lifted


def _names(flag: str, given: list[str] | None) -> list[str] | None:
    if given is None:
        return None
    if not (names := [name.strip() for each in given for name in each.split(",") if name.strip()]):
        raise InvalidArgumentError(f"{flag} is {quoted(given[0])}, which has no name")
    return names
