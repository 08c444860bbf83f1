import json
import logging
from pathlib import Path

from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.telemetry.logs import StructuredFormatter
from rackwise.runtime.telemetry.tracing import continue_trace

TRACE_ID = "0af7651916cd43dd8448eb211c80319c"


def line(*, as_json, **extra):
    record = logging.makeLogRecord({"name": "rackwise", "levelname": "INFO", "msg": "%d GPUs", "args": (2,), **extra})
    return StructuredFormatter(as_json=as_json).format(record)


def test_a_record_is_one_json_object_with_its_fields():
    fields = json.loads(line(as_json=True, path=Path("a/b")))
    assert fields.pop("time").endswith("+00:00")
    assert fields == {"level": "info", "logger": "rackwise", "message": "2 GPUs", "path": "a/b"}


def test_a_field_cannot_break_a_line_of_text():
    assert line(as_json=False, cause="a\nb").endswith(' info 2 GPUs cause="a\\nb"')


def test_a_record_made_for_an_event_has_the_trace_of_the_call_behind_it():
    with continue_trace("apply", f"00-{TRACE_ID}-b7ad6b7169203331-01"):
        assert json.loads(line(as_json=True))["trace_id"] == TRACE_ID
        assert TRACE_ID in line(as_json=False)


def test_an_outage_is_logged_once_when_it_begins_and_once_when_it_ends(caplog):
    outage = OutageLog("reach inventory")
    with caplog.at_level(logging.INFO, "rackwise"):
        for _ in range(3):
            outage.failed(ConnectionError("refused"))
        for _ in range(3):
            outage.worked()
    assert caplog.messages == ["cannot reach inventory; retrying", "can reach inventory again"]
