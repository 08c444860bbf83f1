"""Takes one reading from one meter over HTTP, and never leaves that meter's origin."""

import os
import socket
import ssl
from contextlib import aclosing, suppress
from pathlib import Path

import httpx

from rackwise_facility.redfish.credentials import read_authorization
from rackwise_facility.redfish.payloads import MeterError, Payload, read_payload
from rackwise_facility.redfish.settings import MAX_URL_CHARS, RedfishMeter

MAX_BODY_BYTES = 1 << 20
MAX_RESOURCES_PER_READING = 8
_MAX_CAUSES = 8
_REDIRECTS = (301, 302, 303, 307, 308)
# Uncompressed, so that the size limit bounds memory too.
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "identity", "OData-Version": "4.0"}


def origin_of(url: httpx.URL) -> tuple[str, bytes, int | None]:
    return url.scheme, url.raw_host, url.port


class MeterReader:
    """Uses a transport rather than a client, which would bring proxies, .netrc, cookies and redirects."""

    def __init__(self, meter: RedfishMeter, transport: httpx.AsyncBaseTransport, credentials: Path | None) -> None:
        self._url = httpx.URL(meter.url)
        self._transport = transport
        self._credentials = credentials if meter.may_carry_credentials else None
        self._withholds_credentials = credentials is not None and self._credentials is None
        self._found_at: httpx.URL | None = None

    async def read(self) -> int:
        """Raises MeterError. It has no deadline of its own."""
        headers = _HEADERS | ({"Authorization": read_authorization(self._credentials)} if self._credentials else {})
        # Links are followed once, and again only after a failure.
        waiting, self._found_at = [self._found_at or self._url], None
        failure: MeterError | None = None
        for _ in range(MAX_RESOURCES_PER_READING):
            url = waiting.pop(0)
            try:
                payload = await self._fetch(url, headers)
                if payload.watts is not None:
                    self._found_at = url
                    return payload.watts
                if not payload.links:
                    raise MeterError("the meter answers, but its reading is null")
                waiting[:0] = [self._follow(url, link) for link in payload.links]
            except MeterError as error:
                failure = failure or error
                if not waiting:
                    raise failure from None
        raise MeterError(f"no reading within {MAX_RESOURCES_PER_READING} links and redirects")

    def _follow(self, base: httpx.URL, link: str) -> httpx.URL:
        if len(link) > MAX_URL_CHARS:
            raise MeterError(f"a link or redirect is longer than the limit of {MAX_URL_CHARS} characters")
        try:
            url = base.join(link)
        except (httpx.InvalidURL, ValueError):
            raise MeterError("a link or redirect is not a URL") from None
        if origin_of(url) != origin_of(self._url) or url.userinfo:
            raise MeterError("a link or redirect leads to another scheme, host or port, and is not followed")
        return url

    async def _fetch(self, url: httpx.URL, headers: dict[str, str]) -> Payload:
        try:
            async with aclosing(await self._send(httpx.Request("GET", url, headers=headers))) as response:
                if response.status_code in _REDIRECTS and "Location" in response.headers:
                    return Payload(links=(response.headers["Location"],))
                if response.status_code != httpx.codes.OK:
                    raise MeterError(self._describe_status(response.status_code))
                if response.headers.get("Content-Encoding", "identity").lower() != "identity":
                    raise MeterError("the answer is compressed, which was not asked for")
                body = bytearray()
                async for chunk in response.aiter_raw():
                    body += chunk
                    if len(body) > MAX_BODY_BYTES:
                        raise MeterError(f"the answer is larger than the limit of {MAX_BODY_BYTES >> 20} MiB")
        except (httpx.HTTPError, OSError, UnicodeError) as error:
            raise MeterError(_describe_failure(error)) from None
        return read_payload(bytes(body))

    async def _send(self, request: httpx.Request) -> httpx.Response:
        # A device may close an idle connection just as it is used again.
        with suppress(httpx.RemoteProtocolError, httpx.ReadError):
            return await self._transport.handle_async_request(request)
        return await self._transport.handle_async_request(request)

    def _describe_status(self, status: int) -> str:
        text = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
        if status not in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            return text
        if self._withholds_credentials:
            return f"{text}: credentials are not sent over plain http; use https"
        return f"{text}: " + (f"check {self._credentials}" if self._credentials else "set a credentials file")


def _describe_failure(error: Exception) -> str:
    """In our own words, since the HTTP library's messages quote what was sent and received."""
    cause: BaseException | None = error
    for _ in range(_MAX_CAUSES):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"the certificate is not trusted ({cause.verify_message}); check the CA file and the host's name"
        # These two only say that a read or write was waiting when the connection failed.
        if isinstance(cause, ssl.SSLError) and not isinstance(cause, ssl.SSLWantReadError | ssl.SSLWantWriteError):
            return f"TLS failed: {cause.reason or 'the connection was closed'}"
        if isinstance(cause, socket.gaierror):
            return "the host's name does not resolve"
        if isinstance(cause, OSError) and not isinstance(cause, ssl.SSLError) and cause.errno:
            return f"the connection failed: {os.strerror(cause.errno)}"
        cause = cause and (cause.__cause__ or cause.__context__)
    return "cannot connect" if isinstance(error, httpx.ConnectError) else "the answer is cut short, or is not HTTP"
