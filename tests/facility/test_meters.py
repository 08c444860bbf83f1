"""PushReadings, ListMeters and ClearMeters."""

import pytest

from rackwise import FailedPreconditionError, InvalidArgumentError, NotFoundError
from rackwise.v1.facility_pb2 import ClearMetersRequest, ListMetersRequest, PushReadingsRequest
from rackwise.v1.power_pb2 import Meter
from tests.facility.facility_double import LOCATIONS, reading


async def test_pushed_readings_last_through_a_crash(facility):
    await facility.push(reading("pdu", "p1", 6000), reading("host", "n1", 900), reading("gpu", "n1-0", 0))
    await facility.restart()
    assert await facility.meters() == {"pdu:fra/p1": 6000, "n1": 900, "n1-0": 0}


async def test_the_newest_reading_wins_whatever_the_order_of_arrival(facility):
    newer, older = (reading("host", "n1", watts, read_time=facility.after(-age)) for watts, age in ((9, 1), (5, 2)))
    await facility.push(newer, older)
    await facility.push(older)
    await facility.restart()
    assert await facility.meters() == {"n1": 9}


async def test_a_meter_whose_clock_is_a_little_fast_does_not_shut_out_the_next_reading(facility):
    await facility.push(reading("host", "n1", 5, read_time=facility.after(30)))
    await facility.push(reading("host", "n1", 9))
    assert await facility.meters() == {"n1": 9}


@pytest.mark.parametrize(
    ("wrong", "error", "words"),
    [
        (Meter(subject="n1", watts=1), InvalidArgumentError, "kind is required"),
        (reading("host", "n1", None), InvalidArgumentError, "watts is required"),
        (reading("host", "n1", -1), InvalidArgumentError, "watts"),
        (reading("host", "n1", 2**62), InvalidArgumentError, "watts"),
        (reading("host", "n1", 1, read_time={"seconds": 2 * 10**9}), InvalidArgumentError, "in the future"),
        (reading("host", "", 1), InvalidArgumentError, "subject"),
        (reading("host", "n11", 1), NotFoundError, "did you mean n1"),
        (reading("gpu", "n1", 1), NotFoundError, "no such device"),
        (reading("pdu", "fra/p11", 1), NotFoundError, "did you mean pdu:fra/p1"),
        (reading("pdu", "rack:r02", 1), InvalidArgumentError, "not a PDU"),
    ],
)
async def test_one_wrong_reading_stops_them_all(facility, wrong, error, words):
    request = PushReadingsRequest(readings=[reading("pdu", "p1", 1), wrong])
    await facility.refused(request, error, rf"readings\[1\].*{words}")


async def test_too_many_readings_are_refused(facility):
    await facility.refused(PushReadingsRequest(readings=[reading("pdu", "p1", 1)] * 1001), InvalidArgumentError, "1000")


async def test_a_silent_meter_keeps_its_reading_and_a_new_one_revives_it(facility):
    await facility.push(reading("pdu", "p1", 6000), reading("pdu", "p2", 5000))
    facility.pass_time(31)
    await facility.push(reading("pdu", "p2", 4000))
    assert await facility.meters() == {"pdu:fra/p1": 6000, "pdu:fra/p2": 4000}
    assert await facility.meters(only_silent=True) == {"pdu:fra/p1": 6000}


async def test_clearing_a_node_forgets_its_silent_meters_for_good_and_no_others(facility):
    await facility.push(reading("host", "n1", 9), reading("gpu", "n1-0", 3), reading("host", "n2", 7))
    facility.pass_time(31)
    await facility.push(reading("gpu", "n1-1", 4))
    cleared = (await facility.call(ClearMetersRequest(subject="n1"))).meters
    assert {meter.subject: meter.watts for meter in cleared} == {"n1": 9, "n1-0": 3}
    await facility.restart()
    assert await facility.meters() == {"n1-1": 4, "n2": 7}


@pytest.mark.parametrize("typed", ["p1", "fra/p1", "pdu:p1", "pdu:fra/p1"])
@pytest.mark.parametrize("has_nodes", [True, False])
async def test_a_pdus_meter_is_cleared_by_any_of_its_names_even_once_its_nodes_have_left(facility, typed, has_nodes):
    await facility.push(reading("pdu", "p1", 6000))
    facility.pass_time(31)
    if not has_nodes:
        facility.servicer.directory.membership.apply(facility.node("n1", LOCATIONS["n1"]), facility.node("n1", {}))
    assert len((await facility.call(ClearMetersRequest(subject=typed))).meters) == 1
    assert await facility.meters() == {}


@pytest.mark.parametrize("subject", ["p1", "n1", "n1-0"])
async def test_clearing_what_has_no_reading_is_fine(facility, subject):
    assert (await facility.call(ClearMetersRequest(subject=subject))).meters == []


@pytest.mark.parametrize(
    ("subject", "error", "words"),
    [
        ("p1", FailedPreconditionError, "not silent"),
        ("p11", NotFoundError, "did you mean pdu:p1"),
        ("", InvalidArgumentError, "subject"),
    ],
)
async def test_a_live_or_unknown_meter_is_not_cleared(facility, subject, error, words):
    await facility.push(reading("pdu", "p1", 6000))
    await facility.refused(ClearMetersRequest(subject=subject), error, words)


async def test_meters_come_in_pages_by_kind_and_subject(facility):
    await facility.push(reading("pdu", "p1", 1), reading("host", "n2", 1), reading("gpu", "n3-0", 1))
    first = await facility.call(ListMetersRequest(page_size=2))
    last = await facility.call(ListMetersRequest(page_size=2, page_token=first.next_page_token))
    assert [meter.subject for meter in (*first.meters, *last.meters)] == ["n3-0", "n2", "pdu:fra/p1"]
    assert not last.next_page_token
    await facility.refused(ListMetersRequest(page_token="rubbish"), InvalidArgumentError, "page_token")
