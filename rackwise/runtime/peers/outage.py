"""Logs a peer's outage once when it begins and once when it ends, however often a loop retries."""

import logging

import grpc

log = logging.getLogger(__name__)


class OutageLog:
    """Logs the start and the end of a retry loop's failures, and not each one."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._cause: str | None = None

    def failed(self, error: Exception) -> None:
        cause = (error.details() or "") if isinstance(error, grpc.aio.AioRpcError) else str(error) or "no answer"
        if cause != self._cause:
            log.warning("cannot %s; retrying", self._activity, extra={"cause": cause})
        self._cause = cause

    def worked(self) -> None:
        if self._cause is not None:
            log.info("can %s again", self._activity)
        self._cause = None
