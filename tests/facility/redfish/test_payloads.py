import json

import pytest

from rackwise_facility.redfish.payloads import MeterError, Payload, read_payload
from tests.facility.redfish.device import link, metrics


def read(resource):
    return read_payload(resource if isinstance(resource, bytes) else json.dumps(resource).encode())


def phases(*readings):
    return {"PolyPhasePowerWatts": {f"Line{n}ToNeutral": {"Reading": each} for n, each in enumerate(readings, 1)}}


@pytest.mark.parametrize(
    ("resource", "watts"),
    [
        (metrics(1200.01), 1201),
        (metrics(0), 0),
        (b"\xef\xbb\xbf" + json.dumps(metrics(7)).encode(), 7),
        ({"PowerControl": [{"PowerConsumedWatts": 410}, {"PowerConsumedWatts": 90}]}, 410),
        ({"Reading": 55.5, "ReadingType": "Power"}, 56),
        ({"Reading": 1.1, "ReadingUnits": "kW"}, 1100),
        (phases(100, 200, 300.5), 601),
        (phases(100, 200) | metrics(310), 310),
        (phases(100, 200) | metrics(None), 300),
    ],
)
def test_watts_are_read_and_rounded_up(resource, watts):
    assert read(resource) == Payload(watts)


@pytest.mark.parametrize(
    "resource",
    [
        metrics(None),
        {"PowerWatts": None},
        {"PowerWatts": {}},
        {"PowerControl": []},
        {"PowerControl": [{"PowerConsumedWatts": None}, {"PowerConsumedWatts": 90}]},
        {"PowerControl": [{"PowerConsumedWatts": 0, "Status": {"State": "Absent"}}]},
        {"Reading": None, "ReadingUnits": "W"},
        {"Reading": 0, "ReadingUnits": "W", "Status": {"State": "UnavailableOffline"}},
        phases(100, None, 300),
        phases(),
    ],
)
def test_a_null_or_partial_reading_is_no_reading(resource):
    assert read(resource) == Payload(None)


@pytest.mark.parametrize(
    ("resource", "cause"),
    [
        (b"<html>", "not JSON"),
        (b"\xff\xfe\x00", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="nested"),
        ([], "not a JSON object"),
        ({"Name": "Fan"}, "no power reading"),
        (metrics(-1), "negative"),
        (metrics(float("nan")), "not a number"),
        (metrics(float("inf")), "over the limit"),
        (metrics(10**400), "over the limit"),
        (metrics("12"), "not a number"),
        (metrics(True), "not a number"),
        ({"PowerWatts": 12}, "PowerWatts is not a JSON object"),
        ({"PowerControl": {}}, "not a list"),
        ({"Reading": 31, "ReadingType": "Temperature", "ReadingUnits": "Cel"}, "ReadingType is not Power"),
        ({"Reading": 31, "ReadingType": "Power", "ReadingUnits": "kW.h"}, "neither W nor kW"),
        ({"Reading": 31}, "neither W nor kW"),
        ({"Members": [link("/1"), link("/2")]}, "give one member's URL"),
        ({"Metrics": {}}, "Metrics has no @odata.id"),
    ],
)
def test_rubbish_is_an_error_that_names_the_cause(resource, cause):
    with pytest.raises(MeterError, match=cause):
        read(resource)
