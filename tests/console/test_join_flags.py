"""Which peer addresses the join command carries."""

import json

import pytest

from rackwise_console.actions.joining import peer_flags

ADDRESSES = {"scheduler": "cp:7400", "inventory": "cp:7401", "facility": "cp:7402", "attestation": "cp:7403"}


@pytest.mark.parametrize("peers", [{}, {"scheduler": "127.0.0.1:7500", "facility": "other:7502"}])
def test_the_usual_ports_need_no_setting(peers):
    assert peer_flags(ADDRESSES, peers, "") == []


@pytest.mark.parametrize(
    ("known", "host", "given"),
    [
        ("127.0.0.1:9000", "", "cp:9000"),
        ("127.0.0.1:9000", "outside", "outside:9000"),
        ("a:9000,b:9001", "", "a:9000,b:9001"),
    ],
)
def test_a_custom_port_is_given_as_the_new_host_reaches_it(known, host, given):
    flag, setting = peer_flags(ADDRESSES, {"scheduler": known, "inventory": "cp:7501"}, host)
    assert (flag, json.loads(setting.removeprefix("peer_addresses="))) == ("--set", {"scheduler": given})
