"""Input that could be taken for something else is refused, and files read alike however they were saved."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackwise import Client, InvalidArgumentError
from rackwise._sdk.facility_calls import hold_domain
from rackwise.text import decode_text
from rackwise_cli.files.secrets import read_secrets


@pytest.fixture
def berlin(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(("typed", "cause"), [("2027-03-28 02:30", "does not exist"), ("2027-10-31 02:30", "twice")])
def test_a_local_time_that_the_clocks_skip_or_repeat_is_refused(cli, berlin, typed, cause):
    finished = cli("facility", "hold", "rack:r1", "--start", typed)
    assert (finished.status, cause in finished.err) == (2, True)
    with pytest.raises(InvalidArgumentError, match=cause):
        hold_domain("rack:r1", start=datetime.fromisoformat(typed))
    assert hold_domain("rack:r1", start=datetime.fromisoformat(f"{typed}+01:00")).request.start_time.seconds


def test_a_skipped_time_is_refused_in_a_named_zone_too():
    with pytest.raises(InvalidArgumentError, match="does not exist"):
        hold_domain("rack:r1", start=datetime(2027, 3, 14, 2, 30, tzinfo=ZoneInfo("America/New_York")))


@pytest.mark.parametrize("variable", ["RACKWISE_TOKEN", "RACKWISE_TOKEN_FILE", "RACKWISE_CONTEXT"])
def test_an_empty_variable_does_not_fall_back_to_the_admin(cli, monkeypatch, tmp_path, variable):
    (tmp_path / "admin.token").write_text("rw_" + "5e" * 32)
    monkeypatch.setenv("RACKWISE_STATE", str(tmp_path))
    monkeypatch.setenv(variable, "")
    finished = cli("identity", "whoami")
    assert (finished.status, f"{variable} is set, but empty" in finished.err) == (2, True)
    with pytest.raises(InvalidArgumentError):
        Client()


@given(
    st.lists(st.sampled_from(["Zoë", "Köln", "5 €", "1,5 kW", "\n", "<?xml encoding='koi8-r'?>", "“q”"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]),
)
def test_text_reads_alike_in_each_encoding(words, encoding):
    assert decode_text(" ".join(words).encode(encoding)) == " ".join(words)


def test_a_secret_that_is_not_text_is_refused_and_never_recoded(tmp_path):
    (tmp_path / "key").write_bytes(b"\xe9\x80key")
    with pytest.raises(InvalidArgumentError, match="not UTF-8 text"):
        read_secrets([f"KEY={tmp_path / 'key'}"])
