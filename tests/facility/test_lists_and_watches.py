"""ListDomains, WatchFacility and AcknowledgeFacility."""

from contextlib import aclosing

from rackwise import InvalidArgumentError
from rackwise.v1 import facility_pb2 as pb
from rackwise.v1.power_pb2 import DomainUse
from tests.facility.facility_double import budgets, reading


async def test_domains_come_in_pages_by_name(facility):
    first = await facility.call(pb.ListDomainsRequest(page_size=5))
    last = await facility.call(pb.ListDomainsRequest(page_size=5, page_token=first.next_page_token))
    assert [(domain.name, domain.nodes) for domain in (*first.domains, *last.domains)] == [
        ("pdu:fra/p1", 1),
        ("pdu:fra/p2", 2),
        ("rack:fra/a/r01", 1),
        ("rack:fra/b/r01", 1),
        ("rack:fra/b/r02", 1),
        ("room:fra/a", 1),
        ("room:fra/b", 2),
        ("site:fra", 3),
    ]
    assert not last.next_page_token
    named = await facility.call(pb.ListDomainsRequest(names=["site:fra", "site:nowhere"]))
    assert [domain.name for domain in named.domains] == ["site:fra"]
    await facility.refused(pb.ListDomainsRequest(page_size=-1), InvalidArgumentError, "page_size")


async def test_use_is_the_schedulers_word_and_absent_without_it(facility):
    facility.use = {"room:fra/a": DomainUse(used_watts=0), "site:fra": DomainUse(used_watts=70)}
    used = {name: each.used_watts for name, each in (await facility.domains()).items() if each.HasField("used_watts")}
    assert used == {"room:fra/a": 0, "site:fra": 70}


async def test_measured_gpu_draw_covers_only_recent_readings(facility):
    await facility.push(reading("gpu", "n1-0", 500))
    facility.pass_time(31)
    await facility.push(reading("gpu", "n2-0", 30), reading("gpu", "n3-1", 40), reading("host", "n3", 900))
    domains = await facility.domains()
    assert (domains["site:fra"].measured_gpu_watts, domains["site:fra"].measured_gpus) == (70, 2)
    assert not domains["room:fra/a"].HasField("measured_gpu_watts")


async def test_the_history_has_every_kind_of_change_and_the_snapshot_what_stands(facility):
    await facility.call(budgets({"room:a": 1}))
    await facility.call(pb.HoldDomainRequest(domain="room:a"))
    await facility.call(pb.UnholdDomainRequest(domain="room:a"))
    await facility.call(pb.MarkFeedRequest(domain="p1", down=True))
    await facility.push(reading("pdu", "p1", 1))
    opening, history = await facility.read(pb.WatchFacilityRequest(start={"after_revision": 0}), 2)
    actions = [change.event.action for change in history.changes]
    assert actions == ["budget.set", "hold.set", "hold.lifted", "feed.down", "readings.pushed"]
    (snapshot,) = await facility.read(pb.WatchFacilityRequest())
    assert {change.fact.WhichOneof("fact") for change in snapshot.changes} == {"budget", "outage", "meter_update"}
    assert opening.all_meters
    assert opening.meters == snapshot.meters != []


async def test_the_watch_sends_changed_readings_and_those_of_hosts_only_while_a_budget_exists(facility):
    async def sent():
        while not (response := await anext(stream)).changes:
            pass
        return response.all_meters, {meter.subject for meter in response.meters}

    await facility.push(reading("pdu", "p1", 1), reading("host", "n3", 1), reading("gpu", "n1-0", 1))
    async with aclosing(facility.servicer.WatchFacility(pb.WatchFacilityRequest())) as stream:
        assert await sent() == (True, {"pdu:fra/p1", "n1-0"})
        await facility.call(budgets({"room:b": 1}))
        assert await sent() == (True, {"pdu:fra/p1", "n3", "n1-0"})
        await facility.push(reading("gpu", "n2-0", 2))
        assert await sent() == (False, {"n2-0"})
        facility.pass_time(31)
        await facility.call(pb.ClearMetersRequest(subject="n3"))
        assert await sent() == (True, {"pdu:fra/p1", "n1-0", "n2-0"})
        await facility.call(budgets({}, prune=True))
        assert await sent() == (True, {"pdu:fra/p1", "n1-0", "n2-0"})


async def test_a_change_is_enforced_only_once_this_stores_revision_is_acknowledged(facility):
    async def enforced_after(revision, store_id):
        await facility.call(pb.AcknowledgeFacilityRequest(acknowledgement={"revision": revision, "store_id": store_id}))
        return (await facility.call(pb.HoldDomainRequest(domain="room:a"))).enforced

    assert not await enforced_after(0, "")
    latest = (await facility.call(pb.AcknowledgeFacilityRequest())).latest
    assert not await enforced_after(latest.revision, "another")
    assert not await enforced_after(latest.revision + 1, latest.store_id)
    assert await enforced_after(latest.revision, latest.store_id)
