"""The settings that both clients take."""

from typing import Any

from rackwise.sdk.routing import resolve_addresses


class Connection:
    def __init__(
        self,
        server: str | None = None,
        *,
        inventory: str | None = None,
        facility: str | None = None,
        attestation: str | None = None,
        socket: str | None = None,
        timeout_seconds: float = 30.0,
        retry_seconds: float = 10.0,
    ) -> None:
        """`server` is the address of `rackwise up`, or of the scheduler where the services run apart.

        `socket` is the path of this host's node service. Each address left out comes from its RACKWISE_* variable.
        A try may take `timeout_seconds`, and a call that finds the server unavailable is tried for `retry_seconds`.
        """
        own = {"inventory": inventory, "facility": facility, "attestation": attestation, "node": socket}
        self.addresses = resolve_addresses(server, own)
        self._timeout_seconds = timeout_seconds
        self._retry_seconds = retry_seconds
        self._channels: dict[str, Any] = {}
