"""Requests to the identity provider, each bounded in time and size."""

import asyncio
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import httpx

from rackwise.errors import UnavailableError
from rackwise_attestation.credentials.sign_in.urls import is_on_loopback

TIMEOUT_SECONDS = 8.0
MAX_ANSWER_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    content: dict[str, Any]


def no_answer(problem: str) -> UnavailableError:
    """The provider has said nothing about the person, so asking again may help."""
    message = f"the identity provider {problem}"
    return UnavailableError(message, reason="PROVIDER_UNAVAILABLE", metadata={"problem": problem})


class ProviderHttp:
    """It follows no redirect, which could take a secret to another host."""

    def __init__(self, ca_pem: str) -> None:
        self._tls = ssl.create_default_context(cadata=ca_pem) if ca_pem else httpx.create_ssl_context()

    async def ask(self, what: str, url: str, headers: Mapping[str, str] | None = None, form: str = "") -> Answer:
        """With a `form`, it is a POST. A refusal that has no JSON comes back with empty content."""
        sent = {"Accept": "application/json", "Accept-Encoding": "identity", **(headers or {})}
        if form:
            sent["Content-Type"] = "application/x-www-form-urlencoded"
        body = bytearray()
        try:
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                # A proxy that the environment names would see plain HTTP, and has another loopback.
                httpx.AsyncClient(verify=self._tls, timeout=None, trust_env=not is_on_loopback(url)) as client,
                client.stream("POST" if form else "GET", url, content=form or None, headers=sent) as response,
            ):
                async for part in response.aiter_raw():
                    body += part
                    if len(body) > MAX_ANSWER_BYTES:
                        raise no_answer(f"sent more than {MAX_ANSWER_BYTES} bytes from its {what}")
        except TimeoutError:
            raise no_answer(f"gave no answer from its {what} within {TIMEOUT_SECONDS:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise no_answer("has a TLS certificate that is not trusted: set its authority as ca_file") from None
            raise no_answer(f"cannot be reached at its {what} ({type(error).__name__})") from None
        if response.status_code not in (200, 400, 401, 403):
            raise no_answer(f"answered with status {response.status_code} from its {what}")
        try:
            content = json.loads(body)
        except (ValueError, RecursionError):
            content = None
        if not isinstance(content, dict) and response.status_code == httpx.codes.OK:
            raise no_answer(f"sent no JSON object from its {what}")
        return Answer(response.status_code, content if isinstance(content, dict) else {})

    async def read(self, what: str, url: str) -> dict[str, Any]:
        if (answer := await self.ask(what, url)).status != httpx.codes.OK:
            raise no_answer(f"answered with status {answer.status} from its {what}")
        return answer.content
