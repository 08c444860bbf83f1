"""The fleet file: simulated nodes, budgets, pools, tenants, prices and sign-in. docs/fleet-file.md describes it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from rackwise import limits, units
from rackwise.errors import FailedPreconditionError, InvalidArgumentError, RackwiseError
from rackwise.facts.domains import check_location
from rackwise.facts.names import check_labels, check_name, check_text
from rackwise.patches import only_fields
from rackwise.v1.facility_pb2 import ApplyBudgetsRequest
from rackwise.v1.patch_pb2 import FieldReset
from rackwise.v1.pool_pb2 import ApplyPoolsRequest, Pool
from rackwise.v1.power_pb2 import Budget, OverBudgetAction
from rackwise.v1.price_pb2 import ApplyPricesRequest
from rackwise.v1.sign_in_pb2 import ApplySignInSettingsRequest
from rackwise.v1.tenant_pb2 import ApplyTenantsRequest, Tenant
from rackwise_cli.files import fleet_sign_in
from rackwise_cli.files.fleet_prices import Currency, PriceEntry
from rackwise_cli.files.fleet_terms import PoolEntry, QuotaEntry, TenantEntry
from rackwise_cli.files.schema import Section, amount
from rackwise_cli.files.yaml_document import YamlDocument

_MAX_NAME_CHARS = 100  # Leaves room in a device's id.


def _joined(value: object) -> object:
    """Several values may be a list, or text with commas."""
    values = value.split(",") if isinstance(value, str) else value
    if not isinstance(values, list) or not all(isinstance(each, str) for each in values):
        raise ValueError("must be text, or a list of texts")
    return ",".join(each.strip() for each in values)


class SimulatedReadings(Section):
    power_watts: Annotated[int | None, amount(units.WATTS, limits.MAX_NODE_WATTS)] = None
    temperature_celsius: Annotated[int | None, amount(units.COUNT, 200)] = None
    utilization_percent: Annotated[int | None, amount(units.PERCENT, 100)] = None
    memory_used_mib: Annotated[int | None, amount(units.MIB, limits.MAX_DEVICE_MEMORY_MIB)] = None


class NodeGroup(Section):
    name: str = Field(max_length=_MAX_NAME_CHARS)
    count: Annotated[int | None, amount(units.COUNT, limits.MAX_NODES, 1)] = None
    gpus: Annotated[int, amount(units.COUNT, limits.MAX_DEVICES_PER_NODE)]
    model: str = ""
    memory_mib: Annotated[int | None, amount(units.MIB, limits.MAX_DEVICE_MEMORY_MIB, 1)] = None
    reserved_memory_mib: Annotated[int | None, amount(units.MIB, limits.MAX_DEVICE_MEMORY_MIB)] = None
    power_limit_watts: Annotated[int | None, amount(units.WATTS, limits.MAX_NODE_WATTS, 1)] = None
    min_power_limit_watts: Annotated[int | None, amount(units.WATTS, limits.MAX_NODE_WATTS, 1)] = None
    idle_watts: Annotated[int, amount(units.WATTS, limits.MAX_NODE_WATTS)] = 0
    cpu_cores: Annotated[int, amount(units.COUNT, limits.MAX_CPU_MILLI // 1000)] = 128
    host_memory_mib: Annotated[int, amount(units.MIB, limits.MAX_HOST_MEMORY_MIB)] = 1 << 20
    labels: dict[str, Annotated[str, BeforeValidator(_joined)]] = Field(default_factory=dict)
    attestation: Literal["pass", "fail", "none"] = "pass"
    mig_mode: Literal["switchable", "on", "off"] = "switchable"
    readings: SimulatedReadings | None = None

    def names(self) -> list[str]:
        return [self.name] if self.count is None else [f"{self.name}{number + 1}" for number in range(self.count)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            check_name("name", self.name)
            check_text("model", self.model, limits.MAX_NAME_CHARS)
            check_labels("labels", self.labels)
            check_location("labels", self.labels)
        except InvalidArgumentError as error:
            raise ValueError(f"is wrong: {error.message}") from None
        if self.gpus and not self.model:
            raise ValueError("has GPUs, so it needs a model")
        return self


class BudgetEntry(Section):
    domain: str
    cap_watts: Annotated[int, amount(units.WATTS, limits.MAX_CAP_WATTS, 1)] = 0
    margin_percent: Annotated[int, amount(units.PERCENT, 99)] = 0
    when_over: Literal["stop", "cap", "evict"] = "stop"
    share_power: bool = False
    floor_percent: Annotated[int, amount(units.PERCENT, 100, 1)] = 0

    def budget(self) -> Budget:
        action = OverBudgetAction.Value(f"OVER_BUDGET_ACTION_{self.when_over.upper()}")
        return Budget(**self.model_dump(exclude={"when_over"}), when_over=action)

    def resets(self) -> list[FieldReset]:
        """A field that is 0 or false would be taken for one that is left out."""
        given = self.model_fields_set & {"margin_percent", "share_power"}
        return [FieldReset(name=self.domain, path=[field]) for field in sorted(given) if not getattr(self, field)]


class _Content(Section):
    nodes: list[NodeGroup] = Field(default_factory=list)
    budgets: list[BudgetEntry] = Field(default_factory=list)
    pools: list[PoolEntry] = Field(default_factory=list)
    tenants: list[TenantEntry] = Field(default_factory=list)
    currency: Currency = ""
    prices: list[PriceEntry] = Field(default_factory=list)
    sign_in: fleet_sign_in.SignInEntry | None = None


@dataclass(frozen=True, slots=True)
class FleetFile:
    document: YamlDocument
    groups: list[NodeGroup]
    budgets: list[Budget]
    pools: list[Pool]
    tenants: list[Tenant]
    _content: _Content

    def has(self, section: str) -> bool:
        """Even if it is empty, as `budgets: []` is."""
        return section in self._content.model_fields_set

    def budgets_request(self, *, prune: bool = False) -> ApplyBudgetsRequest:
        entries = self._content.budgets
        return ApplyBudgetsRequest(
            budgets=[only_fields(each.budget(), each.model_fields_set) for each in entries],
            resets=[reset for each in entries for reset in each.resets()],
            prune=prune and self.has("budgets"),
        )

    def pools_request(self, *, prune: bool = False) -> ApplyPoolsRequest:
        entries = self._content.pools
        given = [each.given() for each in entries]
        return ApplyPoolsRequest(pools=given, resets=_resets(entries), prune=prune and self.has("pools"))

    def tenants_request(self, *, prune: bool = False) -> ApplyTenantsRequest:
        entries = self._content.tenants
        given = [each.given() for each in entries]
        return ApplyTenantsRequest(tenants=given, resets=_resets(entries), prune=prune and self.has("tenants"))

    def sign_in_request(self, *, prune: bool = False) -> ApplySignInSettingsRequest | None:
        entry, tenants = self._content.sign_in, [each.name for each in self.tenants]
        return fleet_sign_in.sign_in_request(entry, self.document, tenants, prune=prune) if entry else None

    def prices_request(self, *, prune: bool = False) -> ApplyPricesRequest | None:
        """None if the file has neither prices nor a currency."""
        if not (self.has("prices") or self.has("currency")):
            return None
        prices = [each.price() for each in self._content.prices]
        return ApplyPricesRequest(prices=prices, currency=self._content.currency, prune=prune and self.has("prices"))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """For the calls that set the budgets, pools, tenants or prices."""
        try:
            yield
        except InvalidArgumentError as error:
            raise self.locate(error) from None
        except FailedPreconditionError as error:
            if error.reason != "MONTH_CLOSED":
                raise
            raise FailedPreconditionError(self.locate(error).message, reason=error.reason) from None

    def locate(self, error: RackwiseError) -> InvalidArgumentError:
        """Adds the file and line to a service's complaint about one of the budgets, pools, tenants or prices."""
        section, _, rest = (
            error.metadata.get("field", "").removeprefix("tenants.").removeprefix("pools.").partition("[")
        )
        index = rest.partition("]")[0]
        return self.document.error((section, int(index)) if index.isdigit() else (section,), error.message)


def read_fleet_file(path: Path) -> FleetFile:
    document = YamlDocument(path)
    if not document.content:
        sections = "nodes, budgets, pools, tenants, prices or sign_in"
        raise document.error((), f"has no {sections}; to mean none, write `budgets: []`")
    try:
        content = _Content.model_validate(document.content)
    except ValidationError as error:
        raise document.invalid(error, _known_fields()) from None
    names: set[str] = set()
    for index, group in enumerate(content.nodes):
        if repeated := names.intersection(group.names()):
            raise document.error(("nodes", index), f"there are two nodes named {min(repeated)}")
        names.update(group.names())
        if len(names) > limits.MAX_NODES:
            raise document.error(("nodes", index), f"the fleet passes the limit of {limits.MAX_NODES} nodes")
    return FleetFile(
        document,
        content.nodes,
        [entry.budget() for entry in content.budgets],
        [entry.pool() for entry in content.pools],
        [entry.tenant() for entry in content.tenants],
        content,
    )


def _resets(entries: Sequence[PoolEntry | TenantEntry]) -> list[FieldReset]:
    return [FieldReset(name=each.name, path=path) for each in entries for path in each.resets()]


def _known_fields() -> list[str]:
    sections = (_Content, NodeGroup, SimulatedReadings, BudgetEntry, PoolEntry, TenantEntry, QuotaEntry, PriceEntry)
    return [name for section in sections for name in section.model_fields] + fleet_sign_in.KNOWN_FIELDS
