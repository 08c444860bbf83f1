"""The servicer of FacilityService."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from itertools import chain, islice

from rackwise.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError, invalid_field
from rackwise.facts.domain_names import DomainNames
from rackwise.facts.domains import LOCATION_LEVELS, is_pdu
from rackwise.facts.names import check_count, check_id, check_name, check_range, check_text, quoted
from rackwise.limits import MAX_BATCH_SIZE, MAX_CAP_WATTS, MAX_ID_BYTES, MAX_LABEL_VALUES
from rackwise.patches import only_fields
from rackwise.runtime.access.callers import caller_name, caller_tenant
from rackwise.runtime.server.durations import grace_of, time_ns
from rackwise.runtime.server.paging import Pager
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock, timestamp
from rackwise.runtime.watch.enforcement import Enforcement
from rackwise.runtime.watch.facility_facts import has_begun, has_ended
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.power_pb2 import (
    METER_KIND_GPU,
    METER_KIND_HOST,
    METER_KIND_PDU,
    Curtailment,
    DomainUse,
    FeedOutage,
    Meter,
)
from rackwise_facility.budgets import MAX_WARNINGS, plan_budgets
from rackwise_facility.curtailments import read_curtailment
from rackwise_facility.directory import Directory, resolve_pdu
from rackwise_facility.holds import check_only_one_is_in_force, read_hold
from rackwise_facility.meter_store import MeterStore
from rackwise_facility.meters import key_of, meter_key
from rackwise_facility.move_fence import MoveFence
from rackwise_facility.stream import watch_facility
from rackwise_facility.supplies import read_supplies

_CLOCK_SKEW_NS = 60 * NS_PER_SECOND
_MAX_DOMAINS_OF_A_NODE = len(LOCATION_LEVELS) + MAX_LABEL_VALUES


@dataclass(frozen=True, slots=True)
class FacilityServicer:
    directory: Directory
    meter_store: MeterStore
    enforcement: Enforcement
    clock: Clock
    catch_up: Callable[[], Awaitable[object]]
    """Waits until the directory has every node that inventory has now."""
    fence: MoveFence
    use_of: Callable[[Sequence[str]], Awaitable[Mapping[str, DomainUse]]]

    async def ApplyBudgets(self, request: pb.ApplyBudgetsRequest) -> pb.ApplyBudgetsResponse:
        facts = self.directory.facts
        if request.validate_only:
            await self.catch_up()
            return await facts.journal.durably(lambda: self._plan(request))
        async with self.fence.restricting():
            response = self._plan(request)
            budgeted = [each.after.domain for each in response.differences]
            self.fence.require_settled([*budgeted, *(each.domain for each in response.supplies)])
            facts.change_budgets(response.differences)
            facts.widen_curtailments_margins(self.clock.now_ns())
            facts.change_supplies(response.supplies, caller_name())
        response.enforced = await self.enforcement.commit()
        return response

    async def HoldDomain(self, request: pb.HoldDomainRequest) -> pb.HoldDomainResponse:
        async with self.fence.restricting():
            names = self.directory.names()
            domain = names.resolve("domain", request.domain, force=request.force)
            hold = read_hold(request, domain, caller_name(), self.clock.now_ns())
            if not request.force:
                names.require_nodes("domain", domain)
            self.fence.require_settled([domain])
            hold = self.directory.facts.hold(hold)
        warnings = self.directory.warnings_for(domain)
        return pb.HoldDomainResponse(hold=hold, warnings=warnings, enforced=await self.enforcement.commit())

    async def UnholdDomain(self, request: pb.UnholdDomainRequest) -> pb.UnholdDomainResponse:
        check_text("hold_id", request.hold_id, MAX_ID_BYTES)
        await self.catch_up()
        facts, names, now_ns = self.directory.facts, self.directory.names(), self.clock.now_ns()
        domain = names.resolve("domain", request.domain)
        names.require_known("domain", domain)
        if not (request.hold_id or request.include_future):
            check_only_one_is_in_force(domain, facts.holds_on(domain), now_ns)
        response = pb.UnholdDomainResponse()
        for hold in facts.holds_on(domain):
            begun = has_begun(hold, now_ns)
            if hold.id == request.hold_id or (not request.hold_id and (begun or request.include_future)):
                response.holds.append(hold)
            elif not has_ended(hold, now_ns):
                (response.remaining_holds if begun else response.future_holds).append(hold)
        facts.unhold(domain, response.holds)
        response.enforced = await self.enforcement.commit()
        return response

    async def CurtailDomain(self, request: pb.CurtailDomainRequest) -> pb.CurtailDomainResponse:
        await self.catch_up()
        facts, names, now_ns = self.directory.facts, self.directory.names(), self.clock.now_ns()
        domain = names.resolve("domain", request.domain)
        names.require_known("domain", domain)
        if (budget := facts.budgets.get(domain)) is None:
            raise FailedPreconditionError(f"{domain} has no budget to lower; give it one with `rackwise facility set`")
        curtailment = facts.curtail(read_curtailment(request, budget, caller_name(), now_ns), now_ns)
        warnings = self.directory.warnings_for(domain) + self.directory.warnings_of_limits(domain)
        return pb.CurtailDomainResponse(
            curtailment=curtailment, warnings=warnings, enforced=await self.enforcement.commit()
        )

    async def EndCurtailment(self, request: pb.EndCurtailmentRequest) -> pb.EndCurtailmentResponse:
        check_id("id", request.id)
        facts = self.directory.facts
        if (stored := facts.curtailments.get(request.id)) is None:
            raise NotFoundError(f"there is no curtailment {quoted(request.id)}")
        ended = facts.end_curtailment(stored, self.clock.now_ns())
        return pb.EndCurtailmentResponse(curtailment=ended, enforced=await self.enforcement.commit())

    async def ListCurtailments(self, request: pb.ListCurtailmentsRequest) -> pb.ListCurtailmentsResponse:
        def page() -> tuple[list[Curtailment], str]:
            by_start = {f"{each.start_time.seconds:012d} {each.id}": each for each in facts.curtailments.values()}
            return Pager(request).take_from(by_start, lambda _: True)

        facts = self.directory.facts
        curtailments, token = await facts.journal.durably(page)
        return pb.ListCurtailmentsResponse(curtailments=curtailments, next_page_token=token)

    async def MarkFeed(self, request: pb.MarkFeedRequest) -> pb.MarkFeedResponse:
        facts, membership = self.directory.facts, self.directory.membership
        async with self.fence.restricting():
            names = self.directory.names()
            pdu = resolve_pdu("domain", request.domain, names, force=request.force)
            check_text("reason", request.reason)
            outage = FeedOutage(domain=pdu, reason=request.reason, grace=grace_of(request), actor=caller_name())
            if not request.force:
                (names.require_nodes if request.down else names.require_known)("domain", pdu)
            self.fence.require_settled([pdu] * request.down)
            facts.mark_feed(outage, down=request.down)
        unpowered = [
            node
            for node in sorted(membership.nodes_in.get(pdu, ()))
            if all(feed in facts.outages for feed in filter(is_pdu, membership.domains_of[node]))
        ]
        response = pb.MarkFeedResponse(domain=pdu, unpowered_nodes=unpowered, warnings=self.directory.warnings_for(pdu))
        response.enforced = await self.enforcement.commit()
        return response

    async def PushReadings(self, request: pb.PushReadingsRequest) -> pb.PushReadingsResponse:
        check_count("readings", request.readings, MAX_BATCH_SIZE)
        await self.catch_up()
        names, now_ns, readings = self.directory.names(), self.clock.now_ns(), []
        for index, given in enumerate(request.readings):
            field = f"readings[{index}]"
            subject = self.directory.subject(f"{field}.subject", given.kind, given.subject, names)
            if not given.HasField("watts"):
                raise invalid_field(f"{field}.watts", "is required; leave out a meter that has no reading")
            check_range(f"{field}.watts", given.watts, MAX_CAP_WATTS)
            read_ns = time_ns(f"{field}.read_time", given.read_time) if given.HasField("read_time") else now_ns
            if read_ns > now_ns + _CLOCK_SKEW_NS:
                raise invalid_field(f"{field}.read_time", "is in the future")
            readings.append(
                Meter(kind=given.kind, subject=subject, watts=given.watts, read_time=timestamp(min(read_ns, now_ns)))
            )
        readings.sort(key=lambda reading: reading.read_time.ToNanoseconds())
        enforced = await self._change_meters({key_of(reading): reading for reading in readings}, "readings.pushed")
        return pb.PushReadingsResponse(enforced=enforced)

    async def ListMeters(self, request: pb.ListMetersRequest) -> pb.ListMetersResponse:
        by_key = self.meter_store.meters.by_key
        meters, token = Pager(request).take_from(by_key, lambda meter: meter.silent or not request.only_silent)
        return pb.ListMetersResponse(meters=meters, next_page_token=token)

    async def ClearMeters(self, request: pb.ClearMetersRequest) -> pb.ClearMetersResponse:
        check_id("subject", request.subject)
        found = self._meters_of(request.subject)
        silent = [meter for meter in found if meter.silent]
        if found and not silent:
            raise FailedPreconditionError(
                f"the meter on {quoted(request.subject)} is not silent, so its reading stands"
            )
        enforced = await self._change_meters(dict.fromkeys(map(key_of, silent)), "meters.cleared")
        return pb.ClearMetersResponse(meters=silent, enforced=enforced)

    async def ListDomains(self, request: pb.ListDomainsRequest) -> pb.ListDomainsResponse:
        check_count("names", request.names, MAX_BATCH_SIZE)
        pager, named = Pager(request), set(request.names)
        await self.catch_up()
        curtailed = self.directory.facts.open_curtailments(self.clock.now_ns())
        domains, token = await self.directory.facts.journal.durably(
            lambda: pager.take(
                (name, self._describe(name, curtailed.get(name, [])))
                for name in sorted(self.directory.domains())
                if name > pager.after and (not named or name in named)
            )
        )
        if caller_tenant():
            return pb.ListDomainsResponse(domains=map(_for_a_tenant, domains), next_page_token=token)
        use_of = await self.use_of([domain.name for domain in domains])
        for domain in domains:
            if domain.name in use_of:
                domain.use.CopyFrom(use_of[domain.name])
                domain.used_watts = domain.use.used_watts
        return pb.ListDomainsResponse(domains=domains, next_page_token=token)

    async def WatchFacility(self, request: pb.WatchFacilityRequest) -> AsyncGenerator[pb.WatchFacilityResponse]:
        async with aclosing(watch_facility(self.directory, self.meter_store.meters, request)) as responses:
            async for response in responses:
                yield response

    async def FindRestrictions(self, request: pb.FindRestrictionsRequest) -> pb.FindRestrictionsResponse:
        check_name("node", request.node)
        check_count("present_domains", request.present_domains, _MAX_DOMAINS_OF_A_NODE)
        check_count("wanted_domains", request.wanted_domains, _MAX_DOMAINS_OF_A_NODE)
        facts, present, wanted = self.directory.facts, set(request.present_domains), set(request.wanted_domains)
        async with self.fence.answering:
            found = facts.restrictions(present | wanted, and_twins_of=wanted - present)
            if (left := present - wanted) and left.isdisjoint(each.domain for each in found):
                self.fence.note_free_to_leave(request.node, left)
        # A removal that is then taken back must not have let a node go.
        await facts.journal.settled()
        return pb.FindRestrictionsResponse(domains=found)

    async def AcknowledgeFacility(self, request: pb.AcknowledgeFacilityRequest) -> pb.AcknowledgeFacilityResponse:
        return pb.AcknowledgeFacilityResponse(latest=self.enforcement.acknowledge(request.acknowledgement))

    def _plan(self, request: pb.ApplyBudgetsRequest) -> pb.ApplyBudgetsResponse:
        facts = self.directory.facts
        supplies = read_supplies(request, self.directory.names()) if request.supplies else []
        unsupplied = {supply.domain for supply in supplies if supply.off}
        differences, warnings = plan_budgets(request, facts.budgets, self.directory.membership.nodes_in, unsupplied)
        _require_uncurtailed(differences, facts.open_curtailments(self.clock.now_ns()))
        sharing = (each.after.domain for each in differences if each.after.share_power and not each.before.share_power)
        warnings += islice(chain.from_iterable(map(self.directory.warnings_of_limits, sharing)), MAX_WARNINGS)
        changed = facts.changed_supplies(supplies)
        return pb.ApplyBudgetsResponse(differences=differences, warnings=warnings, supplies=changed)

    async def _change_meters(self, changes: Mapping[str, Meter | None], action: str) -> bool:
        if changes:
            await self.meter_store.change_durably(changes)
            self.directory.facts.note_meters(len(changes), action)
        return await self.enforcement.commit()

    def _meters_of(self, subject: str) -> list[Meter]:
        """Nothing for a subject that exists and has none, so that clearing twice is fine."""
        membership, by_key = self.directory.membership, self.meter_store.meters.by_key
        uuids = (subject, *membership.devices_in.get(subject, ()))
        keys = [meter_key(METER_KIND_HOST, subject), *(meter_key(METER_KIND_GPU, uuid) for uuid in uuids)]
        found = [by_key[key] for key in (*keys, meter_key(METER_KIND_PDU, subject)) if key in by_key]
        if found or subject in membership.devices_in or subject in membership.node_of:
            return found
        # A PDU's meter outlives its last node.
        metered = (meter.subject for meter in by_key.values() if meter.kind == METER_KIND_PDU)
        names = DomainNames(self.directory.domains().union(metered))
        try:
            pdu = resolve_pdu("subject", subject, names)
            names.require_known("subject", pdu)
        except InvalidArgumentError as error:
            raise NotFoundError(
                f"there is no node or device {quoted(subject)}, and as a PDU, {error.message}"
            ) from None
        return [by_key[key] for key in [meter_key(METER_KIND_PDU, pdu)] if key in by_key]

    def _describe(self, name: str, curtailments: Sequence[Curtailment]) -> pb.Domain:
        facts, membership, by_key = self.directory.facts, self.directory.membership, self.meter_store.meters.by_key
        budget, nodes = facts.budgets.get(name), membership.nodes_in.get(name, ())
        meters = (by_key.get(meter_key(METER_KIND_GPU, uuid)) for node in nodes for uuid in membership.devices_in[node])
        readings = [meter.watts for meter in meters if meter and not meter.silent]
        estimates = [membership.estimated_watts[node] for node in nodes if node in membership.estimated_watts]
        lowered = (each.limit_watts for each in curtailments if has_begun(each, self.clock.now_ns()))
        return pb.Domain(
            name=name,
            limit_watts=min([budget.limit_watts, *lowered]) if budget else None,
            curtailments=curtailments,
            budget=budget,
            nodes=len(nodes),
            measured_gpu_watts=sum(readings) if readings else None,
            measured_gpus=len(readings),
            holds=facts.holds_on(name),
            outage=facts.outages.get(name),
            estimated_hosts=len(estimates),
            estimated_host_watts=sum(estimates),
        )


def _require_uncurtailed(
    differences: Sequence[pb.BudgetDifference], curtailed: Mapping[str, Sequence[Curtailment]]
) -> None:
    """A curtailment would end with its budget, though nobody had ended it."""
    for domain in (each.before.domain for each in differences if not each.HasField("after")):
        if domain in curtailed:
            raise FailedPreconditionError(
                f"{domain} cannot lose its budget before curtailment {curtailed[domain][0].id} has ended; "
                "`rackwise facility end-curtailment` ends it",
                reason="CURTAILED",
            )


def _for_a_tenant(domain: pb.Domain) -> pb.Domain:
    """Power in use, measured or booked, is the other tenants' work."""
    shown = only_fields(domain, ("name", "limit_watts", "nodes"))
    shown.holds.extend(
        only_fields(hold, ("domain", "reason", "drain", "start_time", "end_time")) for hold in domain.holds
    )
    if domain.HasField("outage"):
        shown.outage.CopyFrom(only_fields(domain.outage, ("domain", "reason")))
    return shown
