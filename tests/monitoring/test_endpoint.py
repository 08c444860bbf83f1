import socket
from contextlib import ExitStack, suppress
from itertools import count
from types import SimpleNamespace

import httpx
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from rackwise.runtime.startup import StartupError
from rackwise.runtime.telemetry.metrics import endpoint
from rackwise.runtime.telemetry.metrics.endpoint import MAX_CONNECTIONS, serving
from rackwise.runtime.telemetry.metrics.exposition import as_text
from tests.processes import eventually


def get(address, path="/metrics", **headers):
    return httpx.get(f"http://{address}{path}", headers=headers, timeout=60, trust_env=False)


def test_names_buckets_and_awkward_labels_are_written_as_prometheus_reads_them():
    meter = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False).get_meter("rackwise")
    meter.create_counter("a.count", description="Some.").add(2, {"model": 'x"\\\n'})
    spread = meter.create_histogram("b.time", "s", "Long.", explicit_bucket_boundaries_advisory=(1, 5))
    for seconds in (1, 2, 9):
        spread.record(seconds)
    assert as_text(reader.get_metrics_data()).decode().splitlines() == [
        "# HELP a_count_total Some.",
        "# TYPE a_count_total counter",
        r'a_count_total{model="x\"\\\n"} 2',
        "# HELP b_time_seconds Long.",
        "# TYPE b_time_seconds histogram",
        'b_time_seconds_bucket{le="1.0"} 1',
        'b_time_seconds_bucket{le="5.0"} 2',
        'b_time_seconds_bucket{le="+Inf"} 3',
        "b_time_seconds_sum{} 12",
        "b_time_seconds_count{} 3",
    ]


def test_it_compresses_only_for_those_who_ask_and_serves_nothing_else():
    with serving("127.0.0.1:0", lambda: b"text") as address:
        plain, packed = get(address, **{"Accept-Encoding": "identity"}), get(address)
        assert (plain.text, plain.headers.get("Content-Encoding")) == ("text", None)
        assert (packed.text, packed.headers.get("Content-Encoding")) == ("text", "gzip")
        assert get(address, "/").status_code == 404


def test_an_answer_is_given_again_for_four_times_as_long_as_it_took(monkeypatch):
    def collect():
        clock.seconds += 1
        return b"%d" % next(answers)

    answers, clock = count(), SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(endpoint, "time", clock)
    with serving("127.0.0.1:0", collect) as address:
        for clock.seconds, expected in ((0, "0"), (4.9, "0"), (5, "1")):
            assert get(address).text == expected


def test_connections_past_the_limit_are_closed_until_others_leave(monkeypatch):
    def is_served():
        with suppress(httpx.TransportError):
            return get(address).text

    monkeypatch.setattr(endpoint._Handler, "timeout", 600)
    with serving("127.0.0.1:0", lambda: b"text") as address:
        with ExitStack() as idle:
            for _ in range(MAX_CONNECTIONS):
                idle.enter_context(socket.create_connection(address.split(":"), 60))
            assert not is_served()
        eventually(is_served)


@pytest.mark.parametrize("listen", ["9464", "127.0.0.1:port", "127.0.0.1:70000"])
def test_a_malformed_address_is_refused(listen):
    with pytest.raises(StartupError, match="write HOST:PORT"), serving(listen, bytes):
        pass
