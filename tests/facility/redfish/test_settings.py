from pathlib import Path

import pytest
from pydantic import ValidationError

from rackwise_facility.redfish.settings import MAX_METERS, RedfishMeter, RedfishSettings

URL = "https://127.0.0.1/redfish/v1/Chassis/1"


def test_values_may_all_be_text():
    meter = {"url": URL, "pdu": "pdu:fra / p1", "ca_file": "~/ca.pem"}
    settings = RedfishSettings(redfish_meters=[meter], redfish_poll_seconds="2.5")
    assert settings.redfish_poll_seconds == 2.5
    assert settings.redfish_meters == [RedfishMeter(url=URL, pdu="fra/p1", ca_file=Path.home() / "ca.pem")]


@pytest.mark.parametrize(
    ("meters", "cause"),
    [
        ([{"url": URL}], "exactly one of pdu and node"),
        ([{"url": URL, "pdu": "p1", "node": "n1"}], "exactly one of pdu and node"),
        ([{"url": URL, "pdu": "p1,p2"}], "write one PDU's name"),
        ([{"url": URL, "pdu": "a/b/c"}], "write one PDU's name"),
        ([{"url": URL, "node": "n 1"}], "must start with a letter or digit"),
        ([{"url": "127.0.0.1/redfish", "node": "n1"}], "must look like"),
        ([{"url": "https://127.0.0.1:port/", "node": "n1"}], "must look like"),
        ([{"url": URL + "/Power#/PowerControl/1", "node": "n1"}], "whole resource"),
        ([{"url": "https://root:hunter2@127.0.0.1/", "node": "n1"}], "credentials file"),
        ([{"url": "http://bmc.invalid/", "node": "n1", "credentials_file": "c"}], "plain http"),
        ([{"url": URL, "node": "n1"}] * 2, "two meters for node:n1"),
        ([{}] * (MAX_METERS + 1), "the limit is"),
        ("https://root:hunter2@127.0.0.1/", "must be a list"),
    ],
)
def test_a_wrong_meter_is_refused_without_repeating_its_url(meters, cause):
    with pytest.raises(ValidationError, match=cause) as raised:
        RedfishSettings(redfish_meters=meters)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        ("https://bmc.invalid", True),
        ("http://[::1]:80", True),
        ("http://localhost", True),
        ("http://bmc.invalid", False),
    ],
)
def test_credentials_need_https_or_loopback(origin, allowed):
    assert RedfishMeter(url=origin, node="n1").may_carry_credentials is allowed
