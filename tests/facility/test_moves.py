"""A node's domains change by its labels, and that never lifts a budget, a hold or a feed's mark by the way."""

import asyncio

import pytest

from rackwise import Budget, FailedPreconditionError, InvalidArgumentError, UnavailableError
from tests.facility.fleet import ELSEWHERE, R01, R02, domains, fill, join, open_fleet, registration
from tests.secure import open_site, refusal


@pytest.fixture
async def client(tmp_path):
    async with open_fleet(tmp_path) as (_, admin):
        for name, labels in (("a1", R01), ("a2", R01), ("b1", R02)):
            await join(admin, name, labels)
        yield admin


async def cap(client, domain, watts=6000, **options):
    await client.apply_budgets([Budget(domain=domain, cap_watts=watts)], **options)


async def test_a_held_and_capped_rack_whose_nodes_get_a_row_keeps_both(client):
    await cap(client, "rack:r01")
    await client.hold_domain("rack:r01")
    for labels in ({"row": "1"}, {"room": "a"}, {"site": "ams"}, {"site": ""}, {"rack": ""}, {"rack": "r09"}):
        error = await refusal(client.label_node("a1", labels))
        assert (error.reason, "rack:fra/r01, which has a budget and a hold" in error.message) == (
            "LEAVES_RESTRICTION",
            True,
        )
    await client.label_node("a1", {"owner": "lab"})
    assert await fill(client, selector="rack=r01") == 0
    await client.unhold_domain("rack:r01")
    assert await fill(client, selector="rack=r01") == 8


async def test_a_node_moves_to_another_rack_and_forcing_one_rename_does_not_let_the_next_through(client):
    await cap(client, "rack:r01")
    moved = await client.label_node("a1", {"rack": "r02"})
    assert moved.warnings == ["node a1 will leave rack:fra/r01, which has a budget, for rack:fra/r02"]
    await client.label_node("a1", remove=["rack"])
    for labels in ({"row": "1"}, {"site": "ams"}):
        assert (await client.label_node("a1", labels, force=True)).warnings
        assert (await refusal(client.label_node("a2", labels))).reason == "LEAVES_RESTRICTION"
        await client.label_node("a1", remove=labels, force=True)


async def test_removing_the_label_that_put_a_node_in_a_capped_rack_is_refused(client):
    await join(client, "bare")
    await client.label_node("bare", R02)
    await cap(client, "rack:r02")
    assert (await refusal(client.label_node("bare", remove=["rack"]))).reason == "LEAVES_RESTRICTION"
    await client.retire_node("bare")
    assert (await refusal(client.label_node("bare", remove=["rack"]))).reason == "LEAVES_RESTRICTION"


async def test_a_node_whose_feeds_are_down_gets_no_made_up_one(client):
    for pdu in ("p1", "p2"):
        await client.mark_feed(pdu, down=True)
    for feeds in ("", "p9", "p1,p2,p9", "P1,P2"):
        assert (await refusal(client.label_node("a1", {"pdu": feeds}))).reason == "LEAVES_RESTRICTION"
    assert (await join(client, "a1", R01 | {"pdu": "p1,p2,p3"})).labels["pdu"] == "p1,p2"
    assert await fill(client, selector="rack=r01") == 0
    await client.label_node("a1", {"pdu": "p3,p4"})
    assert await fill(client, selector="rack=r01") == 8


async def test_a_nodes_own_report_never_takes_it_out_of_a_restriction(client):
    await cap(client, "rack:r01")
    for labels in (R01 | {"row": "1"}, {}, R01 | {"rack": "R01"}, R01 | {"rack": "r02"}):
        node = await join(client, "a1", labels | {"tier": "new"})
        assert dict(node.labels) == R01 | {"tier": "new"}
        assert "rack:fra/r01, which has a budget" in node.kept_labels_reason
    node = (await client.label_node("a1", remove=["rack"])).node
    assert (node.labels["rack"], node.kept_labels, node.kept_labels_reason) == ("r02", {}, "")


async def test_a_node_that_reports_another_capped_rack_is_refused_since_either_could_be_overloaded(client):
    for rack in ("rack:r01", "rack:r02"):
        await cap(client, rack)
    assert "`rackwise label a1` moves it" in (await refusal(client.call(registration("a1", R02)))).message
    await client.label_node("a1", R02)
    assert dict((await join(client, "a1", R02)).labels) == R02


async def test_a_twin_of_a_rack_is_refused_with_the_near_name_unless_forced(client):
    await join(client, "bare")
    for labels in ({"rack": "r02"}, {"site": "fra", "rack": "R02"}, {"site": "FRA", "rack": "r2"}):
        for attempt in (
            client.label_node("bare", labels),
            client.call(registration("new", labels)),
            client.call(registration("bare", labels)),
        ):
            with pytest.raises(FailedPreconditionError, match=r"did you mean rack:fra/r02\?"):
                await attempt
    await client.label_node("bare", {"rack": "r02"}, force=True)
    forced = registration("new", {"site": "fra", "rack": "R02"})
    forced.force = True
    await client.call(forced)
    assert {"rack:r02", "rack:fra/R02"} <= (await domains(client)).keys()


@pytest.mark.parametrize("key", ["Rack", "SITE", "PDU"])
async def test_a_levels_key_with_capitals_is_refused_unless_forced(client, key):
    await join(client, "bare")
    for attempt in (
        client.label_node("bare", {key: "x"}),
        client.label_node("a1", {key: "x"}),
        client.call(registration("new", {key: "x"})),
        client.call(registration("bare", {key: "x"})),
    ):
        error = await refusal(attempt)
        assert (error.reason, f"{key.lower()}, in lower case" in error.message) == ("TWIN_DOMAIN", True)
    await client.label_node("bare", {key: "x"}, force=True)
    forced = registration("new", {key: "x"})
    forced.force = True
    await client.call(forced)
    # A node that has such a key goes on reporting, and can be given other labels or lose that one.
    assert (await join(client, "new", {key: "x"})).labels[key] == "x"
    await client.label_node("new", {"Owner": "lab"})
    assert dict((await client.label_node("new", {key: ""})).node.labels) == {"Owner": "lab"}


async def test_a_budget_that_came_before_its_rack_has_no_twin_either(client):
    await cap(client, "rack:fra/r03", force=True)
    assert "did you mean rack:fra/r03" in (await refusal(client.call(registration("c1", {"rack": "r03"})))).message
    await join(client, "c1", {"site": "fra", "rack": "r03"})
    await join(client, "d1", {"site": "ams", "rack": "r03"})


async def test_a_rack_without_restrictions_gets_its_row_and_a_node_that_missed_that_is_not_restored(client):
    await client.retire_node("a2")
    await join(client, "a3", R01)
    await client.label_node("a1", {"row": "1"})
    await join(client, "a3", R01 | {"row": "1"})
    await cap(client, "rack:r01")
    assert "did you mean rack:fra/1/r01" in (await refusal(client.restore_node("a2"))).message
    await client.label_node("a2", {"row": "1"})
    await client.restore_node("a2")
    assert (await domains(client))["rack:fra/1/r01"].nodes == 3


async def test_of_a_hold_and_a_rename_at_once_exactly_one_succeeds(client):
    async def after(turns, call):
        for _ in range(turns):
            await client.get_node("b1")
        return await call

    for number in range(9):
        await join(client, f"n{number}", {"site": "fra", "rack": f"x{number}"}, gpus=0)
        outcomes = await asyncio.gather(
            after(number % 3, client.hold_domain(f"rack:fra/x{number}")),
            after(number // 3, client.label_node(f"n{number}", {"row": "1"})),
            return_exceptions=True,
        )
        (refused,) = (each for each in outcomes if isinstance(each, Exception))
        assert isinstance(refused, InvalidArgumentError | FailedPreconditionError)


@pytest.mark.slow
async def test_while_facility_is_down_no_node_changes_its_domains_unless_forced(tmp_path):
    async with open_site(tmp_path, silence_seconds=600) as site:
        admin = (await site.apart({"nodes": [ELSEWHERE["nodes"][0] | {"labels": R01}]})).client(retry_seconds=0)
        await site.stop("facility")
        with pytest.raises(UnavailableError, match="is facility running"):
            await admin.label_node("spare", {"row": "1"})
        await admin.label_node("spare", {"owner": "lab"})
        assert (await admin.label_node("spare", {"row": "1"}, force=True)).node.labels["row"] == "1"
