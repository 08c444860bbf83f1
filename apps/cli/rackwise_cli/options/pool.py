"""The options that set a pool's terms. Each has the name of its key in the fleet file."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated

from rackwise import limits
from rackwise.facts.names import check_range
from rackwise.v1.pool_pb2 import Pool
from rackwise_cli.options.shared import Packing, unless_lifted
from rackwise_cli.syntax import Option, OptionSet
from rackwise_cli.syntax.values import DURATION, MILLISECONDS, NARROWING, NO_LIMIT, RATIO, SIZE, or_none


class Optimization(StrEnum):
    """How the virtual GPUs of one card share it."""

    PERFORMANCE = "performance"
    BALANCED = "balanced"
    SECURITY = "security"


class Mode(StrEnum):
    """A way of sharing a card that a pool may allow; `all` lifts the restriction."""

    EXCLUSIVE = "exclusive"
    MPS = "mps"
    TIME_SLICE = "time-slice"
    MIG = "mig"
    ALL = "all"


class Tier(StrEnum):
    """The lowest tier of proof that a pool requires; `none` lifts the requirement."""

    SHARED_KEY = "shared-key"
    PROOF_OF_GPU = "proof-of-gpu"
    HARDWARE = "hardware"
    NONE = "none"


class WhenIdle(StrEnum):
    """What follows an idle job's warning."""

    WARN = "warn"
    EVICT_IF_WANTED = "evict-if-wanted"
    EVICT = "evict"


_RATIO, _TIME = or_none(RATIO), or_none(DURATION)


class PoolOptions(OptionSet, heading="The pool"):
    """The options that set a pool's terms. One that is left out leaves its term as it is."""

    selector: Annotated[str | None, Option("--selector", "-l", help="It has the nodes with these labels.")] = None
    site: Annotated[str | None, Option(value=NARROWING, help="Only this site's GPUs join.")] = None
    tenant: Annotated[str | None, Option(value=NARROWING, help="The one tenant that may use it.")] = None
    users: Annotated[list[str] | None, Option("--user", value=NARROWING, help="One that may use it; repeat it.")] = None
    any_site: Annotated[bool, Option("--any-site", help="Lift its --site.")] = False
    any_tenant: Annotated[bool, Option("--any-tenant", help="Lift its --tenant.")] = False
    any_user: Annotated[bool, Option("--any-user", help="Lift its --user.")] = False
    sharing_ratio: Annotated[
        int | None, Option(min=1, max=limits.MAX_SHARING_RATIO, help="The virtual GPUs that each card offers.")
    ] = None
    optimization: Annotated[Optimization | None, Option(help="How the virtual GPUs of a card share it.")] = None
    time_quantum_ms: Annotated[
        int | None, Option("--time-quantum", value=MILLISECONDS, help="The length of a turn, such as 100ms.")
    ] = None
    spill_mib: Annotated[
        int | None, Option("--spill", value=SIZE, help="Host memory for each share to spill into, such as 32GiB; or 0.")
    ] = None
    modes: Annotated[list[Mode] | None, Option("--mode", help="One that jobs may ask for; repeat it.")] = None
    packing: Annotated[Packing | None, Option(help="Which of the nodes that fit is taken.")] = None
    fixed_mig_only: Annotated[
        bool | None, Option("--fixed-mig-only/--no-fixed-mig-only", help="MIG jobs get only partitioned cards.")
    ] = None
    tenants_share_mps: Annotated[
        bool | None, Option("--tenants-share-mps/--no-tenants-share-mps", help="Though MPS is no security boundary.")
    ] = None
    min_trust_tier: Annotated[Tier | None, Option(help="Every job needs GPUs with this proof, or a higher.")] = None
    evict_on_failed_verdict: Annotated[
        bool | None,
        Option("--evict-on-failed-verdict/--no-evict-on-failed-verdict", help="Otherwise the work only gets an alert."),
    ] = None
    interactive_ratio: Annotated[
        float | None, Option(value=_RATIO, help="The part that batch work may never take, such as 70%; or none.")
    ] = None
    high_water_mark: Annotated[
        float | None, Option(value=_RATIO, help="From this use on, batch work must fit under its hard cap.")
    ] = None
    batch_hard_cap: Annotated[float | None, Option(value=_RATIO, help="The part that batch work may then have.")] = None
    internal_reserve: Annotated[
        float | None, Option(value=_RATIO, help="The part that outside work may never take.")
    ] = None
    max_owner_load: Annotated[
        float | None, Option(value=_RATIO, help="Above this load of its owner, outside work gets nothing.")
    ] = None
    reclaim_after: Annotated[
        float | None, Option(value=_TIME, help="A borrower runs for this long before a guarantee is taken back.")
    ] = None
    default_duration: Annotated[
        float | None, Option(value=_TIME, help="The --max-duration of a job that gives none.")
    ] = None
    max_duration: Annotated[float | None, Option(value=_TIME, help="The longest that a job may run; or none.")] = None
    idle_after: Annotated[
        float | None, Option(value=_TIME, help="Warn a job whose GPUs have done no work for this long; or none.")
    ] = None
    when_idle: Annotated[WhenIdle | None, Option(help="What follows that warning.")] = None
    idle_notice: Annotated[
        float | None, Option(value=_TIME, help="From the warning to the eviction. The default is 15m.")
    ] = None

    def change(self, pool: Pool) -> None:
        check_range("--time-quantum, in ms,", self.time_quantum_ms or 0, limits.MAX_TIME_QUANTUM_MS)
        terms = {name: given for name, given in vars(self).items() if not name.startswith("any_")}
        terms["site"] = unless_lifted("site", self.site, "", lifted=self.any_site)
        terms["tenant"] = unless_lifted("tenant", self.tenant, "", lifted=self.any_tenant)
        terms["users"] = unless_lifted("user", self.users, [], lifted=self.any_user)
        for name, given in terms.items():
            if given is None:
                continue
            pool.ClearField(name)  # type: ignore[arg-type]
            if isinstance(given, list):
                kept = [] if Mode.ALL in given and name == "modes" else given
                getattr(pool, name).extend(_stored(name, each) for each in kept)
            elif given == NO_LIMIT or given is Tier.NONE:
                continue
            elif Pool.DESCRIPTOR.fields_by_name[name].message_type:
                getattr(pool, name).FromTimedelta(timedelta(seconds=given))
            else:
                setattr(pool, name, _stored(name, given))
        if self.idle_after == NO_LIMIT and self.when_idle is None:
            pool.ClearField("when_idle")


def _stored(field: str, given: object) -> object:
    if not (enum := Pool.DESCRIPTOR.fields_by_name[field].enum_type):
        return given
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return enum.values_by_name[prefix + str(given).upper().replace("-", "_")].number
