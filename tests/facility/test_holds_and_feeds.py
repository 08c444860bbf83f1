"""HoldDomain, UnholdDomain and MarkFeed."""

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError
from rackwise.limits import MAX_HOLDS_PER_DOMAIN
from rackwise.v1.facility_pb2 import FacilityFact, HoldDomainRequest, MarkFeedRequest, UnholdDomainRequest

RACK = "rack:fra/b/r02"


def hold(**fields):
    return HoldDomainRequest(**{"domain": "rack:r02"} | fields)


async def reasons(facility):
    return [each.reason for each in (await facility.domains())[RACK].holds]


async def test_holds_add_up_and_last_through_a_restart(facility):
    await facility.call(hold(reason="later", start_time=facility.after(60)))
    await facility.call(hold(reason="first"))
    stored = (await facility.call(hold(reason="second", drain=True, grace={"seconds": 5}))).hold
    assert (stored.domain, stored.drain, stored.grace.seconds, bool(stored.actor)) == (RACK, True, 5, True)
    await facility.restart()
    assert sorted(await reasons(facility)) == ["first", "later", "second"]


async def test_holds_are_lifted_one_by_one_and_a_retried_one_is_stored_once(facility):
    drain = (await facility.call(hold(reason="drain", drain=True))).hold
    facility.pass_time(1)
    assert (await facility.call(hold(reason="drain", drain=True))).hold == drain
    audit = (await facility.call(hold(reason="audit"))).hold
    later = (await facility.call(hold(reason="later", start_time=facility.after(60)))).hold
    response = await facility.call(UnholdDomainRequest(domain=RACK, hold_id=audit.id))
    assert (response.holds, response.remaining_holds, response.future_holds) == ([audit], [drain], [later])
    assert (await facility.call(UnholdDomainRequest(domain=RACK, hold_id=audit.id))).holds == []
    await facility.call(UnholdDomainRequest(domain=RACK, hold_id=later.id))
    assert await reasons(facility) == ["drain"]


async def test_an_unhold_meant_for_a_brief_hold_does_not_lift_an_open_ended_drain(facility):
    drain = (await facility.call(hold(reason="new PDU", drain=True))).hold
    brief = (await facility.call(hold(reason="audit", end_time=facility.after(10)))).hold
    with pytest.raises(FailedPreconditionError, match="has 2 holds in force") as refusal:
        await facility.call(UnholdDomainRequest(domain=RACK))
    assert all(word in refusal.value.message for word in (drain.id, brief.id, "new PDU", "--all"))
    assert sorted(await reasons(facility)) == ["audit", "new PDU"]
    await facility.call(UnholdDomainRequest(domain=RACK, include_future=True))
    assert await reasons(facility) == []


async def test_a_hold_that_was_stored_without_an_id_is_lifted_by_the_one_that_it_shows(facility):
    facts = facility.servicer.directory.facts
    facts.journal.put(facts.collection, FacilityFact(hold={"domain": RACK, "reason": "old"}), "hold.set")
    await facility.call(hold(reason="new"))
    await facility.restart()
    old = next(each for each in (await facility.domains())[RACK].holds if each.reason == "old")
    await facility.call(UnholdDomainRequest(domain=RACK, hold_id=old.id))
    await facility.restart()
    assert await reasons(facility) == ["new"]


async def test_unhold_leaves_the_holds_that_have_not_begun_unless_asked(facility):
    for reason, seconds in (("begun", 0), ("later", 1)):
        await facility.call(hold(reason=reason, start_time=facility.after(seconds)))
    response = await facility.call(UnholdDomainRequest(domain="rack:r02"))
    assert [each.reason for each in (*response.holds, *response.future_holds)] == ["begun", "later"]
    assert await reasons(facility) == ["later"]
    await facility.call(UnholdDomainRequest(domain="rack:r02", include_future=True))
    assert await reasons(facility) == []
    assert (await facility.call(UnholdDomainRequest(domain="rack:r02"))).holds == []


async def test_a_hold_is_gone_at_its_end(facility):
    await facility.call(hold(reason="brief", end_time=facility.after(10)))
    facility.pass_time(9)
    assert await reasons(facility) == ["brief"]
    facility.pass_time(1)
    assert await reasons(facility) == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"domain": "rack:r01"}, "could be"),
        ({"domain": "rack:r2"}, "did you mean rack:r02"),
        ({"domain": "rack:fra/r2", "drain": True}, "did you mean rack:fra/b/r02"),
        ({"reason": "x" * 513}, "reason"),
        ({"grace": {"seconds": 5}}, "without drain"),
        ({"drain": True, "grace": {"seconds": -1}}, "grace"),
        ({"end_time": {"seconds": 1}}, "in the future"),
        ({"start_time": {"seconds": 2 * 10**9}, "end_time": {"seconds": 2 * 10**9}}, "after start_time"),
        ({"start_time": {"seconds": 2**62}}, "start_time"),
        ({"end_time": {"seconds": 2 * 10**9, "nanos": -1}}, "end_time"),
    ],
)
async def test_a_wrong_hold_is_refused(facility, fields, words):
    await facility.refused(hold(**fields), InvalidArgumentError, words)


async def test_an_ambiguous_unhold_lifts_nothing(facility):
    await facility.call(hold(domain="rack:a/r01"))
    await facility.refused(UnholdDomainRequest(domain="rack:r01"), InvalidArgumentError, "could be")


async def test_a_domain_at_its_limit_of_holds_still_takes_a_retry(facility):
    for seconds in range(MAX_HOLDS_PER_DOMAIN):
        await facility.call(hold(start_time=facility.after(seconds)))
    await facility.refused(hold(), FailedPreconditionError, "which is the limit")
    await facility.call(hold(start_time=facility.after(0)))
    assert await reasons(facility) == [""] * MAX_HOLDS_PER_DOMAIN


async def test_a_forced_hold_without_nodes_is_called_out_and_lifted_by_its_short_name(facility):
    (warning,) = (await facility.call(hold(domain="rack:fra/b/r2", force=True))).warnings
    assert f"did you mean {RACK}" in warning
    await facility.call(UnholdDomainRequest(domain="rack:r2"))
    assert "rack:fra/b/r2" not in await facility.domains()
    await facility.refused(UnholdDomainRequest(domain="rack:fra/b/r2"), InvalidArgumentError, f"did you mean {RACK}")


async def test_marking_a_feed_names_only_the_nodes_left_without_one(facility):
    async def mark(domain, down):
        return (await facility.call(MarkFeedRequest(domain=domain, down=down, reason="swap"))).unpowered_nodes

    assert await mark("p2", True) == ["n2"]
    await facility.restart()
    assert await mark("pdu:fra/p1", True) == ["n1"]
    assert await mark("fra/p2", False) == await mark("p2", False) == []
    down = {name: each.outage.reason for name, each in (await facility.domains()).items() if each.HasField("outage")}
    assert down == {"pdu:fra/p1": "swap"}


async def test_a_forced_mark_on_a_feed_without_nodes_is_called_out(facility):
    (warning,) = (await facility.call(MarkFeedRequest(domain="fra/p11", down=True, force=True))).warnings
    assert "did you mean pdu:fra/p1" in warning


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"domain": "rack:r02"}, "not a PDU"),
        ({"domain": "p11"}, "did you mean pdu:p1"),
        ({"domain": "fra/P1"}, "did you mean pdu:fra/p1"),
        ({"domain": "fra/p11", "down": False}, "nothing to lift"),
        ({"domain": ""}, "domain"),
        ({"reason": "x" * 513}, "reason"),
        ({"grace": {"seconds": -1}}, "grace"),
    ],
)
async def test_a_wrong_feed_mark_is_refused(facility, fields, words):
    await facility.refused(MarkFeedRequest(**{"domain": "p1", "down": True} | fields), InvalidArgumentError, words)
