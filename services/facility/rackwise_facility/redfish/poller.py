"""Reads every meter on a schedule, each in its own task, and reports each reading or failure."""

import asyncio
import ssl
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NoReturn

import httpx

from rackwise.runtime.peers.outage import OutageLog
from rackwise.runtime.startup import StartupError
from rackwise_facility.redfish.credentials import read_authorization
from rackwise_facility.redfish.payloads import MeterError
from rackwise_facility.redfish.reader import MeterReader, origin_of
from rackwise_facility.redfish.settings import RedfishMeter, RedfishSettings

MAX_READINGS_AT_ONCE = 256
# One PDU can be the meter of dozens of nodes, and its controller is small.
MAX_READINGS_AT_ONCE_PER_DEVICE = 4
_IDLE_CONNECTION_SECONDS = 60


class _Turns:
    """Failing meters queue apart from the others, so that any number of them can hang."""

    def __init__(self, at_once: int) -> None:
        self._working = asyncio.Semaphore(at_once)
        self._failing = asyncio.Semaphore(at_once)

    def take(self, *, failing: bool) -> asyncio.Semaphore:
        return self._failing if failing else self._working


class _Device:
    """One origin. Each has its own pool, since a shared one scans all its connections on every request."""

    def __init__(self, trust: ssl.SSLContext) -> None:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_CONNECTION_SECONDS)
        self.transport = httpx.AsyncHTTPTransport(verify=trust, trust_env=False, limits=limits)
        self.turns = _Turns(MAX_READINGS_AT_ONCE_PER_DEVICE)


class RedfishPoller:
    """Each poll ends in one callback, on the event loop. A null reading is a failure, never 0 W."""

    def __init__(
        self,
        settings: RedfishSettings,
        on_reading: Callable[[RedfishMeter, int], None],
        on_failure: Callable[[RedfishMeter, str], None],
    ) -> None:
        self._settings = settings
        self._on_reading = on_reading
        self._on_failure = on_failure
        self._turns = _Turns(MAX_READINGS_AT_ONCE)
        self._devices: dict[object, _Device] = {}
        self._meters: list[tuple[RedfishMeter, MeterReader, _Device]] = []
        meters = settings.redfish_meters
        for path in {settings.redfish_credentials_file, *(meter.credentials_file for meter in meters)}:
            _check_credentials(path)
        ca_files = [meter.ca_file or settings.redfish_ca_file for meter in meters]
        trust = {path: _load_trust(path) for path in {settings.redfish_ca_file, *ca_files} if path or meters}
        for meter, ca_file in zip(meters, ca_files, strict=True):
            try:
                key = origin_of(httpx.URL(meter.url)), ca_file
            except (httpx.InvalidURL, ValueError):
                raise StartupError(f"the url of the meter of {meter.subject} is not valid") from None
            if key not in self._devices:
                self._devices[key] = _Device(trust[ca_file])
            device, credentials = self._devices[key], meter.credentials_file or settings.redfish_credentials_file
            self._meters.append((meter, MeterReader(meter, device.transport, credentials), device))

    async def run(self) -> NoReturn:
        """Until cancelled, or until a callback raises."""
        async with AsyncExitStack() as transports, asyncio.TaskGroup() as tasks:
            for device in self._devices.values():
                await transports.enter_async_context(device.transport)
            for index, (meter, reader, device) in enumerate(self._meters):
                # Spread over one period, so that the meters are not all due at once.
                delay_seconds = self._settings.redfish_poll_seconds * index / len(self._meters)
                tasks.create_task(self._poll(meter, reader, device, delay_seconds))
            await asyncio.Event().wait()
        raise AssertionError("unreachable")

    async def _poll(self, meter: RedfishMeter, reader: MeterReader, device: _Device, delay_seconds: float) -> NoReturn:
        outage, failing = OutageLog(f"read the meter of {meter.subject}"), False
        clock = asyncio.get_running_loop().time
        await asyncio.sleep(delay_seconds)
        while True:
            due = clock() + self._settings.redfish_poll_seconds
            try:
                async with device.turns.take(failing=failing), self._turns.take(failing=failing):
                    watts = await self._read_in_time(reader)
            except MeterError as error:
                if not failing:
                    outage.failed(error)
                failing = True
                self._on_failure(meter, str(error))
            else:
                outage.worked()
                failing = False
                self._on_reading(meter, watts)
            await asyncio.sleep(max(0, due - clock()))

    async def _read_in_time(self, reader: MeterReader) -> int:
        # The HTTP library's timeouts start again with each byte, so a server that drips would never meet one.
        seconds = self._settings.redfish_timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                return await reader.read()
        except TimeoutError:
            raise MeterError(f"no complete answer within {seconds:g} s") from None


def _check_credentials(path: Path | None) -> None:
    try:
        if path:
            read_authorization(path)
    except MeterError as error:
        raise StartupError(str(error)) from None


def _load_trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        trust = ssl.create_default_context(cafile=ca_file)
    except ssl.SSLError:
        raise StartupError(f"the CA file {ca_file} holds no certificate in PEM form") from None
    except OSError as error:
        raise StartupError(f"the CA file {ca_file} cannot be read: {error.strerror}") from None
    # Lets the file hold an intermediate CA, or the device's own certificate.
    trust.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    # Python 3.13 turns this on, and it refuses the many devices whose certificates lack an extension of RFC 5280.
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return trust
