"""Structured logs on standard error: one line for each record, with its trace id and its `extra` fields."""

import json
import logging
from datetime import UTC, datetime

from opentelemetry import trace

from rackwise.facts.tokens import without_tokens

_STANDARD_FIELDS = {*logging.makeLogRecord({}).__dict__, "message", "asctime"}


class StructuredFormatter(logging.Formatter):
    """Writes a log record as one line, of JSON or of text."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = {key: value for key, value in record.__dict__.items() if key not in _STANDARD_FIELDS}
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            fields |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            head = {"time": time, "level": level, "logger": record.name, "message": message}
            return without_tokens(json.dumps(head | fields, default=str))
        pairs = [f"{key}={json.dumps(value, default=str)}" for key, value in fields.items()]
        return without_tokens(" ".join([time, level, message, *pairs]))


def configure_logs(level: str, log_format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(StructuredFormatter(as_json=log_format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for package in ("", "_inventory", "_scheduler", "_facility", "_attestation", "_node"):
        logging.getLogger(f"rackwise{package}").setLevel(level.upper())
