"""The sign-ins that have begun and not finished. They are in memory only, so a restart makes people start again."""

import asyncio
import hmac
import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from rackwise.errors import UnavailableError, invalid_field
from rackwise.facts.names import clipped, quoted
from rackwise.facts.tokens import token_hash
from rackwise.runtime.timing.buckets import Buckets
from rackwise.runtime.timing.clock import NS_PER_SECOND, Clock
from rackwise.v1 import sign_in_pb2 as pb
from rackwise_attestation.credentials.sign_in.people import Person, failed

if TYPE_CHECKING:
    from rackwise_attestation.credentials.sign_in.provider import Provider, Tokens

FLOW_SECONDS = 600
MAX_FLOWS = 20_000
BEGINS_PER_SECOND, BEGIN_BURST = 2, 120
"""From one address. So it takes many addresses to fill the table, or to flood the provider through Rackwise."""
_SLOW_DOWN_SECONDS = 5  # RFC 8628, section 3.5.


@dataclass(slots=True, repr=False)
class Flow:
    """One person's way through the provider. It keeps each step's result, since a code can be redeemed only once."""

    provider: "Provider"
    end_ns: int
    redirect_uri: str = ""
    state: str = ""
    nonce: str = ""
    verifier: str = ""
    device_code: str = ""
    poll_seconds: float = 0.0
    next_poll_at: float = 0.0
    tokens: "Tokens | None" = None
    person: Person | None = None
    vouched_ns: int = 0
    public_key: bytes = b""
    is_done: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Flows:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._buckets = clock, Buckets(MAX_FLOWS)
        self._by_hash: dict[bytes, Flow] = {}

    async def begin(self, provider: "Provider", redirect_uri: str, address: str) -> pb.BeginSignInResponse:
        self._admit(address)
        now_ns, response = self._clock.now_ns(), pb.BeginSignInResponse(flow_id=secrets.token_urlsafe(32))
        flow = Flow(provider, now_ns + FLOW_SECONDS * NS_PER_SECOND, redirect_uri)
        if redirect_uri:
            flow.state, flow.nonce, flow.verifier = (secrets.token_urlsafe(32) for _ in range(3))
            response.url = await provider.authorization_url(
                redirect_uri, state=flow.state, nonce=flow.nonce, verifier=flow.verifier
            )
        else:
            grant = await provider.begin_device()
            flow.device_code, flow.poll_seconds = grant.device_code, grant.poll_seconds
            flow.end_ns = now_ns + int(min(grant.seconds, FLOW_SECONDS) * NS_PER_SECOND)
            response.url, response.user_code = grant.url, grant.user_code
            response.poll_interval.FromMilliseconds(int(grant.poll_seconds * 1000))
        response.expire_time.FromNanoseconds(flow.end_ns)
        self._by_hash[token_hash(response.flow_id)] = flow
        return response

    def find(self, flow_id: str) -> Flow:
        flow = self._by_hash.get(token_hash(flow_id))
        if flow is None or flow.end_ns <= self._clock.now_ns():
            raise failed("this sign-in took too long, has failed, or was lost in a restart: start again")
        return flow

    def drop(self, flow_id: str) -> None:
        self._by_hash.pop(token_hash(flow_id), None)

    async def identify(self, flow: Flow, redirect_query: str) -> Person | None:
        """None while the person has not answered the device flow."""
        if flow.person is None:
            if flow.tokens is None:
                flow.vouched_ns = self._clock.now_ns()
                flow.tokens = await (_redeem(flow, redirect_query) if flow.redirect_uri else self._poll(flow))
            if flow.tokens is not None:
                flow.person = await flow.provider.person(flow.tokens, nonce=flow.nonce)
        return flow.person

    def tidy(self) -> None:
        now_ns = self._clock.now_ns()
        self._by_hash = {key: flow for key, flow in self._by_hash.items() if flow.end_ns > now_ns}

    async def _poll(self, flow: Flow) -> "Tokens | None":
        from rackwise_attestation.credentials.sign_in.provider import Waiting

        if (now := self._clock.monotonic()) < flow.next_poll_at:
            return None  # However often the caller asks, the provider is asked only as often as it allows.
        flow.next_poll_at = now + flow.poll_seconds
        answer = await flow.provider.poll_device(flow.device_code)
        if not isinstance(answer, Waiting):
            return answer
        flow.poll_seconds += _SLOW_DOWN_SECONDS * answer.slow_down
        flow.next_poll_at = now + flow.poll_seconds
        return None

    def _admit(self, address: str) -> None:
        now = self._clock.monotonic()
        if self._buckets.owed_seconds(address, now) * BEGINS_PER_SECOND + 1 > BEGIN_BURST:
            message = f"{address} is at its limit of {BEGINS_PER_SECOND} new sign-ins a second"
            raise UnavailableError(message, reason="CALLER_LIMIT")
        self._buckets.spend(address, 1 / BEGINS_PER_SECOND, now)
        if len(self._by_hash) >= MAX_FLOWS:
            raise UnavailableError(f"{MAX_FLOWS} sign-ins are under way, which is the limit", reason="OVERLOADED")


async def _redeem(flow: Flow, redirect_query: str) -> "Tokens":
    if not redirect_query:
        raise invalid_field("redirect_query", "is required in the code flow")
    answer = dict(parse_qsl(redirect_query.removeprefix("?")))
    # First, so that nothing of an answer that was meant for another sign-in is used or shown.
    if not hmac.compare_digest(answer.get("state", "").encode(), flow.state.encode()):
        raise failed("the browser came back with another state than this sign-in's: start again")
    if "error" in answer or not answer.get("code"):
        detail = clipped(answer.get("error_description", ""), 200)
        error = quoted(answer.get("error", "no code"))
        raise failed(f"the identity provider refused with {error}" + f": {detail}" * bool(detail))
    return await flow.provider.redeem_code(answer["code"], answer.get("iss"), flow.redirect_uri, flow.verifier)
